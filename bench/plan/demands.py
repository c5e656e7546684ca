"""What a selector asks of its objective and its pool, counted by running it on a toy."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from scipy.signal import lfilter
from torch import Tensor, nn

from ...methods.core.kinds import Selector
from ...methods.core.objective import Objective
from ...methods.core.pool import MemoryPool, Pool

TOY_WEIGHTS = 256
LARGEST_TOY_POOL = 2000
COUNTED_ITERATIONS = (2, 4)  # a selector with max_iteration is extrapolated from these


@dataclass
class Demand:
    """The work of one selection.

    Attributes:
        gradients: Batches that are differentiated.
        losses: Batches whose loss alone is measured.
        trials: Episodes or batches that are scored.
        rows: Checkpoints' worth of weights that are read from a pool.
    """

    gradients: float = 0
    losses: float = 0
    trials: float = 0
    rows: float = 0


@cache
def demand_of(selector: Selector, k: int, validation_batches: int) -> Demand:
    """What a selection from k checkpoints takes."""
    iterations = getattr(selector, "max_iteration", None)
    if iterations is None:
        return _counted(selector, k, validation_batches)
    few, more = COUNTED_ITERATIONS
    first = _counted(dataclasses.replace(selector, max_iteration=few), k, validation_batches)
    second = _counted(dataclasses.replace(selector, max_iteration=more), k, validation_batches)
    start = np.array(dataclasses.astuple(first))
    slope = (np.array(dataclasses.astuple(second)) - start) / (more - few)
    return Demand(*(start + slope * (iterations - few)).tolist())


def _counted(selector: Selector, k: int, validation_batches: int) -> Demand:
    demand = Demand()
    rng = np.random.default_rng(0)
    toy_k = min(k, max(LARGEST_TOY_POOL, getattr(selector, "K", 0)))
    # A random walk with momentum has about as many leading directions as a training run.
    steps = np.asarray(lfilter([1], [1, -0.9], rng.standard_normal((toy_k, TOY_WEIGHTS)), axis=0))
    pool = _CountedPool(torch.tensor(1e-3 * steps.cumsum(axis=0), dtype=torch.float32), demand)

    def loss(model: nn.Module, batch: Tensor) -> Tensor:
        if torch.is_grad_enabled():
            demand.gradients += 1
        else:
            demand.losses += 1
        return model(batch).square().mean()

    def trial(model: Any, candidates: Any, trials: Sequence[int]) -> Sequence[float]:
        demand.trials += len(trials)
        return rng.random(len(trials)).tolist()

    batch = torch.full((1, TOY_WEIGHTS), 1 / math.sqrt(TOY_WEIGHTS))
    model = nn.Linear(TOY_WEIGHTS, 1, bias=False)
    objective = Objective(model, loss, [batch], [batch] * validation_batches, trial, stacks=False)
    selection = selector.select_at(np.arange(1.0, toy_k + 1), pool, objective, rng)
    demand.rows += len(selection.indices)
    return demand


class _CountedPool(MemoryPool):
    def __init__(self, matrix: Tensor, demand: Demand) -> None:
        super().__init__(matrix)
        self.demand = demand

    def read(self, rows: slice, columns: slice) -> Tensor:
        block = super().read(rows, columns)
        self.demand.rows += block.numel() / self.size
        return block

    def mix(self, coefficients: np.ndarray) -> Tensor:
        self.demand.rows += self.k
        return super().mix(coefficients)

    def project(self, gradients: Tensor) -> np.ndarray:
        self.demand.rows += self.k
        return super().project(gradients)

    def empty(self, k: int) -> Pool:
        return _CountedPool(self.matrix.new_empty((k, self.size)), self.demand)
