"""Intervals that are valid for few seeds. The unit is always the training seed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv
from scipy.special import stdtrit as t_quantile

ALPHA = 0.05
POWER = 0.8
MOST_SEEDS = 100_000


@dataclass(frozen=True)
class Interval:
    estimate: float
    low: float = -math.inf
    high: float = math.inf

    @property
    def bounded(self) -> bool:
        return math.isfinite(self.high)


def critical_value(freedom: float, comparisons: int) -> float:
    """Bonferroni: all the intervals of one claim hold together at least 95% of the time."""
    return float(t_quantile(freedom, 1 - ALPHA / (2 * comparisons)))


def mean_interval(values: Sequence[float] | np.ndarray, comparisons: int = 1) -> Interval:
    """Student's t interval. For a paired comparison, pass the differences."""
    n, mean = len(values), float(np.mean(values))
    if n < 2:
        return Interval(mean)
    half = critical_value(n - 1, comparisons) * float(np.std(values, ddof=1)) / math.sqrt(n)
    return Interval(mean, mean - half, mean + half)


def log_ratios(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.log(a.clip(1e-12) / b.clip(1e-12))


def ratio_interval(a: np.ndarray, b: np.ndarray, comparisons: int = 1) -> Interval:
    """The geometric mean of the paired ratios a / b of positive values."""
    logs = mean_interval(log_ratios(a, b), comparisons)
    with np.errstate(over="ignore"):  # a bound beyond any float is no bound
        return Interval(*np.exp([logs.estimate, logs.low, logs.high]).tolist())


def spread_ratio_interval(a: np.ndarray, b: np.ndarray, comparisons: int = 1) -> Interval:
    """sd(a) / sd(b) for paired samples (Pitman and Morgan)."""
    n = len(a)
    if n < 2 or not a.std() or not b.std():
        return Interval(1.0, 0.0)
    ratio = float(a.std() / b.std())
    if n < 3:
        return Interval(ratio, 0.0)
    unexplained = max(0.0, 1 - float(np.corrcoef(a, b)[0, 1]) ** 2)
    centre = 1 + 2 * unexplained * critical_value(n - 2, comparisons) ** 2 / (n - 2)
    factor = math.sqrt(centre + math.sqrt(centre**2 - 1))
    return Interval(ratio, ratio / factor, ratio * factor)


def share_interval(wins: int, runs: int, comparisons: int = 1) -> Interval:
    """Clopper and Pearson's exact interval."""
    tail = ALPHA / (2 * comparisons)
    low = float(betaincinv(wins, runs - wins + 1, tail)) if wins else 0.0
    high = float(betaincinv(wins + 1, runs - wins, 1 - tail)) if wins < runs else 1.0
    return Interval(wins / runs, low, high)


def seeds_to_resolve(gap: float, deviation: float, comparisons: int = 1) -> int | None:
    """How many seeds would show a true `gap` four times in five; None if beyond reach."""
    n = np.unique(np.geomspace(2, MOST_SEEDS, 600).round())
    reach = t_quantile(n - 1, 1 - ALPHA / (2 * comparisons)) + t_quantile(n - 1, POWER)
    enough = n[reach * deviation / np.sqrt(n) <= gap]
    return int(enough[0]) if len(enough) else None


def falls_short(
    differences: np.ndarray, claimed: float, error: float | None, seeds: int, comparisons: int = 1
) -> bool:
    """Whether their mean is nearer zero than `claimed`, by more than the noise of both.

    `claimed` comes from `seeds` runs. Without its own standard `error`, it gets our spread.
    """
    n, variance = len(differences), float(np.var(differences, ddof=1))
    ours, theirs = variance / n, variance / seeds if error is None else error**2
    freedom = n - 1
    if error and seeds > 1:  # Welch and Satterthwaite; the paper's error comes from two cells
        freedom = (ours + theirs) ** 2 / (ours**2 / (n - 1) + theirs**2 / (2 * (seeds - 1)))
    shortfall = math.copysign(1, claimed) * (claimed - float(np.mean(differences)))
    return shortfall > critical_value(freedom, comparisons) * math.sqrt(ours + theirs)
