"""The loss as a function of a vector of parameters."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap
from torch.nn.attention import SDPBackend, sdpa_kernel

from .batchnorm import use_batch_statistics
from .copies import private_copy
from .layout import Layout

Loss = Callable[[Any, Any], Tensor]
Trial = Callable[[Any, Sequence[dict[str, Tensor]], Sequence[int]], Sequence[float]]


class Objective:
    """Training batches, validation batches and a loss, around a private copy of the model.

    Dropout is off, and BatchNorm uses each batch's statistics, since torch has no gradient
    through the running ones. `evaluations` and `trials` count what a method has spent.
    """

    def __init__(
        self,
        model: nn.Module,
        loss: Loss,
        batches: Iterable[Any],
        validation: Iterable[Any] | None = None,
        trial: Trial | None = None,
        across_ranks: Callable[[np.ndarray], np.ndarray] = lambda array: array,
    ) -> None:
        self.across_ranks = across_ranks  # the mean over the processes that share each batch
        self.model, named = self._adopt(model)
        self.names, self.parameters = list(named), list(named.values())
        self.layout = Layout(self.parameters)
        self.evaluations = self.trials = 0
        self._loss, self._trial = loss, trial
        self._batches = _endless(batches)
        self._validation = batches if validation is None else validation
        self._recurrent = [part for part in self.model.modules() if isinstance(part, nn.RNNBase)]
        for part in self._recurrent:  # cuDNN differentiates recurrent layers in train mode only
            part.train().dropout = 0.0

    def _adopt(self, model: nn.Module) -> tuple[nn.Module, dict[str, Tensor]]:
        """The model to evaluate, and the tensors that a vector of weights stands for."""
        own = use_batch_statistics(private_copy(model).eval().requires_grad_())
        return own, dict(own.named_parameters())

    def _shares(self, batches: Sequence[Any]) -> list[float]:
        """How much each batch counts in a mean, on average 1. A run's batches are all one size."""
        return [1.0] * len(batches)

    def batch(self) -> Any:
        """The next training batch."""
        return next(self._batches)

    @cached_property
    def validation(self) -> list[Any]:
        if not (batches := list(self._validation)):
            raise ValueError("the objective has no validation batches")
        return batches

    @torch.no_grad()
    def loss(self, weights: Tensor, batches: Sequence[Any]) -> float:
        self.layout.write(weights)
        self.evaluations += len(batches)
        losses = [self._loss(self.model, batch) for batch in batches]  # before any waits for a GPU
        return float(np.mean(np.multiply(list(map(float, losses)), self._shares(batches))))

    def validation_loss(self, weights: Tensor) -> float:
        return self.loss(weights, self.validation)

    def gradient(self, weights: Tensor, batch: Any) -> Tensor:
        """The gradient at a vector of weights, or at each row of a stack, in one batched pass."""
        if weights.ndim == 2:
            if len(weights) == 1 or not self._can_stack:
                return torch.stack([self.gradient(row, batch) for row in weights])
            return self._stacked_gradient(weights, batch)
        self.layout.write(weights)
        return self._differentiate(batch)[1]

    @cached_property
    def _can_stack(self) -> bool:
        """vmap has no rule for recurrent layers, nor on CUDA for channels-last BatchNorm."""
        on_gpu = any(parameter.is_cuda for parameter in self.parameters)
        normalises = any(isinstance(part, nn.BatchNorm2d) for part in self.model.modules())
        return not (self._recurrent or (on_gpu and normalises))

    def loss_and_gradient(self, weights: Tensor, batches: Sequence[Any]) -> tuple[float, Tensor]:
        """Their means over `batches`."""
        self.layout.write(weights)
        loss, gradient = 0.0, torch.zeros_like(weights)
        for batch, share in zip(batches, self._shares(batches), strict=True):
            own_loss, own_gradient = self._differentiate(batch)
            loss += share * float(own_loss)
            gradient.add_(own_gradient.to(gradient), alpha=share)
        return loss / len(batches), gradient / len(batches)

    @torch.enable_grad()
    def hessian(self, weights: Tensor, batch: Any) -> Callable[[Tensor], Tensor]:
        """The exact Hessian, as a function that multiplies a vector by it."""
        self.layout.write(weights)
        with _plain_attention(), torch.backends.cudnn.flags(enabled=False):
            gradient = self._differentiate(batch, create_graph=True)[1]
        return lambda vector: self._flat_gradient(gradient, vector.to(gradient), retain_graph=True)

    @torch.enable_grad()
    def _differentiate(self, batch: Any, **options: bool) -> tuple[Tensor, Tensor]:
        self.evaluations += 1
        loss = self._loss(self.model, batch)
        return loss.detach(), self._flat_gradient(loss, None, **options)

    def _flat_gradient(self, output: Tensor, vector: Tensor | None, **options: bool) -> Tensor:
        parts = torch.autograd.grad(
            output, self.parameters, vector, materialize_grads=True, **options
        )
        return torch.cat([part.reshape(-1) for part in parts])

    @torch.enable_grad()
    def _stacked_gradient(self, weights: Tensor, batch: Any) -> Tensor:
        self.evaluations += len(weights)
        parts = zip(self.layout.split(weights), self.parameters, strict=True)
        stacks = [part.to(like.device, like.dtype).requires_grad_() for part, like in parts]
        named = {f"model.{name}": stack for name, stack in zip(self.names, stacks, strict=True)}
        module = LossModule(self.model, self._loss)
        with _plain_attention(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "There is a performance drop")  # it loops on one op
            losses = vmap(lambda parameters: functional_call(module, parameters, (batch,)))(named)
        gradients = torch.autograd.grad(losses.sum(), stacks, materialize_grads=True)
        return torch.cat([gradient.reshape(len(weights), -1) for gradient in gradients], dim=1)

    @torch.no_grad()
    def scores(self, candidates: Tensor, trials: Sequence[int]) -> np.ndarray:
        """A black-box score of each row, higher being better, on the trial of the same position.

        A trial is one validation episode or batch. By default its score is minus the loss.
        """
        self.trials += len(trials)
        if self._trial is None:
            batches = [self.validation[trial % len(self.validation)] for trial in trials]
            pairs = zip(candidates, batches, strict=True)
            return np.array([-self.loss(weights, [batch]) for weights, batch in pairs])
        states = [dict(zip(self.names, self.layout.split(row), strict=True)) for row in candidates]
        return np.array(self._trial(self.model, states, trials))


class LossModule(nn.Module):
    """A model and its loss as one module, which is what `functional_call` takes."""

    def __init__(self, model: nn.Module, loss: Loss) -> None:
        super().__init__()
        self.model, self.loss = model, loss

    def forward(self, batch: Any) -> Tensor:
        return self.loss(self.model, batch)


@contextmanager
def _plain_attention() -> Iterator[None]:
    """The fused attention kernels can't be batched by vmap, or differentiated twice."""
    fast = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fast)


def _endless(batches: Iterable[Any]) -> Iterator[Any]:
    while True:
        empty = True
        for batch in batches:
            empty = False
            yield batch
        if empty:
            raise ValueError("the objective's batches are empty, or a generator that has run out")
