"""A view: the records of one experiment that belong in the same table."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ...tasks.catalog import TASKS
from ...tasks.storage import digest
from ..spec.claims import ALL, Where
from ..spec.experiment import RULE, Experiment
from ..spec.metrics import Metric, metric_named
from .bounds import convex_bound
from .migration import is_retired
from .record import Curve, Failure, Header, Record

LONGEST_NAME = 60


@dataclass(frozen=True)
class Stale:
    """A record that today's code, data or settings wouldn't give."""

    record: Header
    reason: str  # what about it differs from the current records


@dataclass(frozen=True)
class View:
    """The records at one scale, with one set of overrides, and from one source of each data set.

    Most methods take `where`, a cell: values of some axes, such as `{"method": "sewa", "K": 10}`.
    A cell that names no window or step is at the last window.

    Attributes:
        experiment: What the records are of.
        records: The current records, one for each evaluation.
        curves: The training losses of their runs.
        failures: The evaluations that failed.
        stale: Records that are left out because they are out of date.
        disputed: Records that are left out because they repeat another with other numbers.
        better: By metric, which way its task says is better.
        sources: By the data's name, what --data was.
        development: In a tuned study, the view of the seeds that chose the settings.
        left: In a tuned study, all that was recorded, at any setting.
        rule: The version of the verdict rule under which its runs began.
        commits: By the data's name, the commit behind records that don't name theirs.
    """

    experiment: Experiment
    records: Sequence[Record]
    curves: Sequence[Curve] = ()
    failures: Sequence[Failure] = field(default_factory=list)
    stale: Sequence[Stale] = ()
    disputed: Sequence[Record] = ()
    better: Mapping[str, str] = field(default_factory=dict)
    sources: Mapping[str, str] = field(default_factory=dict)
    development: "View | None" = None
    left: Sequence[Header] = ()
    rule: int = RULE
    commits: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def cells(self) -> list[Header]:
        """The evaluations that tables show: the records, and then the failures."""
        return [*self.records, *self.failures]

    @cached_property
    def headers(self) -> list[Header]:
        """Every evaluation that the view knows of, with those that tables leave out."""
        return [*self.cells, *(stale.record for stale in self.stale), *self.left]

    @property
    def scale(self) -> str:
        """The scale of its runs."""
        return self.headers[0]["scale"]

    @property
    def overrides(self) -> dict[str, Any]:
        """The settings that were changed from the experiment's."""
        return self.headers[0]["overrides"]

    @property
    def as_published(self) -> bool:
        """Whether it ran at the paper's scale, with no setting changed but the recipe."""
        return bool(self.headers) and self.scale == "paper" and self.overrides.keys() <= {"recipe"}

    @property
    def is_retired(self) -> bool:
        """Whether it has data that can no longer be generated."""
        return any(is_retired(header) for header in self.headers)

    @cached_property
    def made_at(self) -> list[str]:
        """The commits that its records are known to be from."""
        commits = {
            record.get("commit") or self.commits.get(record["data"]) for record in self.records
        }
        return sorted(commit for commit in commits if commit)

    def without(self, task: str) -> "View":
        """The view of the same experiment on its other tasks."""
        experiment = replace(
            self.experiment,
            tasks=tuple(other for other in self.experiment.tasks if other != task),
            published=tuple(
                one for one in self.experiment.published if one.where.get("task") != task
            ),
        )
        return replace(
            self,
            experiment=experiment,
            records=[record for record in self.records if record["task"] != task],
            failures=[failure for failure in self.failures if failure["task"] != task],
        )

    @cached_property
    def data(self) -> dict[str, str]:
        """The note on each source of data, by its name."""
        notes = {header["data"]: header["data_note"] for header in self.headers}
        return dict(sorted(notes.items()))

    @cached_property
    def name(self) -> str:
        """The start of its files' names, made of its scale, its data and its overrides."""
        name = "-".join([self.scale, *self.data])
        if len(name) > LONGEST_NAME:
            name = f"{self.scale}-{digest(list(self.data))[:6]}"
        suffix = f"-set-{digest(self.overrides)[:6]}" if self.overrides else ""
        return re.sub(r"[^\w-]+", "_", name) + suffix

    @cached_property
    def tasks(self) -> list[str]:
        """The tasks that have a record or a failure, in the experiment's order."""
        return self.values("task")

    def values(self, axis: str, declared_too: bool = False) -> list[Any]:
        """The values of an axis, in the experiment's order. `declared_too` adds any not run."""
        experiment = self.experiment
        lists = {"task": experiment.tasks, "method": experiment.methods, **experiment.grid}
        found = self._found.get(axis, set())
        declared = [value for value in lists.get(axis, ()) if declared_too or value in found]
        extra = sorted(found - set(declared), key=lambda value: (isinstance(value, str), value))
        return declared + extra

    @cached_property
    def _found(self) -> dict[str, set[Any]]:
        found = defaultdict(set)
        for cell in self.cells:
            for axis, value in coordinates(cell).items():
                found[axis].add(value)
        return found

    @property
    def reference(self) -> str:
        """The method that gains are over: the experiment's, if it ran, and otherwise the first."""
        methods = self.values("method")
        if methods and self.experiment.reference not in methods:
            return methods[0]
        return self.experiment.reference

    def headline(self, task: str) -> str:
        """The name of a task's first metric, or an empty one if the task has no records."""
        for record in self.records:
            if record["task"] == task:
                return next(iter(record["metrics"]))
        return ""

    def metric(self, name: str) -> Metric:
        """How a metric is named and printed here, and which way is better."""
        built_in = set(self.tasks) <= TASKS.keys()
        return metric_named(name, self.better.get(name), built_in)

    @cached_property
    def averaged_tasks(self) -> list[str]:
        """The tasks in a mean over tasks. One that a user adds to an experiment stays out."""
        return [task for task in self.tasks if task in self.experiment.tasks] or self.tasks

    @cached_property
    def _index(self) -> dict[tuple[str, str], list[Record]]:
        index = defaultdict(list)
        for record in self.records:
            index[record["task"], record["method"]].append(record)
        return index

    def _covers(self, where: Where, task: str, method: str) -> bool:
        tasks = [where["task"]] if "task" in where else self.averaged_tasks
        return task in tasks and where.get("method", method) == method

    def select(self, where: Where) -> list[Record]:
        """The records in a cell."""
        selected = []
        for (task, method), records in self._index.items():
            if self._covers(where, task, method):
                selected += [record for record in records if matches(record, where)]
        return selected

    @cached_property
    def memo(self) -> dict[Any, Any]:
        """What has been worked out from the view, which never changes."""
        return {}

    def by_seed(self, where: Where, metric: str) -> dict[int, float]:
        """Each seed's mean over what `where` leaves open. Seeds with gaps are left out."""
        key = (repr(sorted(where.items())), metric)
        if key not in self.memo:
            self.memo[key] = self._by_seed(where, metric)
        return self.memo[key]

    def _by_seed(self, where: Where, metric: str) -> dict[int, float]:
        values = defaultdict(list)
        tasks = set()
        places = set()  # a seed needs a value at each
        for record in self.select(where):
            value = measurement(record, metric)
            if value is not None:
                values[record["seed"]].append(value)
                tasks.add(record["task"])
                places.add((record["task"], record["method"], record["step"], str(record["point"])))
        if "task" not in where and len(tasks) < len(self.averaged_tasks):
            return {}
        failed = self.failed_seeds(where)
        means = {}
        for seed in sorted(values):
            if len(values[seed]) == len(places) and seed not in failed:
                means[seed] = sum(values[seed]) / len(places)
        return means

    def paired(self, a: Where, b: Where, metric: str) -> tuple[np.ndarray, np.ndarray]:
        """The values of two cells on the seeds that both have, in the same order."""
        first = self.by_seed(a, metric)
        second = self.by_seed(b, metric)
        seeds = [seed for seed in first if seed in second]
        return np.array([first[seed] for seed in seeds]), np.array([second[seed] for seed in seeds])

    def failed(self, where: Where) -> bool:
        """Whether any evaluation in a cell failed."""
        return bool(self.failed_seeds(where))

    def failed_seeds(self, *cells: Where) -> set[int]:
        """The seeds that failed in any of the cells."""
        seeds = set()
        for failure, where in itertools.product(self.failures, cells):
            if self._covers(where, failure["task"], failure["method"]) and matches(failure, where):
                seeds.add(failure["seed"])
        return seeds

    def published(self, where: Where, metric: str) -> float | None:
        """The paper's number, or its mean over what `where` leaves open."""
        values = self._printed(where, metric)
        return float(np.mean(values)) if values else None

    def published_error(self, where: Where, metric: str) -> float | None:
        """The standard error of `published`, if the paper gives each number's spread."""
        deviations = self._printed(where, f"{metric}_sd")
        if not deviations or len(deviations) != len(self._printed(where, metric)):
            return None
        return math.hypot(*deviations) / len(deviations) / self.experiment.published_seeds**0.5

    def _printed(self, where: Where, metric: str) -> list[float]:
        wanted = {axis: value for axis, value in where.items() if (axis, value) != ("window", ALL)}
        return [
            cell.value
            for cell in self.experiment.published
            if cell.metric == metric
            and all(cell.where.get(axis, value) == value for axis, value in wanted.items())
        ]


def without_superseded(views: Sequence[View]) -> list[View]:
    """Leave out the views on retired data of each experiment that has run on today's."""
    renewed = {view.experiment.name for view in views if not view.is_retired}
    return [view for view in views if not (view.is_retired and view.experiment.name in renewed)]


def coordinates(record: Header) -> dict[str, Any]:
    """A record's value on each axis."""
    fixed = {axis: record[axis] for axis in ("task", "method", "window", "step", "seed")}
    return fixed | {axis: hashable(value) for axis, value in record["point"].items()}


def hashable(value: Any) -> Any:
    """A value from JSON, with tuples in place of its lists, as a declaration has it."""
    return tuple(map(hashable, value)) if isinstance(value, list) else value


def matches(record: Header, where: Where) -> bool:
    """Whether a record lies in a cell.

    An axis that doesn't affect the record matches any value: SGD is the same at every K.
    """
    if "window" not in where and "step" not in where and record["window"] != record["windows"]:
        return False
    position = coordinates(record)
    return all(
        position.get(axis, value) == value or (axis, value) == ("window", ALL)
        for axis, value in where.items()
    )


def measurement(record: Record, metric: str) -> float | None:
    """A record's metric, cost or value derived from those, or None if it has no such thing."""
    if metric == "seconds_per_iteration" and "max_iteration" in record["params"]:
        return record["cost"].get("select_seconds", 0) / record["params"]["max_iteration"]
    if metric == "bound":
        return convex_bound(record)
    return record["metrics"].get(metric, record["cost"].get(metric))


def split_into_views(lines: Sequence[Header]) -> list[list[Header]]:
    """The lines of each view: its records, and then its failures.

    Where a data set has several sources, there is a view for each choice of sources. The lines of
    the other data sets are then in more than one.
    """
    by_setting = defaultdict(list)
    for line in lines:
        by_setting[line["scale"], digest(line["overrides"])].append(line)
    views = []
    for _, group in sorted(by_setting.items()):
        for chosen in _choices_of_source(group):
            members = [line for line in group if chosen[line["dataset"]] == line["data"]]
            views.append(sorted(members, key=lambda line: "error" in line))
    return views


def _choices_of_source(lines: Sequence[Header]) -> list[dict[str, str]]:
    sources = defaultdict(set)
    for line in lines:
        sources[line["dataset"]].add(line["data"])
    choices = itertools.product(*(sorted(names) for names in sources.values()))
    return [dict(zip(sources, choice, strict=True)) for choice in choices]
