"""The reader's questions across tasks, answered from the records of the built-in experiments."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median
from typing import ClassVar

from ...experiments import anneal, d4rl
from ...records.gains import FEWEST_FOR_EMPHASIS, full_gain, ranked_shares, relative_gain
from ...records.migration import SUCCESSORS
from ...records.views import View
from ...spec.intervals import Interval, mean_interval
from ..labels import counted, data_text, label, listed, seed_count, share_text

# Each gain is read from the first of these that has enough seeds of it, at its largest scale.
SOURCES = (
    *("confirm", "trial-policies", "trial-builtin", "table2"),
    *("figure3", "figure4", "figure6", "table4", "table5", "table12"),
    *("anneal-methods", "leaderboard-supervised"),
)
SCALES = ("paper", "medium", "small")

Pair = tuple[str, str]  # a method, and the one that its gain is over
AVERAGING = ("lawa", "sgd")
SELECTING = ("sewa", "lawa")
SOLVING = ("newton", "lawa")
RIVALS = (*d4rl.BASELINES, "power-ema")  # none of them learns anything


@dataclass(frozen=True)
class Case:
    """A task on one source of data.

    Attributes:
        task: Its name.
        views: Those of one scale that its gains may be read from, in the order of preference.
    """

    task: str
    views: Sequence[View]

    @property
    def view(self) -> View:
        """The one that has both averaging and selection. The others add further methods."""
        return self.views[0]

    @property
    def metric(self) -> str:
        """The task's first metric, which its gains are in."""
        return self.view.headline(self.task)

    @property
    def seeds(self) -> int:
        """How many that view has of the task."""
        return len(self.view.by_seed({"task": self.task, "method": "lawa"}, self.metric))

    def gain(self, pair: Pair) -> Interval | None:
        """The first method's gain over the second in percent, or None with too few seeds."""
        method, baseline = ({"task": self.task, "method": name} for name in pair)
        for view in self.views:
            gain, seeds = relative_gain(view, method, baseline, self.metric) or (None, 0)
            needed = view.experiment.seeds if view.experiment.registered else FEWEST_FOR_EMPHASIS
            if seeds >= needed:
                return gain
        return None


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

        def preference(view: View) -> tuple[int, int, bool]:
            return SOURCES.index(view.experiment.name), SCALES.index(view.scale), view.is_retired

        return sorted(usable, key=preference)

    @cached_property
    def cases(self) -> list[Case]:
        """Those in which both averaging and selection have been measured, at the largest scale."""
        by_task: dict[str, list[Case]] = defaultdict(list)
        for view in self.sources:
            alike = [
                one
                for one in self.sources
                if one.scale == view.scale and _sources(one) == _sources(view)
            ]
            for task in view.tasks:
                alone = Case(task, [view])
                is_new = all(
                    known.view.scale == view.scale and not _sources(known.view) & _sources(view)
                    for known in by_task[task]
                )
                if is_new and alone.gain(AVERAGING) and alone.gain(SELECTING):
                    by_task[task].append(Case(task, [view, *alike]))
        return [case for cases in by_task.values() for case in cases]

    @cached_property
    def _data(self) -> list[str]:
        return list(dict.fromkeys(data_text(case.view) for case in self.cases))

    def _data_number(self, case: Case) -> int:
        return self._data.index(data_text(case.view)) + 1

    def _name(self, case: Case) -> str:
        """Its task, and its data if that task has several sources."""
        has_others = sum(other.task == case.task for other in self.cases) > 1
        return f"{case.task} on {data_text(case.view)}" if has_others else case.task

    def row_label(self, case: Case) -> str:
        """What the figure calls a case. The number is that of its data in the footer."""
        run = f"{case.view.scale}, {counted(case.seeds, 'seed')}"
        return f"{case.task} [{self._data_number(case)}]: {case.metric} ({run})"

    @cached_property
    def annealed(self) -> View | None:
        """The view that compares averages with a decay of the learning rate, if there is one."""
        for case in self.cases:
            if case.view.experiment.name == anneal.methods.name:
                return case.view
        return None

    def answers(self) -> dict[str, str]:
        """The answer to each question. There is none without the experiments that it rests on."""
        answers = {}
        if self.cases:
            answers["Does averaging help?"] = self._averaging()
            answers[self.DRAWN_AFTER] = self._selection()
            answers["On which single tasks is SeWA behind?"] = self._losses()
            answers["Does either replace a decay of the learning rate?"] = self._decay()
            answers["What should I use?"] = self._advice()
        return answers

    def _averaging(self) -> str:
        text = (
            "A case is a task on one source of data. Against the last checkpoint, the plain mean "
            f"of evenly spaced ones (LAWA) {self._tally(AVERAGING)}"
        )
        small = sum(case.view.scale == "small" for case in self.cases)
        if small:
            text += f" In {small} of the cases the run is small, and the network weak."
        return text

    def _selection(self) -> str:
        parts = [f"Against LAWA, SeWA {self._tally(SELECTING)}"]
        if len(self._gains(SOLVING)) > 1:
            parts.append(f"Our own selector, Newton, {self._tally(SOLVING)}")
        return " ".join(parts)

    def _losses(self) -> str:
        places = []
        for case in self.cases:
            deficits = {}
            for rival in RIVALS:
                gain = case.gain(("sewa", rival))
                if gain and gain.high < 0:
                    deficits[rival] = f"{label(case.view, 'method', rival)} ({_signed(gain)})"
            if deficits:
                place = f"behind {listed(deficits.values())} in {case.metric} on {self._name(case)}"
                places.append(f"{place}, where {_windows(case)}" if "swa" in deficits else place)
        if not places:
            return "At the end of training, in none of these cases."
        return f"At the end of training, by uncorrected intervals, it is {'; '.join(places)}."

    def _gains(self, pair: Pair) -> dict[str, Interval]:
        """By the name of each case that has the gain."""
        gains = {self._name(case): case.gain(pair) for case in self.cases}
        return {name: gain for name, gain in gains.items() if gain}

    def _tally(self, pair: Pair) -> str:
        gains = self._gains(pair)
        better = [name for name, gain in gains.items() if gain.low > 0]
        worse = [name for name, gain in gains.items() if gain.high < 0]
        values = sorted(gain.estimate for gain in gains.values())
        return (
            f"is better in {len(better)} of {counted(len(gains), 'case')}{_named(better, gains)}, "
            f"worse in {len(worse)}{_named(worse, gains)}, and unclear in "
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
        steps = max(record["step"] for record in view.select(anneal.DECAY))
        run = f"{view.scale} scale, {steps:,} steps, {seed_count(view)}"
        text = (
            f"On a language model ({run}), with each method at "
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
            "keeps the model that you have if none beats it."
        )
        return " ".join(advice)

    @property
    def footer(self) -> str:
        """The line under the figure, which names the data."""
        sources = [f"[{number}] {text}" for number, text in enumerate(self._data, 1)]
        return f"Data: {'; '.join(sources)}."

    def numbers(self) -> list[object]:
        """All that the figure shows, for its stamp."""
        pairs = (AVERAGING, SELECTING, SOLVING)
        gains = [str(case.gain(pair)) for case in self.cases for pair in pairs]
        return [*map(self.row_label, self.cases), *gains]


def _sources(view: View) -> set[str]:
    """A retired source and its successor are one case, since the same policies are behind both."""
    return {SUCCESSORS.get(name, name) for name in view.data}


def _windows(case: Case) -> str:
    """How many steps SeWA's pool spans, and how many SWA averages over."""
    sewa = case.view.select({"task": case.task, "method": "sewa"})[0]
    swa = case.view.select({"task": case.task, "method": "swa"})[0]
    pool = sewa["params"]["k"] * sewa["params"]["stride"]
    averaged = round((1 - swa["params"]["start"]) * swa["step"])
    return f"SWA averages over {averaged:,} steps, and SeWA over {pool:,}"


def _named(names: list[str], among: dict[str, Interval]) -> str:
    """The cases in brackets, if they are few and not all."""
    return f" ({'; '.join(names)})" if 0 < len(names) <= min(3, len(among) - 1) else ""


def _signed(gain: Interval) -> str:
    style = "+.2f"
    return f"{gain.estimate:{style}}% [{gain.low:{style}}, {gain.high:{style}}]"
