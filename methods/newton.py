"""Second-order selection, this project's own: SeWA's Eq. 6 solved on a quadratic model."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from .core.directions import Directions, leading_directions
from .core.kinds import Selection, SubsetSelector, require_positive
from .core.objective import Objective
from .core.pool import Pool

RESTARTS = 8


@dataclass(frozen=True)
class Newton(SubsetSelector):
    """Models the training loss in the pool's leading directions, and swaps checkpoints on that.

    Attributes:
        rank: The number of directions.
        rounds: The most times that it models the loss, each time around the latest subset.
        gradient_batches: The training batches behind the loss and its gradient.
        curvature_batches: The batches that each round adds to the estimate of the curvature.
    """

    label = "Newton (ours)"
    rank: int = 64
    rounds: int = 2
    gradient_batches: int = 200
    curvature_batches: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "rank", "rounds", "gradient_batches", "curvature_batches")

    def select(self, pool: Pool, objective: Objective, rng: np.random.Generator) -> Selection:
        k = len(pool)
        directions = leading_directions(pool, self.rank)
        points = directions.coordinates[:, 1:]
        batches = [objective.batch() for _ in range(self.gradient_batches)]

        def mean_of(subset: np.ndarray) -> Tensor:
            return pool.exact_mix(Selection.mean_of(subset, k).coefficients)

        subset = np.sort(k - 1 - np.arange(self.K) * (k // self.K))  # LAWA's
        losses = {}  # by subset, in the order of the rounds
        curvatures = []
        for round_number in range(1, self.rounds + 1):
            losses[tuple(subset)], gradient = objective.loss_and_gradient(mean_of(subset), batches)
            centre = points[subset].mean(axis=0)
            for _ in range(self.curvature_batches):
                curvatures.append(curvature(directions, centre, objective, objective.batch()))
            slope = directions.basis.project(gradient)[1:]
            if not np.isfinite([slope, *curvatures[-1]]).all():
                raise FloatingPointError(f"the gradient is not finite in round {round_number}")
            model = Quadratic(centre, slope, positive_part(np.mean(curvatures, axis=0)))
            restarts = [rng.choice(k, self.K, replace=False) for _ in range(RESTARTS)]
            subset = model.best_subset(points, self.K, [subset, *restarts])
            if tuple(subset) in losses:
                break
        if tuple(subset) not in losses:
            losses[tuple(subset)] = objective.loss(mean_of(subset), batches)
        best = min(losses, key=lambda subset: losses[subset])
        return Selection.mean_of(best, k, rank=directions.rank, round=list(losses).index(best))


def curvature(
    directions: Directions, centre: np.ndarray, objective: Objective, batch: Any
) -> np.ndarray:
    """The Hessian among the directions, from differences of gradients.

    A step is the checkpoints' own spread along its direction. Unlike a second derivative, that
    sees the kinks of ReLU and of absolute errors, and needs no double backward pass.
    """
    basis = directions.basis
    step = 1 / np.sqrt(len(directions.coordinates))
    weights = basis.mix(np.append(1, centre))
    here = objective.gradient(weights, batch)
    differences = []
    for j in range(1, len(basis)):
        moved = weights.add(basis.row(j), alpha=step)
        differences.append(basis.project(objective.gradient(moved, batch) - here)[1:])
    return np.array(differences) / step


@dataclass(frozen=True)
class Quadratic:
    """q(x) = gradient @ (x - centre) + (x - centre) @ curvature @ (x - centre) / 2."""

    centre: np.ndarray
    gradient: np.ndarray
    curvature: np.ndarray

    def __call__(self, x: np.ndarray) -> float:
        step = x - self.centre
        return float(step @ (self.gradient + self.curvature @ step / 2))

    def gradient_at(self, x: np.ndarray) -> np.ndarray:
        """The gradient of q at x."""
        return self.gradient + self.curvature @ (x - self.centre)

    def best_subset(self, points: np.ndarray, K: int, starts: Iterable[np.ndarray]) -> np.ndarray:
        """The best K rows of `points` that swaps find, from a greedy choice and from `starts`."""
        found = [self._swapped(points, start) for start in [self._greedy(points, K), *starts]]
        return np.sort(min(found, key=lambda subset: self(points[subset].mean(axis=0))))

    def _greedy(self, points: np.ndarray, K: int) -> np.ndarray:
        """Adds the point that gives the lowest mean, K times."""
        steps = points - self.centre
        bent = steps @ self.curvature
        linear = steps @ self.gradient
        squared = (bent * steps).sum(axis=1)  # each step through the curvature with itself
        cross = np.zeros(len(points))  # and with the sum of the chosen steps
        chosen = []
        for size in range(1, K + 1):
            change = linear / size + (cross + squared / 2) / size**2
            change[chosen] = np.inf
            chosen.append(int(change.argmin()))
            cross += bent @ steps[chosen[-1]]
        return np.array(chosen)

    def _swapped(self, points: np.ndarray, subset: np.ndarray) -> np.ndarray:
        """Makes the best exchange of one member until none lowers q."""
        subset = subset.copy()
        K = len(subset)
        bent = points @ self.curvature
        squared = (bent * points).sum(axis=1)  # each point through the curvature with itself
        cross = bent[subset] @ points.T  # and with each member
        for _ in range(10 * K):  # rounding could make two equal points swap for ever
            slope = points @ self.gradient_at(points[subset].mean(axis=0))
            distance = squared + squared[subset, None] - 2 * cross
            change = slope - slope[subset, None] + distance / (2 * K)
            change[:, subset] = 0
            leaving, entering = np.unravel_index(change.argmin(), change.shape)
            if change[leaving, entering] >= 0:
                break
            subset[leaving] = entering
            cross[leaving] = points @ bent[entering]
        return subset


def positive_part(matrix: np.ndarray) -> np.ndarray:
    """The nearest symmetric matrix without negative eigenvalues."""
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
    return (vectors * values.clip(0)) @ vectors.T
