"""A view: the records of one experiment that belong in the same table."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ...tasks.catalog import TASKS
from ...tasks.storage import digest
from ..spec.experiment import ALL, RULE, Experiment, Where
from ..spec.metrics import Metric, metric_named
from .bounds import convex_bound
from .record import Curve, Failure, Header, Record

LONGEST_NAME = 60


@dataclass(frozen=True)
class Stale:
    record: Header
    reason: str  # what about it differs from the current records


@dataclass(frozen=True)
class View:
    """One scale, one set of overrides, and one source of each data set."""

    experiment: Experiment
    records: Sequence[Record]
    curves: Sequence[Curve] = ()
    failures: Sequence[Failure] = field(default_factory=list)
    stale: Sequence[Stale] = ()  # left out
    disputed: Sequence[Record] = ()  # left out: each repeats a record, with other numbers
    better: Mapping[str, str] = field(default_factory=dict)  # the tasks' word on their metrics
    sources: Mapping[str, str] = field(default_factory=dict)  # by the data's name, what --data was
    development: "View | None" = None  # the seeds that settings were tuned on
    left: Sequence[Header] = ()  # with tuning: all that was recorded, at any setting
    rule: int = RULE  # the version of the verdict rule under which its runs began

    @cached_property
    def cells(self) -> list[Header]:
        return [*self.records, *self.failures]

    @cached_property
    def headers(self) -> list[Header]:
        """The stale ones too."""
        return [*self.cells, *(one.record for one in self.stale), *self.left]

    @property
    def scale(self) -> str:
        return self.headers[0]["scale"]

    @property
    def overrides(self) -> dict[str, Any]:
        return self.headers[0]["overrides"]

    @property
    def as_published(self) -> bool:
        return bool(self.headers) and self.scale == "paper" and self.overrides.keys() <= {"recipe"}

    @cached_property
    def data(self) -> dict[str, str]:
        """The note on each source of data, by its name."""
        return dict(sorted({cell["data"]: cell["data_note"] for cell in self.headers}.items()))

    @cached_property
    def name(self) -> str:
        """Safe as part of a file name."""
        name = "-".join([self.scale, *self.data])
        if len(name) > LONGEST_NAME:
            name = f"{self.scale}-{digest(list(self.data))[:6]}"
        suffix = f"-set-{digest(self.overrides)[:6]}" if self.overrides else ""
        return re.sub(r"[^\w-]+", "_", name) + suffix

    @cached_property
    def tasks(self) -> list[str]:
        return self.values("task")

    def values(self, axis: str, declared_too: bool = False) -> list[Any]:
        """The values that an axis takes, in the experiment's order."""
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
        methods, asked = self.values("method"), self.experiment.reference
        return asked if asked in methods or not methods else methods[0]

    def headline(self, task: str) -> str:
        """A task's first metric."""
        return next((next(iter(r["metrics"])) for r in self.records if r["task"] == task), "")

    def metric(self, name: str) -> Metric:
        return metric_named(name, self.better.get(name), set(self.tasks) <= TASKS.keys())

    @cached_property
    def averaged_tasks(self) -> list[str]:
        """Those behind a mean over tasks. One that a user adds to an experiment stays out of it."""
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
        groups = [own for place, own in self._index.items() if self._covers(where, *place)]
        return [record for group in groups for record in group if matches(record, where)]

    @cached_property
    def memo(self) -> dict[Any, Any]:
        """What has been worked out from the view, which never changes."""
        return {}

    def by_seed(self, where: Where, metric: str) -> dict[int, float]:
        """Each seed's mean over what `where` leaves open. Seeds with gaps are left out."""
        if (place := (repr(sorted(where.items())), metric)) not in self.memo:
            self.memo[place] = self._by_seed(where, metric)
        return self.memo[place]

    def _by_seed(self, where: Where, metric: str) -> dict[int, float]:
        values, tasks, places = defaultdict(list), set(), set()
        for record in self.select(where):
            if (value := measurement(record, metric)) is not None:
                values[record["seed"]].append(value)
                tasks.add(record["task"])
                places.add((record["task"], record["method"], record["step"], str(record["point"])))
        if "task" not in where and len(tasks) < len(self.averaged_tasks):
            return {}
        failed, size = self.failed_seeds(where), len(places)
        whole = {s: own for s, own in values.items() if len(own) == size and s not in failed}
        return {seed: sum(whole[seed]) / size for seed in sorted(whole)}

    def paired(
        self, a: Where, b: Where, metric: str, b_metric: str | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        first, second = self.by_seed(a, metric), self.by_seed(b, b_metric or metric)
        seeds = [seed for seed in first if seed in second]
        return np.array([first[seed] for seed in seeds]), np.array([second[seed] for seed in seeds])

    def failed(self, where: Where) -> bool:
        return bool(self.failed_seeds(where))

    def failed_seeds(self, *cells: Where) -> set[int]:
        return {
            failure["seed"]
            for failure, where in itertools.product(self.failures, cells)
            if self._covers(where, failure["task"], failure["method"]) and matches(failure, where)
        }

    def published(self, where: Where, metric: str) -> float | None:
        """The paper's number, or its mean over what `where` leaves open."""
        values = self._printed(where, metric)
        return float(np.mean(values)) if values else None

    def published_error(self, where: Where, metric: str) -> float | None:
        """The standard error of that, if the paper gives the spread of every number in it."""
        deviations = self._printed(where, f"{metric}_sd")
        if not deviations or len(deviations) != len(self._printed(where, metric)):
            return None
        return math.hypot(*deviations) / len(deviations) / self.experiment.published_seeds**0.5

    def _printed(self, where: Where, metric: str) -> list[float]:
        wanted = {axis: value for axis, value in where.items() if value != ALL or axis != "window"}
        return [
            cell.value
            for cell in self.experiment.published
            if cell.metric == metric
            and all(cell.where.get(axis, value) == value for axis, value in wanted.items())
        ]


def coordinates(record: Header) -> dict[str, Any]:
    fixed = {axis: record[axis] for axis in ("task", "method", "window", "step", "seed")}
    return fixed | {axis: hashable(value) for axis, value in record["point"].items()}


def hashable(value: Any) -> Any:
    return tuple(map(hashable, value)) if isinstance(value, list) else value


def matches(record: Header, where: Where) -> bool:
    """An axis that doesn't affect a record matches any value: SGD is the same at every K."""
    if "window" not in where and "step" not in where and record["window"] != record["windows"]:
        return False
    own = coordinates(record)
    return all(
        own.get(axis, value) == value or (axis, value) == ("window", ALL)
        for axis, value in where.items()
    )


def measurement(record: Record, metric: str) -> float | None:
    if metric == "seconds_per_iteration" and "max_iteration" in record["params"]:
        return record["cost"].get("select_seconds", 0) / record["params"]["max_iteration"]
    if metric == "bound":
        return convex_bound(record)
    return record["metrics"].get(metric, record["cost"].get(metric))


def split_into_views(
    records: Sequence[Record], failures: Sequence[Failure]
) -> list[tuple[list[Record], list[Failure]]]:
    """The records and failures of each view."""
    groups = defaultdict(list)
    for cell in [*records, *failures]:
        groups[cell["scale"], digest(cell["overrides"])].append(cell)
    views = []
    for _, cells in sorted(groups.items()):
        sources = defaultdict(set)
        for cell in cells:
            sources[cell["dataset"]].add(cell["data"])
        for names in itertools.product(*(sorted(names) for names in sources.values())):
            chosen = dict(zip(sources, names, strict=True))
            own = [cell for cell in cells if chosen[cell["dataset"]] == cell["data"]]
            views.append(([c for c in own if "error" not in c], [c for c in own if "error" in c]))
    return views
