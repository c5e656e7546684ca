"""Second-order selection, this project's own: SeWA's Eq. 6 solved on a quadratic model."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from .core.directions import Directions, leading_directions
from .core.kinds import Selection, SubsetSelector, require_positive
from .core.objective import Objective
from .core.pool import Pool
from .core.quadratic import Quadratic, positive_part

RESTARTS = 8


@dataclass(frozen=True)
class Newton(SubsetSelector):
    """Models the training loss in the pool's leading directions, and swaps checkpoints on that."""

    label = "Newton (ours)"
    rank: int = 64  # directions
    rounds: int = 2
    gradient_batches: int = 200
    curvature_batches: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "rank", "rounds", "gradient_batches", "curvature_batches")

    def select(self, pool: Pool, objective: Objective, rng: np.random.Generator) -> Selection:
        k, directions = len(pool), leading_directions(pool, self.rank)
        points = directions.coordinates[:, 1:]
        batches = [objective.batch() for _ in range(self.gradient_batches)]
        subset = np.sort(k - 1 - np.arange(self.K) * (k // self.K))  # LAWA's
        losses, curvatures = {}, []
        for round_ in itertools.count():
            weights = pool.exact_mix(Selection.mean_of(subset, k).coefficients)
            if round_ == self.rounds:
                losses[tuple(subset)] = objective.loss(weights, batches)
                break
            losses[tuple(subset)], gradient = objective.loss_and_gradient(weights, batches)
            centre = points[subset].mean(axis=0)
            for _ in range(self.curvature_batches):
                curvatures.append(curvature(directions, centre, objective, objective.batch()))
            slope = directions.basis.project(gradient)[1:]
            if not np.isfinite([slope, *curvatures[-1]]).all():
                raise FloatingPointError(f"the gradient is not finite in round {round_ + 1}")
            model = Quadratic(centre, slope, positive_part(np.mean(curvatures, axis=0)))
            restarts = [rng.choice(k, self.K, replace=False) for _ in range(RESTARTS)]
            subset = model.best_subset(points, self.K, [subset, *restarts])
            if tuple(subset) in losses:
                break
        best = min(losses, key=lambda subset: losses[subset])
        return Selection.mean_of(best, k, rank=directions.rank, round=list(losses).index(best))


def curvature(
    directions: Directions, centre: np.ndarray, objective: Objective, batch: Any
) -> np.ndarray:
    """The Hessian among the directions, from differences of gradients.

    A step is the checkpoints' own spread along its direction. Unlike a second derivative, that
    sees the kinks of ReLU and of absolute errors, and needs no double backward pass.
    """
    basis, step = directions.basis, 1 / np.sqrt(len(directions.coordinates))
    weights = basis.mix(np.append(1, centre))
    here = objective.gradient(weights, batch)
    moved = (weights.add(basis.row(j), alpha=step) for j in range(1, len(basis)))
    return np.array([basis.project(objective.gradient(w, batch) - here)[1:] for w in moved]) / step
