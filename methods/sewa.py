"""SeWA, Algorithm 1: learn a probability s_i per checkpoint, then average the K likeliest."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch

from .core.directions import Directions, check_rank, leading_directions
from .core.kinds import Selection, SubsetSelector, require_positive
from .core.objective import Objective
from .core.pool import Pool
from .core.rounding import round_in_place

MARGIN = 1e-6  # keeps s off 0 and 1, where its logit is infinite
BETA1, BETA2 = 0.9, 0.999  # Adam's
ADAM_EPSILON = 1e-8
S_GRID = 2.0**-26  # for a float64 pool: at a low t, the iterations amplify last bits


@dataclass(frozen=True)
class SeWA(SubsetSelector):
    """Descends the training loss of Gumbel-softmax masks over the pool.

    Attributes:
        t: The temperature of the masks.
        M: The number of masks in each iteration.
        max_iteration: The number of iterations, each on one training batch.
        rank: The number of the pool's directions to learn on. "auto" keeps 99.5% of its spread, and
            "full" uses the pool itself.
        lr: Adam's learning rate, for s.
        normalise: Whether to divide by the mask's sum. False is the paper's literal 1/K.
    """

    label = "SeWA"
    spreads = True
    t: float = 1.0
    M: int = 1
    max_iteration: int = 1000
    rank: int | Literal["auto", "full"] = "auto"
    lr: float = 0.03
    normalise: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "t", "M", "max_iteration", "lr")
        check_rank(self.rank)

    def select(self, pool: Pool, objective: Objective, rng: np.random.Generator) -> Selection:
        if self.rank == "full":
            s = self.probabilities(pool, len(pool), objective, rng)
            details = {}
        else:
            directions = leading_directions(pool, None if self.rank == "auto" else self.rank)
            s = self.probabilities(directions, len(pool), objective, rng)
            details = {"rank": directions.rank, "energy": round(directions.energy, 5)}
        likeliest = np.argsort(s, kind="stable")[-self.K :]  # ties go to the newer checkpoint
        visible = {str(i): round(float(s[i]), 2) for i in np.flatnonzero(s >= 0.01)}
        return Selection.mean_of(likeliest, len(pool), probabilities=visible, **details)

    def probabilities(
        self, pool: Pool | Directions, k: int, objective: Objective, rng: np.random.Generator
    ) -> np.ndarray:
        """Learn s by Adam, projecting it onto sum(s) <= K after each step."""
        s = project(np.full(k, self.K / k), self.K)
        first_moment, second_moment = np.zeros(k), np.zeros(k)
        for i in range(1, self.max_iteration + 1):
            noise = rng.logistic(size=(self.M, k))  # the difference of Eq. 8's two Gumbels
            gradient = self.gradient(s, noise, pool, objective, objective.batch())
            gradient = objective.across_ranks(gradient)
            if not np.isfinite(gradient).all():
                raise FloatingPointError(f"SeWA's gradient is not finite at iteration {i}")
            first_moment += (1 - BETA1) * (gradient - first_moment)
            second_moment += (1 - BETA2) * (gradient**2 - second_moment)
            scale = np.sqrt(second_moment / (1 - BETA2**i)) + ADAM_EPSILON
            s = project(s - self.lr / (1 - BETA1**i) * first_moment / scale, self.K)
            if pool.dtype == torch.float64:
                round_in_place(s, S_GRID)
        return s

    def gradient(
        self,
        s: np.ndarray,
        noise: np.ndarray,
        pool: Pool | Directions,
        objective: Objective,
        batch: Any,
    ) -> np.ndarray:
        """dF/ds, averaged over the masks m = sigmoid(z) with z = (logit s + noise) / t."""
        z = (np.log(s / (1 - s)) + noise) / self.t
        log_m = np.minimum(z, 0) - np.log1p(np.exp(-np.abs(z)))
        m = np.exp(log_m)
        if self.normalise:
            c = np.exp(log_m - log_m.max(axis=1, keepdims=True))  # at a low t, all of m underflows
            c /= c.sum(axis=1, keepdims=True)
        else:
            c = m / self.K
        dF_dc = pool.project(objective.gradient(pool.mix(c), batch))
        if self.normalise:
            dF_dc -= (c * dF_dc).sum(axis=1, keepdims=True)
        dF_dz = dF_dc * c * (1 - m)
        return dF_dz.mean(axis=0) / (self.t * s * (1 - s))


def project(s: np.ndarray, K: float, margin: float = MARGIN) -> np.ndarray:
    """The nearest point with margin <= s <= 1 - margin and sum(s) <= K.

    That is clip(s - tau) for the least tau >= 0 that meets the sum. The sum is piecewise linear
    in tau, with a corner wherever an entry meets a bound, so interpolating the corners is exact.
    """
    low, high = margin, 1 - margin
    clipped = s.clip(low, high)
    if clipped.sum() <= K:
        return clipped
    ordered = np.sort(s)
    tails = np.append(np.cumsum(ordered[::-1])[::-1], 0)

    def excess(level: np.ndarray) -> np.ndarray:  # sum(max(s - level, 0))
        below = ordered.searchsorted(level)
        return tails[below] - (len(s) - below) * level

    corners = np.concatenate([[0], ordered[ordered > high] - high, ordered[ordered > low] - low])
    corners.sort(kind="stable")
    sums = len(s) * low + excess(corners + low) - excess(corners + high)
    return (s - np.interp(-K, -sums, corners)).clip(low, high)
