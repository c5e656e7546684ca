"""Trainable weight averaging (Li et al.): fit free coefficients instead of choosing a subset."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from .core.kinds import Selection, Selector, require_positive
from .core.objective import Objective
from .core.pool import Pool, as_array
from .core.rounding import round_in_place

RANK_TOLERANCE = 1e-13  # of the largest eigenvalue; float32 rounding lies below it
STEP_TOLERANCE = 1e-10  # the same among the steps of a float64 pool
COORDINATE_GRID = 2.0**-24  # for a float64 pool
DROPS = (0.5, 0.8)  # the shares of the steps after which TWA's rate falls to a tenth


@dataclass(frozen=True)
class TWA(Selector):
    """The ICLR 2023 version: SGD from the last checkpoint, within the span of the pool.

    Attributes:
        max_iteration: The number of steps, each on one training batch.
        lr: The first learning rate. It falls to a tenth after half of the steps, and to a hundredth
            after 80%.
    """

    label = "TWA"
    max_iteration: int = 1000
    lr: float = 2.0
    momentum: float = 0.9
    weight_decay: float = 5e-5

    def __post_init__(self) -> None:
        require_positive(self, "max_iteration", "lr")

    def select(self, pool: Pool, objective: Objective, rng: np.random.Generator) -> Selection:
        is_exact = pool.dtype == torch.float64
        basis, to_coefficients = symmetric_basis(pool) if is_exact else orthonormal_basis(pool)
        last = pool.row(-1)
        start = basis.project(last)
        moved = np.zeros(len(basis))
        velocity = np.zeros(len(basis))
        for i in range(self.max_iteration):
            gradient = basis.project(objective.gradient(last + basis.mix(moved), objective.batch()))
            velocity = self.momentum * velocity + gradient + self.weight_decay * (start + moved)
            drops = sum(i >= share * self.max_iteration for share in DROPS)
            moved -= self.lr * 0.1**drops * velocity
            if is_exact:
                round_in_place(moved, COORDINATE_GRID)
        coefficients = moved @ to_coefficients
        coefficients[-1] += 1
        return Selection(coefficients, weights=last + basis.mix(moved))


def orthonormal_basis(pool: Pool) -> tuple[Pool, np.ndarray]:
    """Orthonormal rows Q = A @ W, and A. Checkpoints are nearly collinear, hence float64."""
    gram = np.zeros((len(pool), len(pool)))
    for _, block in pool.blocks():
        gram += as_array(block.double() @ block.double().T)
    values, vectors = torch.linalg.eigh(torch.tensor(gram, device=pool.device))
    kept = values > RANK_TOLERANCE * values[-1]
    whitening = (vectors[:, kept] / values[kept].sqrt()).T
    basis = pool.empty(len(whitening))
    for columns, block in pool.blocks():
        basis.write(0, columns.start, whitening @ block.double())
    return basis, as_array(whitening)


def symmetric_basis(pool: Pool) -> tuple[Pool, np.ndarray]:
    """Rows Q = A @ W for which Q.T @ Q projects on the pool's span, and A. Any CPU gives the same.

    It starts from the first checkpoint and the steps between the others, which are far from
    collinear. Löwdin's symmetric whitening of those is free of the eigenvectors' signs.
    """
    k = len(pool)
    gram = np.zeros((k, k))
    for _, block in pool.blocks():
        steps = _first_and_steps(block)
        gram += as_array(steps @ steps.T)
    lengths = np.sqrt(gram.diagonal())
    lengths[lengths == 0] = 1  # a checkpoint that repeats the one before
    values, vectors = np.linalg.eigh(gram / np.outer(lengths, lengths))
    kept = values > STEP_TOLERANCE * values[-1]
    whitening = (vectors[:, kept] / np.sqrt(values[kept])) @ vectors[:, kept].T / lengths
    basis = pool.empty(k)
    for columns, block in pool.blocks():
        basis.write(0, columns.start, pool.as_tensor(whitening) @ _first_and_steps(block))
    return basis, -np.diff(whitening, axis=1, append=0)


def _first_and_steps(block: torch.Tensor) -> torch.Tensor:
    return torch.cat([block[:1], block.diff(dim=0)])


@dataclass(frozen=True)
class LayerwiseTWA(Selector):
    """The journal version: a coefficient per checkpoint and tensor, fitted on validation data.

    Attributes:
        max_iteration: The number of steps, each on one validation batch.
        lr: Adam's peak rate, with a warm-up over 20% of the steps and then a cosine.
    """

    label = "TWA (per layer)"
    max_iteration: int = 1000
    lr: float = 1e-3

    def __post_init__(self) -> None:
        require_positive(self, "max_iteration", "lr")

    def select(self, pool: Pool, objective: Objective, rng: np.random.Generator) -> Selection:
        uniform = Selection.mean_of(range(len(pool)), len(pool)).coefficients
        mean = pool.exact_mix(uniform)
        sizes = objective.layout.sizes

        squares = mean.new_zeros((len(sizes), len(pool)))
        for layer, _, offset in offsets(pool, mean, sizes):
            squares[layer] += offset.square().sum(dim=1)
        unit = torch.where(squares > 0, squares.rsqrt(), 0)  # scales each offset to length 1
        x = torch.zeros_like(unit)  # the coefficients, by layer and checkpoint

        def weights() -> torch.Tensor:
            mixed = mean.clone()
            for layer, columns, offset in offsets(pool, mean, sizes):
                mixed[columns] += (x[layer] * unit[layer]) @ offset
            return mixed

        adam = torch.optim.Adam([x])
        for i in range(self.max_iteration):
            batch = objective.validation[i % len(objective.validation)]
            gradient = objective.gradient(weights(), batch).to(mean)
            x.grad = torch.zeros_like(x)
            for layer, columns, offset in offsets(pool, mean, sizes):
                x.grad[layer] += unit[layer] * (offset @ gradient[columns])
            adam.param_groups[0]["lr"] = self.lr * warm_cosine((i + 0.5) / self.max_iteration)
            adam.step()
        return Selection(uniform, weights=weights())


def offsets(
    pool: Pool, mean: torch.Tensor, sizes: list[int]
) -> Iterator[tuple[int, slice, torch.Tensor]]:
    """Each strip of w_i - mean, cut at the borders of the tensors, with its tensor and columns."""
    ends = np.cumsum(sizes).tolist()
    for columns, block in pool.blocks():
        for layer, (size, end) in enumerate(zip(sizes, ends, strict=True)):
            start = max(end - size, columns.start)
            stop = min(end, columns.stop)
            if start < stop:
                strip = block[:, start - columns.start : stop - columns.start]
                yield layer, slice(start, stop), strip - mean[start:stop]


def warm_cosine(progress: float) -> float:
    """The factor on the rate: it rises over the first fifth, and then falls along a cosine."""
    warm_up = progress / 0.2
    cosine = (1 + math.cos(math.pi * max(progress - 0.2, 0) / 0.8)) / 2
    return min(warm_up, cosine)
