"""Measures checkpoints with the user's own objective."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from ..core.batchnorm import recompute_batchnorm
from ..core.objective import Loss, Objective
from .batches import examples_in, on_device
from .binding import Binding
from .fitting import Space, SpaceObjective
from .meter import Meter
from .parts import State
from .series import Series

Score = Callable[[Any, Any], Any]


class Judge:
    """The user's model, batches and loss. A score, if there is one, judges in the loss's place."""

    def __init__(
        self,
        binding: Binding,
        loss: Loss | None,
        batches: Iterable[Any],
        validation: Iterable[Any] | None,
        max_batches: int,
        *,
        held_out: Iterable[Any] | None = None,
        score: Score | None = None,
        higher_is_better: bool | None = None,
        batch_weight: Callable[[Any], float] | None = None,
        device: torch.device | None = None,
    ) -> None:
        if score is not None and higher_is_better is None:
            raise ValueError("a score needs higher_is_better, as True or False")
        if max_batches < 1:
            raise ValueError(f"max_batches must be at least 1, but is {max_batches}")
        self.binding, self.loss, self.score = binding, loss, score
        self.size, self.device, self.meter = batch_weight or examples_in, device, Meter()
        self.sign = -1 if score and higher_is_better else 1  # times a value, lower is better
        name = getattr(score, "__name__", "") if score else "loss"
        self.measure = name if name.isidentifier() else "score"

        def first(some: Iterable[Any]) -> list[Any]:
            if not (listed := list(itertools.islice(some, max_batches))):
                raise ValueError("the objective's batches are empty")
            return listed

        self.first_batches = first(batches)
        self.validation = self.first_batches
        if validation is not None and validation is not batches:
            self.validation = first(validation)
        self.held_out = self.validation if held_out is None else first(held_out)
        self.batches = batches
        if isinstance(batches, Iterator):  # it can be gone through only once
            self.batches = itertools.cycle(itertools.chain(self.first_batches, batches))

    def hold_out_half(self) -> None:
        """Unless batches are held out already, every other validation batch from now on is."""
        if self.held_out is self.validation:
            self.validation, self.held_out = self.validation[1::2], self.validation[::2]
            if self.held_out[0] is self.first_batches[0]:  # they are the only batches
                self.batches = self.first_batches = self.validation
        if not self.validation or len(self.held_out) < 2:
            raise ValueError("comparing needs at least 3 batches: one to choose on, two to report")

    def objective(self, series: Series) -> Objective:
        return SpaceObjective(self, Space(self.binding, series))

    def call(self, function: Score, model: nn.Module, batch: Any) -> Any:
        with self.meter.spending(1):
            value = function(model, on_device(batch, self.device))
            if self.device and self.device.type != "cpu":
                torch.accelerator.synchronize(self.device)
            return value

    @torch.no_grad()
    def values(self, batches: Sequence[Any]) -> np.ndarray:
        """The score, or else the loss, of what the model holds on each batch."""
        criterion, model = self.score or self.loss, self.binding.model
        assert criterion is not None
        return np.array([float(self.call(criterion, model, batch)) for batch in batches])

    def shares(self, batches: Sequence[Any]) -> list[float]:
        """How much each batch counts, on average 1."""
        sizes = np.array([float(self.size(batch)) for batch in batches])
        return (sizes / sizes.mean()).tolist()

    def mean(self, values: np.ndarray, batches: Sequence[Any]) -> float:
        return float(np.mean(values * self.shares(batches)))

    def recompute(self, names: Iterable[str]) -> None:
        """Those of the model's BatchNorm layers that have a statistic among `names`."""
        forward, layers = self.loss or self.score, self.binding.batchnorm_layers(set(names))
        assert forward is not None
        recompute_batchnorm(
            self.binding.model, self.first_batches, lambda m, b: self.call(forward, m, b), layers
        )

    def recompute_statistics(self, state: State) -> None:
        self.binding.load(state)
        self.recompute(self.binding.keys)
        self.binding.store_statistics(state)

    def held_out_loss(self, state: State) -> float:
        self.binding.load(state)
        return self.mean(self.values(self.held_out), self.held_out)
