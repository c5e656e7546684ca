"""A view: the records of one experiment that belong in the same table."""

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ...tasks.storage import digest
from ..spec.experiment import Experiment, Where
from .bounds import convex_bound
from .folder import Record

ALL = "all"  # as a window: the mean over all of them, in place of the last
LONGEST_NAME = 60


@dataclass(frozen=True)
class View:
    """One scale, one set of overrides, and one source of each data set."""

    experiment: Experiment
    records: Sequence[Record]
    curves: Sequence[Record] = ()
    failures: Sequence[Record] = field(default_factory=list)

    @cached_property
    def cells(self) -> list[Record]:
        return [*self.records, *self.failures]

    @property
    def scale(self) -> str:
        return self.cells[0]["scale"]

    @property
    def overrides(self) -> dict[str, Any]:
        return self.cells[0]["overrides"]

    @property
    def as_published(self) -> bool:
        return bool(self.cells) and self.scale == "paper" and not self.overrides

    @cached_property
    def data(self) -> dict[str, str]:
        """The note on each source of data, by its name."""
        return dict(sorted({cell["data"]: cell["data_note"] for cell in self.cells}.items()))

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
        found = {coordinates(cell)[axis] for cell in self.cells if axis in coordinates(cell)}
        declared = [value for value in lists.get(axis, ()) if declared_too or value in found]
        extra = sorted(found - set(declared), key=lambda value: (isinstance(value, str), value))
        return declared + extra

    @cached_property
    def _index(self) -> dict[tuple[str, str], list[Record]]:
        index = defaultdict(list)
        for record in self.records:
            index[record["task"], record["method"]].append(record)
        return index

    def select(self, where: Where) -> list[Record]:
        groups = [
            records
            for (task, method), records in self._index.items()
            if where.get("task", task) == task and where.get("method", method) == method
        ]
        return [record for group in groups for record in group if matches(record, where)]

    def by_seed(self, where: Where, metric: str) -> dict[int, float]:
        """Each seed's mean over what `where` leaves open. Seeds with gaps are left out."""
        values, tasks = defaultdict(list), set()
        for record in self.select(where):
            if (value := measurement(record, metric)) is not None:
                values[record["seed"]].append(value)
                tasks.add(record["task"])
        if not values or ("task" not in where and len(tasks) < len(self.tasks)):
            return {}
        most = max(map(len, values.values()))
        return {seed: sum(own) / most for seed, own in sorted(values.items()) if len(own) == most}

    def paired(
        self, a: Where, b: Where, metric: str, b_metric: str | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        first, second = self.by_seed(a, metric), self.by_seed(b, b_metric or metric)
        seeds = [seed for seed in first if seed in second]
        return np.array([first[seed] for seed in seeds]), np.array([second[seed] for seed in seeds])

    def failed(self, where: Where) -> bool:
        return any(matches(failure, where) for failure in self.failures)

    def published(self, where: Where, metric: str) -> float | None:
        """The paper's number, or its mean over what `where` leaves open."""
        wanted = {axis: value for axis, value in where.items() if value != ALL or axis != "window"}
        values = [
            cell.value
            for cell in self.experiment.published
            if cell.metric == metric
            and all(cell.where.get(axis, value) == value for axis, value in wanted.items())
        ]
        return float(np.mean(values)) if values else None


def coordinates(record: Record) -> dict[str, Any]:
    fixed = {axis: record[axis] for axis in ("task", "method", "window", "step", "seed")}
    return fixed | {axis: _hashable(value) for axis, value in record["point"].items()}


def _hashable(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def matches(record: Record, where: Where) -> bool:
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
    records: Sequence[Record], failures: Sequence[Record]
) -> list[tuple[list[Record], list[Record]]]:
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
