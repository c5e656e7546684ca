"""The bias-corrected moving average (Block and Zhang, 2025), as trl computes it."""

from dataclasses import dataclass

import numpy as np

from .core.kinds import Selection, StepSelector, require_positive
from .core.objective import Objective
from .core.pool import Pool


@dataclass(frozen=True)
class BEMA(StepSelector):
    """alpha_t (w_t - w_0) + EMA_t, where w_0 is the oldest checkpoint.

    An update has the share beta_t = (rho + gamma t)^-kappa, and alpha_t = (rho + gamma t)^-eta.

    Attributes:
        kappa: How fast an update's share decays.
        eta: How fast the correction of the bias decays.
        rho: The lag that is added to time.
        gamma: The factor on time.
        period: The steps between updates. By default, it is the checkpoints' usual spacing.
    """

    label = "BEMA"
    needs_objective = False
    kappa: float = 0.5
    eta: float = 0.2
    rho: float = 10.0
    gamma: float = 1.0
    period: int | None = None

    def __post_init__(self) -> None:
        require_positive(self, "kappa", "eta", "gamma")
        if self.period is not None:
            require_positive(self, "period")
        if not 1 <= self.rho < float("inf"):
            raise ValueError(f"rho must be at least 1, but is {self.rho}")

    def select_at(
        self, steps: np.ndarray, pool: Pool, objective: Objective, rng: np.random.Generator
    ) -> Selection:
        gaps = np.diff(steps)
        period = self.period or (np.median(gaps) if len(gaps) else 1)
        age = self.rho + self.gamma * steps
        c = np.zeros(len(steps))
        c[0] = 1
        for i, gap in enumerate(gaps, 1):  # a checkpoint makes the updates since the one before
            kept = (1 - age[i] ** -self.kappa) ** (gap / period)
            c *= kept
            c[i] = 1 - kept
        alpha = age[-1] ** -self.eta
        c[-1] += alpha
        c[0] -= alpha
        return Selection(c)
