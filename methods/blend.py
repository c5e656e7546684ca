"""A blend of the last checkpoint with an average, which can still help after a decay."""

from dataclasses import dataclass

import numpy as np

from .core.kinds import Selection, SubsetSelector
from .core.objective import Objective
from .core.pool import Pool


@dataclass(frozen=True)
class Blend(SubsetSelector):
    """(1 - weight) times the last checkpoint, plus weight times the mean of the last K."""

    label = "Blend"
    needs_objective = False
    weight: float = 0.6

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.weight <= 1:
            raise ValueError(f"weight must be above 0 and at most 1, but is {self.weight}")

    def select(self, pool: Pool, objective: Objective, rng: np.random.Generator) -> Selection:
        c = np.zeros(len(pool))
        c[-self.K :] = self.weight / self.K
        c[-1] += 1 - self.weight
        return Selection(c)
