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
    """Estimates the time left of a set of jobs, given as their cells by name.

    Jobs that differ only in their seed are of one kind, so one's time tells the others'. A job
    consists of pieces of work: steps of training, and evaluations.
    """

    def __init__(self, jobs: dict[str, list[Cell]], workers: int) -> None:
        self.workers = workers
        self.kinds: dict[str, str] = {}  # by job
        self.work: dict[str, Counter[str]] = {}  # by kind: how many of each piece
        self.guesses: dict[str, dict[str, float]] = {}  # by kind: each piece's cost, in steps
        for name, cells in jobs.items():
            forget(name)
            self._add(name, cells)
        self.started: dict[str, float] = {}  # by running job
        self.durations: dict[str, list[float]] = defaultdict(list)  # by kind, of finished jobs
        self.heard: dict[str, tuple[Done, float]] = {}  # each job's last report, and when it came

    def _add(self, name: str, cells: list[Cell]) -> None:
        evaluations = Counter(kind_of_work(cell.item) for cell in cells)
        kind = digest(cells[0].header["task"], cells[0].header["recipe"], evaluations)
        self.kinds[name] = kind
        if kind not in self.work:
            self.work[kind] = evaluations + Counter({STEP: training_steps(cells)})
            self.guesses[kind] = {STEP: 1}
            for cell in cells:
                self.guesses[kind][kind_of_work(cell.item)] = _guessed_steps(cell)

    def start(self, names: Iterable[str]) -> None:
        """Note that these jobs are running, unless that is known."""
        for name in names:
            self.started.setdefault(name, time.monotonic())

    def finish(self, name: str) -> None:
        """Note that a job has ended, and how long it took."""
        if name in self.started:
            self.durations[self.kinds[name]].append(self._age(name, work_done(name)))
            del self.started[name]
        forget(name)

    def seconds_left(self, unfinished: Sequence[str]) -> float | None:
        """The time until these jobs end, if they start in order. None while no pace is known."""
        reports = _reports(unfinished[:MOST_WATCHED])
        self.start(reports)  # on a cluster, more may be running than there are workers here
        ages = {name: self._age(name, reports.get(name, {})) for name in self.started}

        totals = {kind: fmean(times) for kind, times in self.durations.items() if times}
        left = {}
        for name, done in reports.items():
            kind = self.kinds[name]
            if kind not in self.durations and STEP in done:
                left[name] = self._rest(kind, done, self._silence(name, done))
                totals[kind] = ages[name] + left[name]
        if not totals:
            return None
        totals = self._for_all_kinds(totals)

        running = []
        for name, age in ages.items():
            running.append(left.get(name, max(0, totals[self.kinds[name]] - age)))
        waiting = [totals[self.kinds[name]] for name in unfinished if name not in ages]
        return _makespan(running, waiting, self.workers)

    def _for_all_kinds(self, totals: dict[str, float]) -> dict[str, float]:
        """A whole job's seconds by kind. Those that weren't timed go at the others' pace."""
        pace = sum(totals.values()) / sum(self._size(kind) for kind in totals)
        return {kind: totals.get(kind) or pace * self._size(kind) for kind in self.work}

    def _age(self, name: str, done: Done) -> float:
        """A resumed job is as old as if it had trained all its steps itself."""
        steps, seconds = done.get(STEP, (1, 0))
        return time.monotonic() - self.started[name] + _resumed(done) * seconds / steps

    def _size(self, kind: str) -> float:
        """The guessed cost of a whole job, in steps."""
        return sum(count * self.guesses[kind][piece] for piece, count in self.work[kind].items())

    def _silence(self, name: str, done: Done) -> float:
        """The seconds since the job's report last changed."""
        if name not in self.heard or self.heard[name][0] != done:
            self.heard[name] = done, time.monotonic()
        return time.monotonic() - self.heard[name][1]

    def _rest(self, kind: str, done: Done, silence: float) -> float:
        """A job's seconds left. It reports only whole pieces, so its silence went into the next."""
        pace = _paces(self.guesses[kind], done)
        finished = Counter({piece: int(count) for piece, (count, _) in done.items()})
        work = self.work[kind] - finished - Counter({STEP: _resumed(done)})
        longest = max((pace[piece] for piece in work), default=0)
        return sum(count * pace[piece] for piece, count in work.items()) - min(silence, longest)


def _reports(names: Iterable[str]) -> dict[str, Done]:
    reports = {name: work_done(name) for name in names}
    return {name: done for name, done in reports.items() if done}


def _makespan(running: list[float], waiting: list[float], workers: int) -> float:
    """When the last job ends, if each that waits goes to the first worker that is free."""
    free_at = running + [0.0] * (workers - len(running))
    heapq.heapify(free_at)
    for seconds in waiting:
        heapq.heapreplace(free_at, free_at[0] + seconds)
    return max(free_at)


def _paces(guesses: dict[str, float], done: Done) -> dict[str, float]:
    """Seconds for each piece of work. Methods differ in selection, and hardly in scoring."""
    timed = {piece: seconds / count for piece, (count, seconds) in done.items() if count}
    plain = [seconds for piece, seconds in timed.items() if guesses.get(piece) == EVALUATION_STEPS]
    scoring_steps = done[SCORING][0] if SCORING in done else EVALUATION_STEPS
    scoring = min(plain, default=scoring_steps * timed[STEP])
    guessed = {}
    for piece, steps in guesses.items():
        selection = (steps - EVALUATION_STEPS) * timed[STEP]
        guessed[piece] = scoring + selection
    return guessed | timed


def _resumed(done: Done) -> int:
    return int(done.get(RESUMED, [0])[0])


def _guessed_steps(cell: Cell) -> float:
    """What an evaluation costs in steps of training, with its selector's batches."""
    if not cell.method.needs_objective:
        return EVALUATION_STEPS
    settings = cell.item.settings
    batches = settings.get("max_iteration", 0) * settings.get("M", 1)
    examples = batches * cell.item.protocol.select_batch
    return EVALUATION_STEPS + examples / cell.task.settings.batch_size
