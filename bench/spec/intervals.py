"""Intervals that are valid for few seeds. The unit is always the training seed.

Each takes `tail`, the chance that the true value lies beyond one given end. The default gives a
95% interval, and a tail of 5% gives the 90% interval whose ends are one-sided tests at 5%.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv
from scipy.special import stdtrit as t_quantile

ALPHA = 0.05
TAIL = ALPHA / 2


@dataclass(frozen=True)
class Interval:
    """An estimate with its bounds, which are infinite where the data gives none."""

    estimate: float
    low: float = -math.inf
    high: float = math.inf

    @property
    def bounded(self) -> bool:
        """Whether the data gives it an upper bound."""
        return math.isfinite(self.high)

    @property
    def half_width(self) -> float | None:
        """The distance from the estimate to the upper bound, if there is one."""
        return self.high - self.estimate if self.bounded else None

    def inside(self, low: float, high: float) -> bool:
        """Whether all of it lies between the two values."""
        return low < self.low and self.high < high

    def outside(self, low: float, high: float) -> bool:
        """Whether none of it lies between the two values."""
        return self.high < low or self.low > high


def critical_value(freedom: float, tail: float = TAIL) -> float:
    """The value that Student's t exceeds with the chance `tail`."""
    return float(t_quantile(freedom, 1 - tail))


def mean_interval(values: Sequence[float] | np.ndarray, tail: float = TAIL) -> Interval:
    """Student's t interval. For a paired comparison, pass the differences."""
    n = len(values)
    mean = float(np.mean(values))
    if n < 2:
        return Interval(mean)
    half = critical_value(n - 1, tail) * float(np.std(values, ddof=1)) / math.sqrt(n)
    return Interval(mean, mean - half, mean + half)


def ratio_interval(a: np.ndarray, b: np.ndarray, tail: float = TAIL) -> Interval:
    """The geometric mean of the paired ratios a / b of positive values."""
    logs = mean_interval(np.log(a.clip(1e-12) / b.clip(1e-12)), tail)
    with np.errstate(over="ignore"):  # a bound beyond any float is no bound
        estimate, low, high = np.exp([logs.estimate, logs.low, logs.high]).tolist()
    return Interval(estimate, low, high)


def ratio_of_means_interval(a: np.ndarray, b: np.ndarray, tail: float = TAIL) -> Interval | None:
    """Fieller's interval for mean(a) / mean(b) of paired samples, or None if mean(b) may be zero.

    It holds every r for which a t test can't tell the mean of a - r b from zero.
    """
    n = len(a)
    if n < 2:
        return None
    means = np.array([a.mean(), b.mean()])
    terms = np.outer(means, means) - critical_value(n - 1, tail) ** 2 * np.cov(a, b) / n
    (aa, ab), (_, bb) = terms.tolist()  # the ends are the roots of bb r^2 - 2 ab r + aa
    if bb <= 0:
        return None
    half = math.sqrt(max(0.0, ab**2 - aa * bb))
    return Interval(float(means[0] / means[1]), (ab - half) / bb, (ab + half) / bb)


def spread_ratio_interval(a: np.ndarray, b: np.ndarray, tail: float = TAIL) -> Interval:
    """sd(a) / sd(b) for paired samples (Pitman and Morgan)."""
    n = len(a)
    if n < 2 or not a.std() or not b.std():
        return Interval(1.0, low=0.0)
    ratio = float(a.std() / b.std())
    if n < 3:
        return Interval(ratio, low=0.0)
    unexplained = max(0.0, 1 - float(np.corrcoef(a, b)[0, 1]) ** 2)
    centre = 1 + 2 * unexplained * critical_value(n - 2, tail) ** 2 / (n - 2)
    factor = math.sqrt(centre + math.sqrt(centre**2 - 1))
    return Interval(ratio, ratio / factor, ratio * factor)


def proportion_interval(wins: int, runs: int, tail: float = TAIL) -> Interval:
    """Clopper and Pearson's exact interval."""
    low = float(betaincinv(wins, runs - wins + 1, tail)) if wins else 0.0
    high = float(betaincinv(wins + 1, runs - wins, 1 - tail)) if wins < runs else 1.0
    return Interval(wins / runs, low, high)
