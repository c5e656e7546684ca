"""A plain mean that ends before the run does, for a run that has passed its best."""

from dataclasses import dataclass

import numpy as np

from .core.kinds import Selection, SubsetSelector
from .core.objective import Objective
from .core.pool import Pool


@dataclass(frozen=True)
class Earlier(SubsetSelector):
    """The plain mean of K checkpoints in a row, without the newest `skip`."""

    label = "Earlier K"
    needs_objective = False
    K: int = 1
    skip: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.skip < 0:
            raise ValueError(f"skip must be at least 0, but is {self.skip}")

    def check_pool_size(self, k: int) -> None:
        if k < self.K + self.skip:
            raise ValueError(
                f"K + skip = {self.K + self.skip} is more than the k = {k} checkpoints"
            )

    def select(self, pool: Pool, objective: Objective, rng: np.random.Generator) -> Selection:
        end = len(pool) - self.skip
        return Selection.mean_of(range(end - self.K, end), len(pool))
