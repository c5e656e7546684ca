"""The gains of averaging and of selection on each task, from the built-in experiments' records."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from ...experiments import d4rl
from ...records.gains import FEWEST_FOR_EMPHASIS, relative_gain
from ...records.migration import SUCCESSORS
from ...records.views import View
from ...spec.intervals import Interval
from ..labels import counted, data_text, label
from ..sheet import Entry, Sheet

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
COLUMNS = {"LAWA over SGD": AVERAGING, "SeWA over LAWA": SELECTING, "Newton over LAWA": SOLVING}
POLICIES = {"builtin-v2": "our policies", "d4rl-policies-v2": "D4RL's policies"}
CAPTION = (
    "Gains in percent of each task's own metric at the end of training, with 95% intervals that "
    "aren't corrected for their number. Bold ones exclude zero. A gain from another run than its "
    "row's names its own number of seeds. SWA and EMA average over longer windows than the others."
)


@dataclass(frozen=True)
class Case:
    """A task on one source of data."""

    task: str
    views: Sequence[View]  # of one scale, which its gains are read from, the preferred first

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

    @property
    def name(self) -> str:
        """Its task, with the source of its data if that is generated."""
        policies = [POLICIES[source] for source in _sources(self.view) if source in POLICIES]
        return ", ".join([self.task, *policies])

    def gain(self, pair: Pair) -> Interval | None:
        """The first method's gain over the second in percent, or None with too few seeds."""
        return self.gain_and_seeds(pair)[0]

    def gain_and_seeds(self, pair: Pair) -> tuple[Interval | None, int]:
        """That gain, and the seeds of the run that it is from."""
        method, baseline = ({"task": self.task, "method": name} for name in pair)
        for view in self.views:
            gain, seeds = relative_gain(view, method, baseline, self.metric) or (None, 0)
            needed = view.experiment.seeds if view.experiment.registered else FEWEST_FOR_EMPHASIS
            if seeds >= needed:
                return gain, seeds
        return None, 0


@dataclass(frozen=True)
class Findings:
    """What all the views of a report say together."""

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

    def row_label(self, case: Case) -> str:
        """What a figure calls a case."""
        return f"{case.name} ({case.view.scale}, {counted(case.seeds, 'seed')})"

    @cached_property
    def sheet(self) -> Sheet:
        """A row for each case."""
        rows = []
        for case in self.cases:
            about = case.task, data_text(case.view), case.view.scale, case.metric, str(case.seeds)
            gains = [_entry(case, pair) for pair in COLUMNS.values()]
            rows.append([*map(Entry, about), *gains, Entry(_ahead_of_sewa(case))])
        header = ["task", "data", "scale", "metric", "seeds", *COLUMNS, "SeWA is behind"]
        return Sheet("gains", "The gains on each task", CAPTION, header, rows, text_columns=4)


def _entry(case: Case, pair: Pair) -> Entry:
    gain, seeds = case.gain_and_seeds(pair)
    if gain is None:
        return Entry("")
    text = f"{gain.estimate:+.2f} [{gain.low:+.2f}, {gain.high:+.2f}]"
    aside = "" if seeds == case.seeds else counted(seeds, "seed")
    return Entry(text, aside=aside, strong=gain.low * gain.high > 0)


def _ahead_of_sewa(case: Case) -> str:
    gains = {rival: case.gain(("sewa", rival)) for rival in RIVALS}
    ahead = [rival for rival, gain in gains.items() if gain and gain.high < 0]
    return ", ".join(label(case.view, "method", rival) for rival in ahead)


def _sources(view: View) -> set[str]:
    """A retired source and its successor are one case, since the same policies are behind both."""
    return {SUCCESSORS.get(name, name) for name in view.data}
