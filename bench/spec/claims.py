"""Claims, as comparisons that records can decide. Each kind of comparison has its own statistic."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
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

Where = Mapping[str, Any]  # a cell: it picks records by task, method, window and the grid's axes
ALL = "all"  # as a window: the mean over all of them, in place of the last
Pairs = dict[int, list[tuple[float, float]]]  # by seed
FEWEST_WINDOWS = 3  # that make a curve


class Evidence(Protocol):
    """The records of one table, and the paper's numbers for it."""

    def by_seed(self, where: Where, metric: str) -> dict[int, float]:
        """Each seed's value in a cell."""
        ...

    def published(self, where: Where, metric: str) -> float | None:
        """The paper's number for a cell, if it has one."""
        ...

    def published_error(self, where: Where, metric: str) -> float | None:
        """The standard error of the paper's number, if the paper gives its spread."""
        ...

    def values(self, axis: str) -> list[Any]:
        """The values that an axis takes in the records."""
        ...


@dataclass(frozen=True)
class Comparison(ABC):
    """A statistic of two cells, paired by seed, that the claim puts in `region`.

    A cell that names no task is the mean over tasks, and likewise for the grid's axes.

    `region` and `interval` are required. The other hooks are optional:

    - `pairs` gives the values that go into `interval`, and `cells` lists the cells that it reads.
    - `b_metric` reads another metric in the second cell.
    - `paper_value` computes the statistic from the paper's numbers.
    - `format` prints the statistic.

    Attributes:
        a: The first cell, such as `{"method": "sewa", "K": 10}`.
        b: The second cell.
        metric: The metric's name in the records.
        better: "higher" or "lower", for a metric that isn't built in.
        directed: Whether the comparison has to know which way is better.
        statistic: The statistic in words, where it isn't the metric itself.
    """

    directed: ClassVar[bool] = False
    statistic: ClassVar[str] = ""
    a: Where
    b: Where
    metric: str
    better: str | None = field(default=None, kw_only=True)

    @property
    def b_metric(self) -> str:
        """The metric that is read in the second cell."""
        return self.metric

    @property
    def sign(self) -> int:
        """+1 if a higher value of the metric is better, -1 if a lower one is, and 0 if unknown."""
        return metric_named(self.metric, self.better).sign

    @property
    def cells(self) -> tuple[Where, ...]:
        """Every cell that the comparison reads."""
        return self.a, self.b

    @property
    @abstractmethod
    def region(self) -> tuple[float, float]:
        """The two bounds between which the claim puts the statistic."""

    @abstractmethod
    def interval(self, a: np.ndarray, b: np.ndarray, tail: float) -> Interval:
        """Estimate the statistic from pairs, with the chance `tail` beyond each end."""

    def pairs(self, evidence: Evidence) -> Pairs:
        """Read the pairs of values of each seed that both cells have. By default there is one."""
        a = evidence.by_seed(self.a, self.metric)
        b = evidence.by_seed(self.b, self.b_metric)
        return {seed: [(a[seed], b[seed])] for seed in a if seed in b}

    def paper_value(self, evidence: Evidence) -> float | None:
        """Compute the statistic from the paper's numbers, if they give it. By default, a / b."""
        a = evidence.published(self.a, self.metric)
        b = evidence.published(self.b, self.b_metric)
        if a is None or b is None:
            return None
        return a / b

    def format(self, value: float, metric: Metric) -> str:
        """Print an estimate or a bound of the statistic."""
        return f"×{value:.3g}"


@dataclass(frozen=True)
class Beats(Comparison):
    """The difference a - b lies on the metric's better side of zero.

    Attributes:
        a: The cell that is claimed to be better, such as `{"method": "sewa", "K": 10}`. One that
            names no task is the mean over tasks, and likewise for the grid's axes.
        b: The cell that it beats.
        metric: The metric's name in the records.
        better: "higher" or "lower", if neither this package nor the task says which is better.
    """

    directed = True

    @property
    def region(self) -> tuple[float, float]:
        if not self.sign:
            raise ValueError(f"it isn't known whether a higher {self.metric} is better")
        return (0, math.inf) if self.sign > 0 else (-math.inf, 0)

    def interval(self, a: np.ndarray, b: np.ndarray, tail: float) -> Interval:
        return mean_interval(a - b, tail)

    def paper_value(self, evidence: Evidence) -> float | None:
        """Compute the paper's a - b, if it has a different number for each."""
        a = evidence.published(self.a, self.metric)
        b = evidence.published(self.b, self.metric)
        if a is None or b is None:
            return None
        if a == b:  # two forms of a method have the paper's one number, which says nothing of a gap
            return None
        return a - b

    def paper_error(self, evidence: Evidence) -> float | None:
        """Compute the standard error of the paper's difference, if it gives both spreads."""
        a = evidence.published_error(self.a, self.metric)
        b = evidence.published_error(self.b, self.metric)
        if a is None or b is None:
            return None
        return math.hypot(a, b)

    def format(self, value: float, metric: Metric) -> str:
        return metric.format(value, signed=True)


@dataclass(frozen=True)
class GainsMore(Beats):
    """a gains more over a baseline method than b does."""

    statistic = "gain over the baseline"
    baseline: str = "sgd"

    @property
    def cells(self) -> tuple[Where, ...]:
        baseline = {"method": self.baseline}
        return self.a, self.b, {**self.a, **baseline}, {**self.b, **baseline}

    def pairs(self, evidence: Evidence) -> Pairs:
        a, b, a_baseline, b_baseline = (evidence.by_seed(cell, self.metric) for cell in self.cells)
        pairs = {}
        for seed in a:
            if seed in b and seed in a_baseline and seed in b_baseline:
                pairs[seed] = [(a[seed] - a_baseline[seed], b[seed] - b_baseline[seed])]
        return pairs

    def paper_value(self, evidence: Evidence) -> float | None:
        return None


@dataclass(frozen=True)
class Ratio(Comparison):
    """a / b lies between two bounds. The estimate is the geometric mean of the seeds' ratios.

    Attributes:
        a: The cell of the numerator, such as `{"method": "sewa", "M": 20}`. One that names no
            task is the mean over tasks, and likewise for the grid's axes.
        b: The cell of the denominator.
        metric: The metric's name in the records. Its values must be positive.
        at_least: The lower bound.
        at_most: The upper bound.
        divided_by: The metric of the denominator, where it differs.
    """

    at_least: float = 0.0
    at_most: float = math.inf
    divided_by: str | None = None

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
    """Something that is read off a's curve over the windows is less than for b's.

    Its one required hook is `read_off`.
    """

    at_most: float = 1.0

    @abstractmethod
    def read_off(self, a: np.ndarray, b: np.ndarray) -> tuple[float, float]:
        """The two numbers to compare, from one seed's two curves."""

    @property
    def cells(self) -> tuple[Where, ...]:
        return {**self.a, "window": ALL}, {**self.b, "window": ALL}

    def pairs(self, evidence: Evidence) -> Pairs:
        if len(evidence.values("window")) < FEWEST_WINDOWS:
            return {}
        a = self._curves(evidence, self.a)
        b = self._curves(evidence, self.b)
        return {seed: [self.read_off(a[seed], b[seed])] for seed in a if seed in b}

    def _curves(self, evidence: Evidence, cell: Where) -> dict[int, np.ndarray]:
        """The curve of each seed that has a value in every window."""
        points = [
            evidence.by_seed({**cell, "window": window}, self.metric)
            for window in evidence.values("window")
        ]
        seeds = set.intersection(*map(set, points))
        return {seed: np.array([point[seed] for point in points]) for seed in sorted(seeds)}


@dataclass(frozen=True)
class Sooner(CurveRatio):
    """a reaches b's final value in fewer windows than b. If it never does, that counts one more."""

    directed = True
    statistic = "windows to reach the baseline's final value"

    def read_off(self, a: np.ndarray, b: np.ndarray) -> tuple[float, float]:
        return self._windows_to_reach(b[-1], a), self._windows_to_reach(b[-1], b)

    def _windows_to_reach(self, target: float, curve: np.ndarray) -> float:
        for window, value in enumerate(curve, 1):
            if self.sign * (value - target) >= 0:
                return float(window)
        return float(len(curve) + 1)


@dataclass(frozen=True)
class Smoother(CurveRatio):
    """a's curve fluctuates less than b's. Second differences leave a steady rise out."""

    statistic = "size of the curve's second differences"

    def read_off(self, a: np.ndarray, b: np.ndarray) -> tuple[float, float]:
        return float(np.linalg.norm(np.diff(a, 2))), float(np.linalg.norm(np.diff(b, 2)))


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
        a = evidence.published(self.a, f"{self.metric}_sd")
        b = evidence.published(self.b, f"{self.metric}_sd")
        if a is None or b is None:
            return None
        return a / b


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
        tasks = [self.a["task"]] if "task" in self.a else evidence.values("task")
        for task in tasks:
            a = evidence.by_seed({"task": task, **self.a}, self.metric)
            b = evidence.by_seed({"task": task, **self.b}, self.metric)
            for seed in runs.keys() & a.keys() & b.keys():
                runs[seed].append((a[seed], b[seed]))
        return runs

    def interval(self, a: np.ndarray, b: np.ndarray, tail: float) -> Interval:
        wins = int((self.sign * (a - b) > 0).sum())
        return proportion_interval(wins, len(a), tail)

    def paper_value(self, evidence: Evidence) -> float | None:
        return None

    def format(self, value: float, metric: Metric) -> str:
        return f"{value:.0%}"


@dataclass(frozen=True)
class Claim:
    """A statement that gets a verdict from an experiment's records.

    Attributes:
        text: The statement, such as "SeWA beats every baseline".
        source: Its place in a paper, or "ours" for a question that no paper asks.
        comparisons: What it comes to, as from `beats`, `all_beat` or `within`.
        needs_all: Whether all of the comparisons must hold. Otherwise one is enough.
        indication: Why no run can give it more than an indication, if that is so.
        id: What a `Result` calls it. Claims that say the same of several tasks share one.
    """

    text: str
    source: str
    comparisons: tuple[Comparison, ...]
    needs_all: bool = True
    indication: str = ""
    id: str = ""


def beats(method: str, rivals: Iterable[str], metric: str, **where: Any) -> tuple[Beats, ...]:
    """The comparisons of a claim that one method beats several.

    Args:
        method: The method that is claimed to be better.
        rivals: The methods that it beats.
        metric: The metric's name in the records.
        **where: Values of axes that hold on both sides, such as `task="gpt"` or `K=10`.
    """
    winner = {"method": method, **where}
    return tuple(Beats(winner, {"method": rival, **where}, metric) for rival in rivals)


def all_beat(methods: Iterable[str], rival: str, metric: str, **where: Any) -> tuple[Beats, ...]:
    """The comparisons of a claim that several methods beat one.

    Args:
        methods: The methods that are claimed to be better.
        rival: The method that they beat.
        metric: The metric's name in the records.
        **where: Values of axes that hold on both sides, such as `task="gpt"` or `K=10`.
    """
    loser = {"method": rival, **where}
    return tuple(Beats({"method": method, **where}, loser, metric) for method in methods)


def within(share: float, a: Where, b: Where, metric: str) -> Ratio:
    """The comparison of a claim that two cells differ little.

    Args:
        share: The largest difference, as a fraction of b: 0.02 is 2%.
        a: The first cell, such as `{"method": "sewa", "t": 0.5}`.
        b: The cell that it is close to.
        metric: The metric's name in the records.
    """
    return Ratio(a, b, metric, at_least=1 - share, at_most=1 + share)
