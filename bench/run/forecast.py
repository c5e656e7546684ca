"""The time that a run has left, from the work that its jobs hold and the pace of what is done."""

import heapq
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean

from ...tasks.storage import digest
from ..engine.heartbeat import RESUMED, SCORING, STEP, Done, forget, work_done
from ..engine.worker import kind_of_work
from ..plan.cells import Cell
from ..plan.footprint import training_steps

EVALUATION_STEPS = 30  # what an evaluation is taken to cost, until its worker knows better
MOST_WATCHED = 256


class Forecast:
    """Jobs that differ only in their seed are alike, so one's time tells the others'."""

    def __init__(self, jobs: dict[str, list[Cell]], workers: int) -> None:
        self.workers, self.kinds = workers, {}
        self.work: dict[str, Counter[str]] = {}
        self.guesses: dict[str, dict[str, float]] = {}  # of each piece of work, in steps
        for name, cells in jobs.items():
            forget(name)
            work = Counter(kind_of_work(cell.item) for cell in cells)
            kind = self.kinds[name] = digest(
                cells[0].header["task"], cells[0].header["recipe"], work
            )
            if kind not in self.work:
                self.work[kind] = work + Counter({STEP: training_steps(cells)})
                self.guesses[kind] = {STEP: 1} | {kind_of_work(c.item): _steps(c) for c in cells}
        self.started: dict[str, float] = {}
        self.durations: dict[str, list[float]] = defaultdict(list)
        self.heard: dict[str, tuple[Done, float]] = {}  # each job's last report, and when it came

    def start(self, names: Iterable[str]) -> None:
        for name in names:
            self.started.setdefault(name, time.monotonic())

    def finish(self, name: str) -> None:
        if name in self.started:
            self.durations[self.kinds[name]].append(self._age(name, work_done(name)))
            del self.started[name]
        forget(name)

    def seconds_left(self, unfinished: Sequence[str]) -> float | None:
        done = {name: own for name in unfinished[:MOST_WATCHED] if (own := work_done(name))}
        self.start(done)  # on a cluster, more may be running than there are workers here
        ages = {name: self._age(name, done.get(name, {})) for name in self.started}
        totals, left = {kind: fmean(own) for kind, own in self.durations.items() if own}, {}
        for name, own in done.items():
            if self.kinds[name] not in self.durations and STEP in own:
                left[name] = self._rest(self.kinds[name], own, self._silence(name, own))
                totals[self.kinds[name]] = ages[name] + left[name]
        if not totals:
            return None
        pace = sum(totals.values()) / sum(map(self._size, totals))
        totals = {kind: totals.get(kind) or pace * self._size(kind) for kind in self.work}
        lanes = [
            left.get(name, max(0, totals[self.kinds[name]] - age)) for name, age in ages.items()
        ]
        heapq.heapify(lanes := lanes + [0.0] * (self.workers - len(lanes)))
        for name in unfinished:
            if name not in ages:
                heapq.heapreplace(lanes, lanes[0] + totals[self.kinds[name]])
        return max(lanes)

    def _age(self, name: str, done: Done) -> float:
        """A resumed job is as old as if it had trained all its steps itself."""
        steps, seconds = done.get(STEP, (1, 0))
        return time.monotonic() - self.started[name] + _resumed(done) * seconds / steps

    def _size(self, kind: str) -> float:
        return sum(count * self.guesses[kind][piece] for piece, count in self.work[kind].items())

    def _silence(self, name: str, done: Done) -> float:
        if name not in self.heard or self.heard[name][0] != done:
            self.heard[name] = done, time.monotonic()
        return time.monotonic() - self.heard[name][1]

    def _rest(self, kind: str, done: Done, silence: float) -> float:
        """A job reports only whole pieces of work, so its silence has gone into the next one."""
        pace = _paces(self.guesses[kind], done)
        finished = Counter({piece: int(count) for piece, (count, _) in done.items()})
        work = self.work[kind] - finished - Counter({STEP: _resumed(done)})
        longest = max((pace[piece] for piece in work), default=0)
        return sum(count * pace[piece] for piece, count in work.items()) - min(silence, longest)


def _paces(guesses: dict[str, float], done: Done) -> dict[str, float]:
    """Seconds for each piece of work. Methods differ in selection, and hardly in scoring."""
    timed = {piece: seconds / count for piece, (count, seconds) in done.items() if count}
    plain = [seconds for piece, seconds in timed.items() if guesses.get(piece) == EVALUATION_STEPS]
    scoring = min(plain, default=done.get(SCORING, [EVALUATION_STEPS])[0] * timed[STEP])
    selection = {
        piece: (steps - EVALUATION_STEPS) * timed[STEP] for piece, steps in guesses.items()
    }
    return {piece: scoring + seconds for piece, seconds in selection.items()} | timed


def _resumed(done: Done) -> int:
    return int(done.get(RESUMED, [0])[0])


def _steps(cell: Cell) -> float:
    settings, batches = cell.item.settings, cell.item.protocol.select_batch
    iterations = (
        settings.get("max_iteration", 0) * settings.get("M", 1) * cell.method.needs_objective
    )
    return EVALUATION_STEPS + iterations * batches / cell.task.settings.batch_size
