"""An EMA whose horizon is chosen after training."""

from dataclasses import dataclass

import numpy as np

from .core.kinds import Selection, Selector, require_positive
from .core.objective import Objective
from .core.pool import Pool


@dataclass(frozen=True)
class TunedEMA(Selector):
    """The exponential average of the pool whose horizon has the lowest validation loss.

    Attributes:
        horizons: How many horizons are tried, from 1 checkpoint to the whole pool.
    """

    label = "EMA (tuned)"
    horizons: int = 10

    def __post_init__(self) -> None:
        require_positive(self, "horizons")

    def select(self, pool: Pool, objective: Objective, rng: np.random.Generator) -> Selection:
        horizons = np.geomspace(1, len(pool), self.horizons)
        ages = np.arange(len(pool))[::-1]
        coefficients = (1 - 1 / horizons[:, None]) ** ages
        coefficients /= coefficients.sum(axis=1, keepdims=True)
        best = np.argmin([objective.validation_loss(pool.mix(c)) for c in coefficients])
        return Selection(coefficients[best], details={"horizon": round(float(horizons[best]), 1)})
