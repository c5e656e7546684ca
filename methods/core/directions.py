"""The few directions that hold nearly all of a pool's spread."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .pool import Pool

ENERGY = 0.995
SLOW_WAVES = 96


@dataclass(frozen=True)
class Directions:
    """W ~ coordinates @ basis. Row 0 of the basis is the pool's mean, and the rest are orthogonal.

    The columns of `coordinates` are all ones for the mean, and then orthonormal.
    """

    coordinates: np.ndarray
    basis: Pool
    energy: float  # the share of the centred pool's sum of squares that is kept

    @property
    def rank(self) -> int:
        return len(self.basis) - 1

    def mix(self, coefficients: np.ndarray) -> Tensor:
        return self.basis.mix(coefficients @ self.coordinates)

    def project(self, gradients: Tensor) -> np.ndarray:
        return self.basis.project(gradients) @ self.coordinates.T


def leading_directions(pool: Pool, rank: int | None = None, energy: float = ENERGY) -> Directions:
    """`rank` directions, or as many as keep `energy` of the centred pool.

    A training run is nearly a random walk, whose principal components are slow cosines in time.
    Looking among those first spares the k x k Gram matrix. The energy is measured either way.
    """
    k = len(pool)
    wave_count = max(SLOW_WAVES, 2 * (rank or 0))
    if 2 * wave_count < k:
        waves = np.cos(np.pi / k * np.outer(np.arange(1, wave_count + 1), np.arange(k) + 0.5))
        directions, seen = _principal_directions(pool, waves * np.sqrt(2 / k), rank, energy)
        if seen >= energy:
            return directions
    return _principal_directions(pool, None, rank, energy)[0]


def _principal_directions(
    pool: Pool, waves: np.ndarray | None, rank: int | None, energy: float
) -> tuple[Directions, float]:
    """The principal components among the orthonormal rows of `waves`, and those rows' energy."""
    count = len(pool) if waves is None else len(waves)
    sketch = None if waves is None else pool.empty(count)
    mean = torch.empty(pool.size, dtype=pool.dtype, device=pool.device)
    gram = mean.new_zeros((count, count), dtype=torch.float64)
    squares = gram.new_zeros(())  # both stay on the device, so that no block waits for it
    for columns, block in pool.blocks():
        mean[columns] = block.mean(dim=0)
        centred = block - mean[columns]
        squares += centred.view(-1) @ centred.view(-1)
        if waves is not None and sketch is not None:
            centred = pool.as_tensor(waves) @ centred
            sketch.write(0, columns.start, centred)
        gram += centred @ centred.T

    values, vectors = (array.flip(-1).numpy() for array in torch.linalg.eigh(gram.cpu()))
    total = float(squares)
    kept = np.cumsum(values.clip(0)) / total if total else np.ones(count)
    rank = min(rank or int(np.searchsorted(kept, energy)) + 1, count)
    leading = vectors[:, :rank]

    basis = pool.empty(rank + 1)
    basis.write(0, 0, mean[None])
    rotation = pool.as_tensor(leading.T.copy())
    for columns, block in (sketch or pool).blocks():
        basis.write(1, columns.start, rotation @ (block if sketch else block - mean[columns]))
    coordinates = leading if waves is None else waves.T @ leading
    directions = Directions(np.c_[np.ones(len(pool)), coordinates], basis, float(kept[rank - 1]))
    return directions, float(kept[-1])
