"""The control that any way of choosing checkpoints has to beat."""

from dataclasses import dataclass

import numpy as np

from .core.kinds import Selection, SubsetSelector
from .core.objective import Objective
from .core.pool import Pool


@dataclass(frozen=True)
class RandomSubset(SubsetSelector):
    """K checkpoints, drawn uniformly without replacement."""

    label = "Random"
    needs_objective = False

    def select(self, pool: Pool, objective: Objective, rng: np.random.Generator) -> Selection:
        return Selection.mean_of(rng.choice(len(pool), self.K, replace=False), len(pool))
