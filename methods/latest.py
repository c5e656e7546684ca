"""The control for a run that is still improving, where any selector should prefer late steps."""

from dataclasses import dataclass

import numpy as np

from .core.kinds import Selection, SubsetSelector
from .core.objective import Objective
from .core.pool import Pool


@dataclass(frozen=True)
class Latest(SubsetSelector):
    """The plain mean of the last K checkpoints."""

    label = "Latest K"
    needs_objective = False

    def select(self, pool: Pool, objective: Objective, rng: np.random.Generator) -> Selection:
        return Selection.mean_of(range(len(pool) - self.K, len(pool)), len(pool))
