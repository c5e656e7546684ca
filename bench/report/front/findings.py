"""The reader's questions across tasks, answered from the records of the built-in experiments."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median
from typing import ClassVar

from ...experiments import anneal, d4rl
from ...records.gains import FEWEST_FOR_EMPHASIS, full_gain, ranked_shares, relative_gain
from ...records.views import View
from ...spec.intervals import Interval, mean_interval
from ..labels import counted, data_text, label, listed, seed_count, share_text

# Each task is read from the first of these that has enough seeds of it, at its largest scale.
SOURCES = ("trial-policies", "table2", "figure3", "figure4", "figure6", "table5", "anneal-methods")
SCALES = ("paper", "medium", "small")

Pair = tuple[str, str]  # a method, and the one that its gain is over
AVERAGING = ("lawa", "sgd")
SELECTING = ("sewa", "lawa")
SOLVING = ("newton", "lawa")
RIVALS = (*d4rl.BASELINES, "power-ema")  # none of them learns anything


@dataclass(frozen=True)
class Row:
    """A task, and the view that its gains are read from."""

    view: View
    task: str

    def gain(self, pair: Pair) -> Interval | None:
        """The first method's gain over the second in percent, or None with too few seeds."""
        method, baseline = pair
        where = {"task": self.task}
        found = relative_gain(
            self.view, where | {"method": method}, where | {"method": baseline}, self.metric
        )
        if not found:
            return None
        gain, seeds = found
        experiment = self.view.experiment
        needed = experiment.seeds if experiment.registered else FEWEST_FOR_EMPHASIS
        return gain if seeds >= needed else None

    @property
    def name(self) -> str:
        """The row's label in the figure."""
        seeds = len(self.view.by_seed({"task": self.task, "method": "lawa"}, self.metric))
        return f"{self.task}: {self.metric} ({self.view.scale}, {counted(seeds, 'seed')})"

    @property
    def metric(self) -> str:
        """The task's first metric, which its gains are in."""
        return self.view.headline(self.task)


@dataclass(frozen=True)
class Findings:
    """What all the views of a report say together."""

    DRAWN_AFTER: ClassVar = "Does learned selection beat a plain mean?"
    views: Sequence[View]

    @cached_property
    def sources(self) -> list[View]:
        """The views that a task may be read from, in the order of preference."""
        usable = []
        for view in self.views:
            is_source = view.experiment.name in SOURCES and view.records
            if is_source and view.scale in SCALES and not view.overrides:
                usable.append(view)

        def preference(view: View) -> tuple[int, int]:
            return SOURCES.index(view.experiment.name), SCALES.index(view.scale)

        return sorted(usable, key=preference)

    @cached_property
    def rows(self) -> list[Row]:
        """One for each task on which both averaging and selection have been measured."""
        rows = {}
        for view in self.sources:
            for task in view.tasks:
                row = Row(view, task)
                if task not in rows and row.gain(AVERAGING) and row.gain(SELECTING):
                    rows[task] = row
        return list(rows.values())

    @cached_property
    def annealed(self) -> View | None:
        """The view that compares averages with a decay of the learning rate, if there is one."""
        for row in self.rows:
            if row.view.experiment.name == anneal.methods.name:
                return row.view
        return None

    def answers(self) -> dict[str, str]:
        """The answer to each question. There is none without the experiments that it rests on."""
        answers = {}
        if self.rows:
            answers["Does averaging help?"] = self._averaging()
            answers[self.DRAWN_AFTER] = self._selection()
            answers["Where is SeWA clearly behind?"] = self._losses()
            answers["Does either replace a decay of the learning rate?"] = self._decay()
            answers["What should I use?"] = self._advice()
        return answers

    def _averaging(self) -> str:
        text = (
            "Against the last checkpoint, the plain mean of evenly spaced ones (LAWA) "
            f"{self._tally(AVERAGING)}"
        )
        small = sum(row.view.scale == "small" for row in self.rows)
        if small:
            text += f" On {small} of the tasks the run is small, and the network weak."
        return text

    def _selection(self) -> str:
        parts = [f"Against LAWA, SeWA {self._tally(SELECTING)}"]
        if len(self._gains(SOLVING)) > 1:
            parts.append(f"Our own selector, Newton, {self._tally(SOLVING)}")
        return " ".join(parts)

    def _losses(self) -> str:
        places = []
        for row in self.rows:
            deficits = []
            for rival in RIVALS:
                gain = row.gain(("sewa", rival))
                if gain and gain.high < 0:
                    deficits.append(f"{label(row.view, 'method', rival)} ({_signed(gain)})")
            if deficits:
                places.append(f"behind {listed(deficits)} in {row.metric} on {row.task}")
        if not places:
            return "At the end of training, on none of these tasks."
        return f"At the end of training, it is {'; and '.join(places)}."

    def _gains(self, pair: Pair) -> dict[str, Interval]:
        """By task, for those that have the gain."""
        gains = {row.task: row.gain(pair) for row in self.rows}
        return {task: gain for task, gain in gains.items() if gain}

    def _tally(self, pair: Pair) -> str:
        gains = self._gains(pair)
        better = [task for task, gain in gains.items() if gain.low > 0]
        worse = [task for task, gain in gains.items() if gain.high < 0]
        values = sorted(gain.estimate for gain in gains.values())
        return (
            f"is better on {len(better)} of {counted(len(gains), 'task')}{_named(better, gains)}, "
            f"worse on {len(worse)}{_named(worse, gains)}, and unclear on "
            f"{len(gains) - len(better) - len(worse)}. Its median gain is {median(values):+.1f}%, "
            f"from {values[0]:+.1f}% to {values[-1]:+.1f}%."
        )

    def _shares(self, methods: Sequence[str]) -> dict[str, Interval]:
        """The share of a decay's gain that each method recovers, by heading and the best first."""
        view = self.annealed
        if not view:
            return {}
        shares = ranked_shares(view, methods, anneal.DECAY, "loss")
        return {label(view, "method", method): share for method, share in shares.items()}

    def _decay(self) -> str:
        view = self.annealed
        gain = full_gain(view, {}, anneal.DECAY, "loss") if view else None
        if not view or not gain:
            return "Not measured here: `make anneal` does that."
        gaps = []
        for method in anneal.AVERAGES:
            losses, decayed = view.paired({"method": method}, anneal.DECAY, "loss")
            if len(losses):
                gaps.append(mean_interval(losses - decayed))
        behind = sum(gap.low > 0 for gap in gaps)
        ahead = sum(gap.high < 0 for gap in gaps)
        text = (
            f"On a language model ({view.scale} scale, {seed_count(view)}), with each method at "
            f"its own best rate, {behind} of {len(gaps)} averages are behind a decay and {ahead} "
            f"ahead. The decay changes the loss by {gain.estimate:+.3f} [{gain.low:+.3f}, "
            f"{gain.high:+.3f}] nats."
        )
        shares = self._shares(["lawa", "sewa", "power-ema", "settle"])
        if shares:
            listed = ", ".join(f"{name} {share_text(share)}" for name, share in shares.items())
            text += f" Of that gain they recover: {listed}. Settle trains on from an average."
        return text

    def _advice(self) -> str:
        advice = []
        ways_to_train = list(self._shares([*anneal.SCHEDULES, anneal.WITHIN]))
        if ways_to_train:
            advice.append(f"If you can choose how to train, {ways_to_train[0]} did best there.")
        power_ema = list(self._shares(["power-ema"]).values())
        if power_ema:
            advice.append(
                "With only checkpoints, `sewa average` takes a power EMA, which recovered "
                f"{power_ema[0].estimate:.0f}% with no data."
            )
        advice.append(
            "With some held-out data, `sewa compare` measures the averages on your own model, and "
            "keeps the last checkpoint if none beats it."
        )
        return " ".join(advice)

    @property
    def footer(self) -> str:
        """The line under the figure, which names the data."""
        sources = dict.fromkeys(data_text(row.view) for row in self.rows)
        return f"Data: {'; '.join(sources)}."

    def numbers(self) -> list[object]:
        """All that the figure shows, for its stamp."""
        pairs = (AVERAGING, SELECTING, SOLVING)
        return [[row.name, *(str(row.gain(pair)) for pair in pairs)] for row in self.rows]


def _named(tasks: list[str], among: dict[str, Interval]) -> str:
    """The tasks in brackets, if they are few and not all."""
    return f" ({', '.join(tasks)})" if 0 < len(tasks) <= min(3, len(among) - 1) else ""


def _signed(gain: Interval) -> str:
    style = "+.2f"
    return f"{gain.estimate:{style}}% [{gain.low:{style}}, {gain.high:{style}}]"
