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
        return self.gradient + self.curvature @ (x - self.centre)

    def best_subset(self, points: np.ndarray, K: int, starts: Iterable[np.ndarray]) -> np.ndarray:
        """Swaps from a greedy subset and from each of `starts`. One model serves every K."""
        found = [self._swapped(points, one) for one in [self._greedy(points, K), *starts]]
        return np.sort(min(found, key=lambda subset: self(points[subset].mean(axis=0))))

    def _greedy(self, points: np.ndarray, K: int) -> np.ndarray:
        steps = points - self.centre
        bent = steps @ self.curvature
        linear, own = steps @ self.gradient, (bent * steps).sum(axis=1)
        chosen, cross = [], np.zeros(len(points))
        for size in range(1, K + 1):
            change = linear / size + (cross + own / 2) / size**2
            change[chosen] = np.inf
            chosen.append(int(change.argmin()))
            cross += bent @ steps[chosen[-1]]
        return np.array(chosen)

    def _swapped(self, points: np.ndarray, subset: np.ndarray) -> np.ndarray:
        """Makes the best exchange of one member until none lowers q."""
        subset, K, bent = subset.copy(), len(subset), points @ self.curvature
        own, cross = (bent * points).sum(axis=1), bent[subset] @ points.T
        for _ in range(10 * K):  # rounding could make two equal points swap for ever
            slope = points @ self.gradient_at(points[subset].mean(axis=0))
            change = slope - slope[subset, None] + (own + own[subset, None] - 2 * cross) / (2 * K)
            change[:, subset] = 0
            leaving, entering = np.unravel_index(change.argmin(), change.shape)
            if change[leaving, entering] >= 0:
                break
            subset[leaving], cross[leaving] = entering, points @ bent[entering]
        return subset


def positive_part(matrix: np.ndarray) -> np.ndarray:
    """The nearest symmetric matrix without negative eigenvalues."""
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
    return (vectors * values.clip(0)) @ vectors.T
