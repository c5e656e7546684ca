"""A new method, tuned and compared with its rivals: sewa reproduce examples/recency.py:STUDY"""

from dataclasses import dataclass

import numpy as np

from sewa.bench import Claim, Experiment, Tuning, beats, named
from sewa.methods import Selection, Selector


@dataclass(frozen=True)
class Recency(Selector):
    """Checkpoint i of k counts as (i / k) ** power."""

    needs_objective = False
    power: float = 1.0

    def select(self, pool, objective, rng):
        weights = np.linspace(0, 1, len(pool) + 1)[1:] ** self.power
        return Selection(weights / weights.sum())


MINE = named(Recency)
RIVALS = ("lawa", "power-ema", "newton")
STUDY = Experiment(
    "recency",
    "Weights that grow with recency",
    tasks=("hopper-medium", "walker2d-medium"),
    methods=("sgd", *RIVALS, MINE),
    seeds=5,
    tuning=Tuning({"power": (0, 1, 4), "K": (10, 20, 50), "power-ema.width": (0.02, 0.05, 0.1)}),
    claims=(Claim("Recency has the lowest loss", "ours", beats(MINE, RIVALS, "loss")),),
)
