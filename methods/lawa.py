"""Latest weight averaging (Kaddour, 2022; Sanyal et al., 2023)."""

from dataclasses import dataclass

import numpy as np

from .core.kinds import Selection, SubsetSelector
from .core.objective import Objective
from .core.pool import Pool


@dataclass(frozen=True)
class LAWA(SubsetSelector):
    """K evenly spaced checkpoints, ending with the newest."""

    label = "LAWA"
    needs_objective = False

    def select(self, pool: Pool, objective: Objective, rng: np.random.Generator) -> Selection:
        k = len(pool)
        spacing = k // self.K
        return Selection.mean_of(k - 1 - np.arange(self.K) * spacing, k)
