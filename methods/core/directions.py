"""The few directions that hold nearly all of a pool's spread."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .pool import Pool, product
from .rounding import round_in_place

ENERGY = 0.995  # the share of the centred pool's sum of squares that is kept by default
SLOW_WAVES = 96
EIGENVECTOR_GRID = 2.0**-22


@dataclass(frozen=True)
class Directions:
    """A stand-in for a pool W, as W ~ coordinates @ basis.

    Attributes:
        coordinates: A row for each checkpoint. Column 0 is all ones, and the rest are orthonormal.
        basis: Row 0 is the pool's mean, and the rest are orthogonal.
        energy: The share of the centred pool's sum of squares that is kept.
    """

    coordinates: np.ndarray
    basis: Pool
    energy: float

    @property
    def rank(self) -> int:
        """The number of directions, without the mean."""
        return len(self.basis) - 1

    @property
    def dtype(self) -> torch.dtype:
        """The type of the pool's weights."""
        return self.basis.dtype

    def mix(self, coefficients: np.ndarray) -> Tensor:
        """`Pool.mix`, on the stand-in."""
        return self.basis.mix(coefficients @ self.coordinates)

    def project(self, gradients: Tensor) -> np.ndarray:
        """`Pool.project`, on the stand-in."""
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
        directions, energy_in_waves = _principal_directions(
            pool, waves * np.sqrt(2 / k), rank, energy
        )
        if energy_in_waves >= energy:
            return directions
    directions, _ = _principal_directions(pool, None, rank, energy)
    return directions


def _principal_directions(
    pool: Pool, waves: np.ndarray | None, rank: int | None, energy: float
) -> tuple[Directions, float]:
    """The principal components among the orthonormal rows of `waves`, and those rows' energy."""
    count = len(pool) if waves is None else len(waves)
    mean, gram, total, sketch = _moments(pool, waves)

    values, vectors = torch.linalg.eigh(gram.cpu())
    values, vectors = values.flip(-1).numpy(), vectors.flip(-1).numpy()  # the largest first
    kept = np.cumsum(values.clip(0)) / total if total else np.ones(count)
    rank = min(rank or int(np.searchsorted(kept, energy)) + 1, count)
    leading = vectors[:, :rank]
    if pool.dtype == torch.float64:
        leading = _same_on_any_cpu(leading)

    basis = pool.empty(rank + 1)
    basis.write(0, 0, mean[None])
    rotation = pool.as_tensor(leading.T.copy())
    for columns, block in (sketch or pool).blocks():
        centred = block if sketch else block - mean[columns]
        basis.write(1, columns.start, rotation @ centred)
    coordinates = leading if waves is None else waves.T @ leading
    directions = Directions(np.c_[np.ones(len(pool)), coordinates], basis, float(kept[rank - 1]))
    return directions, float(kept[-1])


def _same_on_any_cpu(eigenvectors: np.ndarray) -> np.ndarray:
    """Fix each column's sign, which a solver leaves open, and round its error away."""
    largest = np.abs(eigenvectors).argmax(axis=0)
    signs = np.sign(eigenvectors[largest, np.arange(len(largest))])
    return round_in_place(eigenvectors * signs, EIGENVECTOR_GRID)


def _moments(pool: Pool, waves: np.ndarray | None) -> tuple[Tensor, Tensor, float, Pool | None]:
    """What one pass over the pool gives.

    Returns:
        The pool's mean; the Gram matrix of the sketch, or without waves of the centred pool; the
        centred pool's sum of squares; and the sketch, which is `waves` times the centred pool.
    """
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
            centred = product(pool.as_tensor(waves), centred)
            sketch.write(0, columns.start, centred)
        gram += centred @ centred.T
    return mean, gram, float(squares), sketch


def check_rank(rank: int | str) -> None:
    """Raise ValueError unless a `rank` setting is "auto", "full" or a positive integer."""
    if rank not in ("auto", "full") and not (isinstance(rank, int) and rank > 0):
        raise ValueError(f"rank must be auto, full or a positive integer, but is {rank}")
