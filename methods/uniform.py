"""The SeWA paper's "All-k-Average"."""

from dataclasses import dataclass

import numpy as np

from .core.kinds import Selection, Selector
from .core.objective import Objective
from .core.pool import Pool


@dataclass(frozen=True)
class Uniform(Selector):
    """The mean of the whole pool."""

    label = "All k"
    needs_objective = False

    def select(self, pool: Pool, objective: Objective, rng: np.random.Generator) -> Selection:
        return Selection.mean_of(range(len(pool)), len(pool))
