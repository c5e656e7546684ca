"""Claims, as comparisons that records can decide. Each kind of comparison has its own statistic."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

import numpy as np

from .intervals import (
    Interval,
    mean_interval,
    proportion_interval,
    ratio_interval,
    spread_ratio_interval,
)
from .metrics import Metric, metric_named

Where = Mapping[str, Any]  # picks records by task, method, window and the grid's axes
ALL = "all"  # as a window: the mean over all of them, in place of the last
Pairs = dict[int, list[tuple[float, float]]]  # by seed


class Evidence(Protocol):
    """The records of one table, and the paper's numbers for it."""

    def by_seed(self, where: Where, metric: str) -> dict[int, float]: ...

    def published(self, where: Where, metric: str) -> float | None: ...

    def published_error(self, where: Where, metric: str) -> float | None: ...

    def values(self, axis: str) -> list[Any]: ...


@dataclass(frozen=True)
class Comparison(ABC):
    """A statistic of two cells, paired by seed, that the claim puts in `region`.

    A cell that names no task is the mean over tasks, and likewise for the grid's axes.
    """

    directed: ClassVar[bool] = False  # whether it has to know which way is better
    statistic: ClassVar[str] = ""  # in words, where it isn't the metric itself
    a: Where
    b: Where
    metric: str
    better: str | None = field(default=None, kw_only=True)  # for a task's own metric

    @property
    def b_metric(self) -> str:
        return self.metric

    @property
    def sign(self) -> int:
        return metric_named(self.metric, self.better).sign

    @property
    def cells(self) -> tuple[Where, ...]:
        """All that it reads."""
        return self.a, self.b

    @property
    @abstractmethod
    def region(self) -> tuple[float, float]: ...

    @abstractmethod
    def interval(self, a: np.ndarray, b: np.ndarray, tail: float) -> Interval: ...

    def pairs(self, evidence: Evidence) -> Pairs:
        a, b = evidence.by_seed(self.a, self.metric), evidence.by_seed(self.b, self.b_metric)
        return {seed: [(a[seed], b[seed])] for seed in a if seed in b}

    def paper_value(self, evidence: Evidence) -> float | None:
        a, b = evidence.published(self.a, self.metric), evidence.published(self.b, self.b_metric)
        return None if a is None or b is None else a / b

    def format(self, value: float, metric: Metric) -> str:
        return f"×{value:.3g}"


@dataclass(frozen=True)
class Beats(Comparison):
    """The difference a - b, on the metric's better side of zero."""

    directed = True

    @property
    def region(self) -> tuple[float, float]:
        if not self.sign:
            raise ValueError(f"it isn't known whether a higher {self.metric} is better")
        return (0, math.inf) if self.sign > 0 else (-math.inf, 0)

    def interval(self, a: np.ndarray, b: np.ndarray, tail: float) -> Interval:
        return mean_interval(a - b, tail)

    def paper_value(self, evidence: Evidence) -> float | None:
        a, b = (evidence.published(side, self.metric) for side in (self.a, self.b))
        # Two forms of a method share the paper's one number, which says nothing of their gap.
        return None if a is None or b is None or a == b else a - b

    def paper_error(self, evidence: Evidence) -> float | None:
        """The standard error of the paper's difference, if it gives both cells' spreads."""
        a, b = (evidence.published_error(side, self.metric) for side in (self.a, self.b))
        return None if a is None or b is None else math.hypot(a, b)

    def format(self, value: float, metric: Metric) -> str:
        return metric.format(value, signed=True)


@dataclass(frozen=True)
class GainsMore(Beats):
    """a gains more over a baseline method than b does."""

    statistic = "gain over the baseline"
    baseline: str = "sgd"

    @property
    def cells(self) -> tuple[Where, ...]:
        return self.a, self.b, *({**side, "method": self.baseline} for side in (self.a, self.b))

    def pairs(self, evidence: Evidence) -> Pairs:
        a, b, under_a, under_b = (evidence.by_seed(cell, self.metric) for cell in self.cells)
        seeds = [seed for seed in a if seed in b and seed in under_a and seed in under_b]
        return {seed: [(a[seed] - under_a[seed], b[seed] - under_b[seed])] for seed in seeds}

    def paper_value(self, evidence: Evidence) -> float | None:
        return None


@dataclass(frozen=True)
class Ratio(Comparison):
    """a / b lies between two bounds."""

    at_least: float = 0.0
    at_most: float = math.inf
    divided_by: str | None = None  # b's metric, where it differs

    @property
    def b_metric(self) -> str:
        return self.divided_by or self.metric

    @property
    def region(self) -> tuple[float, float]:
        return self.at_least, self.at_most

    def interval(self, a: np.ndarray, b: np.ndarray, tail: float) -> Interval:
        return ratio_interval(a, b, tail)

    def format(self, value: float, metric: Metric) -> str:
        return f"×{value:.3f}" if 0.5 < value < 2 else super().format(value, metric)


@dataclass(frozen=True)
class CurveRatio(Ratio, ABC):
    """Something that is read off a's curve over the windows is less than for b's."""

    at_most: float = 1.0

    @property
    def cells(self) -> tuple[Where, ...]:
        return {**self.a, "window": ALL}, {**self.b, "window": ALL}

    def _read_off(
        self, evidence: Evidence, read: Callable[[np.ndarray, np.ndarray], tuple[float, float]]
    ) -> Pairs:
        windows = evidence.values("window")
        a, b = (
            [evidence.by_seed({**side, "window": window}, self.metric) for window in windows]
            for side in (self.a, self.b)
        )
        seeds = set.intersection(*map(set, a + b)) if len(windows) >= 3 else ()
        return {
            seed: [read(*(np.array([point[seed] for point in curve]) for curve in (a, b)))]
            for seed in sorted(seeds)
        }


@dataclass(frozen=True)
class Sooner(CurveRatio):
    """a reaches b's final value in fewer windows than b. Never counts as one window more."""

    directed = True
    statistic = "windows to reach the baseline's final value"

    def pairs(self, evidence: Evidence) -> Pairs:
        def windows(a: np.ndarray, b: np.ndarray) -> tuple[float, float]:
            first, second = (np.append(self.sign * (one - b[-1]) >= 0, True) for one in (a, b))
            return float(first.argmax() + 1), float(second.argmax() + 1)

        return self._read_off(evidence, windows)


@dataclass(frozen=True)
class Smoother(CurveRatio):
    """a's curve fluctuates less than b's. Second differences leave a steady rise out."""

    statistic = "size of the curve's second differences"

    def pairs(self, evidence: Evidence) -> Pairs:
        def size(curve: np.ndarray) -> float:
            return float(np.linalg.norm(np.diff(curve, 2)))

        return self._read_off(evidence, lambda a, b: (size(a), size(b)))


@dataclass(frozen=True)
class Steadier(Comparison):
    """a varies less over seeds than b."""

    statistic = "standard deviation"

    @property
    def region(self) -> tuple[float, float]:
        return -math.inf, 1

    def interval(self, a: np.ndarray, b: np.ndarray, tail: float) -> Interval:
        return spread_ratio_interval(a, b, tail)

    def paper_value(self, evidence: Evidence) -> float | None:
        a, b = (evidence.published(side, f"{self.metric}_sd") for side in (self.a, self.b))
        return None if a is None or b is None else a / b


@dataclass(frozen=True)
class Wins(Comparison):
    """a is better than b in more than a share of the runs. Each task and seed is a run."""

    directed = True
    at_least: float = 0.5

    @property
    def region(self) -> tuple[float, float]:
        return self.at_least, math.inf

    def pairs(self, evidence: Evidence) -> Pairs:
        runs: Pairs = {seed: [] for seed in super().pairs(evidence)}
        for task in [self.a["task"]] if "task" in self.a else evidence.values("task"):
            a, b = (evidence.by_seed({"task": task, **s}, self.metric) for s in (self.a, self.b))
            for seed in runs.keys() & a.keys() & b.keys():
                runs[seed].append((a[seed], b[seed]))
        return runs

    def interval(self, a: np.ndarray, b: np.ndarray, tail: float) -> Interval:
        return proportion_interval(int((self.sign * (a - b) > 0).sum()), len(a), tail)

    def paper_value(self, evidence: Evidence) -> float | None:
        return None

    def format(self, value: float, metric: Metric) -> str:
        return f"{value:.0%}"


@dataclass(frozen=True)
class Claim:
    """It holds if all of its comparisons do or, without `needs_all`, if one does."""

    text: str
    source: str  # the place in a paper, or "ours" for a question that this project adds
    comparisons: tuple[Comparison, ...]
    needs_all: bool = True
    indication: str = ""  # why no run can give it a verdict, if none can


def beats(method: str, rivals: Iterable[str], metric: str, **where: Any) -> tuple[Beats, ...]:
    winner = {"method": method, **where}
    return tuple(Beats(winner, {"method": rival, **where}, metric) for rival in rivals)


def all_beat(methods: Iterable[str], rival: str, metric: str, **where: Any) -> tuple[Beats, ...]:
    return tuple(one for method in methods for one in beats(method, [rival], metric, **where))


def within(share: float, a: Where, b: Where, metric: str) -> Ratio:
    return Ratio(a, b, metric, 1 - share, 1 + share)
