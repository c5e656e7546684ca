"""Claims, as comparisons that records can decide."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .intervals import (
    Interval,
    mean_interval,
    ratio_interval,
    share_interval,
    spread_ratio_interval,
)
from .metrics import metric_named

Where = Mapping[str, Any]


@dataclass(frozen=True)
class Comparison(ABC):
    """A statistic of two cells, paired by seed, that the claim puts in `region`.

    A cell that names no task is the mean over tasks, and likewise for the grid's axes.
    """

    a: Where
    b: Where
    metric: str

    @property
    def b_metric(self) -> str:
        return self.metric

    @property
    @abstractmethod
    def region(self) -> tuple[float, float]: ...

    @abstractmethod
    def interval(self, a: np.ndarray, b: np.ndarray, comparisons: int) -> Interval: ...

    def format(self, value: float) -> str:
        return f"×{value:.3g}"


@dataclass(frozen=True)
class Beats(Comparison):
    """The difference a - b, on the metric's better side of zero."""

    @property
    def region(self) -> tuple[float, float]:
        return (0, math.inf) if metric_named(self.metric).sign > 0 else (-math.inf, 0)

    def interval(self, a: np.ndarray, b: np.ndarray, comparisons: int) -> Interval:
        return mean_interval(a - b, comparisons)

    def format(self, value: float) -> str:
        return metric_named(self.metric).format(value, signed=True)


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

    def interval(self, a: np.ndarray, b: np.ndarray, comparisons: int) -> Interval:
        return ratio_interval(a, b, comparisons)

    def format(self, value: float) -> str:
        return f"×{value:.3f}" if 0.5 < value < 2 else super().format(value)


@dataclass(frozen=True)
class Steadier(Comparison):
    """a varies less over seeds than b."""

    @property
    def region(self) -> tuple[float, float]:
        return -math.inf, 1

    def interval(self, a: np.ndarray, b: np.ndarray, comparisons: int) -> Interval:
        return spread_ratio_interval(a, b, comparisons)


@dataclass(frozen=True)
class Wins(Comparison):
    """a is better than b in more than a share of the runs. Each task and seed is a run."""

    at_least: float = 0.5

    @property
    def region(self) -> tuple[float, float]:
        return self.at_least, math.inf

    def interval(self, a: np.ndarray, b: np.ndarray, comparisons: int) -> Interval:
        wins = int((metric_named(self.metric).sign * (a - b) > 0).sum())
        return share_interval(wins, len(a), comparisons)

    def format(self, value: float) -> str:
        return f"{value:.0%}"


@dataclass(frozen=True)
class Claim:
    """It holds if all of its comparisons do or, without `needs_all`, if one does."""

    text: str
    source: str  # the place in a paper, or "ours" for a question that this project adds
    comparisons: tuple[Comparison, ...]
    needs_all: bool = True


def beats(method: str, rivals: Iterable[str], metric: str, **where: Any) -> tuple[Beats, ...]:
    winner = {"method": method, **where}
    return tuple(Beats(winner, {"method": rival, **where}, metric) for rival in rivals)


def all_beat(methods: Iterable[str], rival: str, metric: str, **where: Any) -> tuple[Beats, ...]:
    return tuple(one for method in methods for one in beats(method, [rival], metric, **where))


def within(share: float, a: Where, b: Where, metric: str) -> Ratio:
    return Ratio(a, b, metric, 1 - share, 1 + share)
