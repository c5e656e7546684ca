"""Measures checkpoints with the user's own objective."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch

from ..core.batchnorm import recompute_batchnorm
from ..core.objective import Loss, Objective
from .binding import Binding
from .formats import State
from .series import Series


class Judge:
    """The user's model, batches and loss."""

    def __init__(
        self,
        binding: Binding,
        loss: Loss,
        batches: Iterable[Any],
        validation: Iterable[Any] | None,
        max_batches: int,
    ) -> None:
        self.binding, self.loss = binding, loss
        self.first_batches = list(itertools.islice(batches, max_batches))
        self.validation = self.first_batches
        if validation is not None:
            self.validation = list(itertools.islice(validation, max_batches))
        if not self.first_batches or not self.validation:
            raise ValueError("the objective's batches are empty")
        self.batches = batches
        if isinstance(batches, Iterator):  # it can be gone through only once
            self.batches = itertools.cycle(itertools.chain(self.first_batches, batches))

    def objective(self, series: Series) -> Objective:
        model = self.binding.load(series.tensors(-1))
        return Objective(model, self.loss, self.batches, self.validation)

    def recompute_statistics(self, state: State) -> None:
        recompute_batchnorm(self.binding.load(state), self.first_batches, self.loss)
        self.binding.store_statistics(state)

    @torch.no_grad()
    def held_out_loss(self, state: State) -> float:
        model = self.binding.load(state)
        return float(np.mean([float(self.loss(model, batch)) for batch in self.validation]))
