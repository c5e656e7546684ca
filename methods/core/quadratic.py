"""The K points whose mean is lowest on a convex quadratic."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np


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
