"""Warmup-stable and merge (arXiv 2507.17634): a merge that imitates a learning-rate decay."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from .core.kinds import Selection, StepSelector, progress_through
from .core.objective import Objective
from .core.pool import Pool

# The factor on the rate, as x goes from 0 to 1.
DECAYS = {
    "linear": lambda x: 1 - x,  # the plain mean
    "1-sqrt": lambda x: 1 - np.sqrt(x),
    "cosine": lambda x: (1 + np.cos(np.pi * x)) / 2,
}


@dataclass(frozen=True)
class WSM(StepSelector):
    """c_j = r_j - r_(j+1), which scales the updates of the window by the decay r.

    Attributes:
        shape: The decay that it imitates: "linear", "1-sqrt" or "cosine".
        window: The share of the steps that decays, as far back as the checkpoints reach.
    """

    label = "WSM"
    needs_objective = False
    shape: Literal["linear", "1-sqrt", "cosine"] = "1-sqrt"
    window: float = 1.0

    def __post_init__(self) -> None:
        if self.shape not in DECAYS:
            raise ValueError(f"shape must be one of {', '.join(DECAYS)}, but is {self.shape}")
        if not 0 < self.window <= 1:
            raise ValueError(f"window must be above 0 and at most 1, but is {self.window}")

    def select_at(
        self, steps: np.ndarray, pool: Pool, objective: Objective, rng: np.random.Generator
    ) -> Selection:
        progress = progress_through(steps, start=(1 - self.window) * steps[-1], end=steps[-1])
        r = DECAYS[self.shape](progress)
        return Selection(r[:-1] - r[1:])
