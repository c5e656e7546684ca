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
    """The loss of a model as a function of its parameters, with batches to measure it on.

    It works on a private copy of the model. Dropout is off, and BatchNorm uses each batch's
    statistics, since torch has no gradient through the running ones.

    A subclass may override `_adopt`, `_shares`, `_badness` and `_differentiate`.

    Args:
        model: The model, which is never changed.
        loss: Gives the loss of a model on a batch, as a scalar tensor.
        batches: Training batches. They start again when they run out.
        validation: Validation batches. By default, the training batches serve.
        trial: Gives `scores` a measure other than the loss. It takes the model, the parameters of
            each candidate by name, and each candidate's trial, and returns their scores.
        across_ranks: Gives the mean of an array over the processes that split each batch.
            It is an attribute too.
        direct_gradient: Takes autograd's place in `gradient`, with the same arguments.
        stacks: Whether there is the memory for several gradients in one pass.

    Attributes:
        model: The private copy.
        names: The names of the parameters that a vector of weights stands for.
        parameters: Those parameters, in the vector's order.
        layout: Reads and writes them as one vector.
        evaluations: The number of batches that a method has evaluated so far.
        trials: The number of trials that it has scored so far.
    """

    def __init__(
        self,
        model: nn.Module,
        loss: Loss,
        batches: Iterable[Any],
        validation: Iterable[Any] | None = None,
        trial: Trial | None = None,
        across_ranks: Callable[[np.ndarray], np.ndarray] = lambda array: array,
        direct_gradient: Callable[[Tensor, Any], Tensor] | None = None,
        stacks: bool = True,
    ) -> None:
        self.across_ranks = across_ranks
        self.model, named = self._adopt(model)
        self.names = list(named)
        self.parameters = list(named.values())
        self.layout = Layout(self.parameters)
        self.evaluations = 0
        self.trials = 0
        self._loss = loss
        self._trial = trial
        self._direct_gradient = direct_gradient
        self._stacks = stacks and not direct_gradient
        self._batches = _endless(batches)
        self._validation = batches if validation is None else validation
        self._recurrent = [part for part in self.model.modules() if isinstance(part, nn.RNNBase)]
        for part in self._recurrent:  # cuDNN differentiates recurrent layers in train mode only
            part.train().dropout = 0.0

    def _adopt(self, model: nn.Module) -> tuple[nn.Module, dict[str, Tensor]]:
        """The model to evaluate, and the tensors that a vector of weights stands for."""
        copy = use_batch_statistics(private_copy(model).eval().requires_grad_())
        return copy, dict(copy.named_parameters())

    def _shares(self, batches: Sequence[Any]) -> list[float]:
        """How much each batch counts in a mean, on average 1. A run's batches are all one size."""
        return [1.0] * len(batches)

    def batch(self) -> Any:
        """Draw the next training batch."""
        return next(self._batches)

    @cached_property
    def validation(self) -> list[Any]:
        """The validation batches, as a list."""
        batches = list(self._validation)
        if not batches:
            raise ValueError("the objective has no validation batches")
        return batches

    @torch.no_grad()
    def loss(self, weights: Tensor, batches: Sequence[Any]) -> float:
        """Measure the mean loss on some batches at a vector of parameters, with no gradient."""
        self.layout.write(weights)
        self.evaluations += len(batches)
        losses = [self._loss(self.model, batch) for batch in batches]  # before any waits for a GPU
        weighted = np.multiply([float(loss) for loss in losses], self._shares(batches))
        return float(np.mean(weighted))

    def validation_loss(self, weights: Tensor) -> float:
        """Measure the mean loss on all validation batches."""
        return self._badness(weights, self.validation)

    def _badness(self, weights: Tensor, batches: Sequence[Any]) -> float:
        """What candidates are judged by on validation batches, lower being better."""
        return self.loss(weights, batches)

    def gradient(self, weights: Tensor, batch: Any) -> Tensor:
        """Differentiate the loss on one batch, at a vector of parameters or a stack of them.

        The result has the shape of `weights`. A stack takes one pass where the model allows that.
        """
        if weights.ndim == 2:
            if len(weights) == 1 or not self._can_stack:
                return torch.stack([self.gradient(row, batch) for row in weights])
            return self._stacked_gradient(weights, batch)
        if self._direct_gradient:
            self.evaluations += 1
            return self._direct_gradient(weights.detach().to(self.layout.dtype), batch)
        self.layout.write(weights)
        _, gradient = self._differentiate(batch)
        return gradient

    @cached_property
    def _can_stack(self) -> bool:
        """vmap has no rule for recurrent layers, nor on CUDA for channels-last BatchNorm."""
        on_gpu = any(parameter.is_cuda for parameter in self.parameters)
        normalises = any(isinstance(part, nn.BatchNorm2d) for part in self.model.modules())
        return self._stacks and not (self._recurrent or (on_gpu and normalises))

    def loss_and_gradient(self, weights: Tensor, batches: Sequence[Any]) -> tuple[float, Tensor]:
        """Measure the mean loss and the mean gradient on several batches."""
        self.layout.write(weights)
        loss = 0.0
        gradient = torch.zeros_like(weights)
        for batch, factor in zip(batches, self._shares(batches), strict=True):
            batch_loss, batch_gradient = self._differentiate(batch)
            loss += factor * float(batch_loss)
            gradient.add_(batch_gradient.to(gradient), alpha=factor)
        return loss / len(batches), gradient / len(batches)

    @torch.enable_grad()
    def hessian(self, weights: Tensor, batch: Any) -> Callable[[Tensor], Tensor]:
        """Return a function that multiplies a vector by the exact Hessian on one batch."""
        self.layout.write(weights)
        with _plain_attention(), torch.backends.cudnn.flags(enabled=False):
            _, gradient = self._differentiate(batch, create_graph=True)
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
        """Score a stack of parameter vectors as a black box, higher being better.

        Each meets the validation episode or batch that `trials` numbers. By default, a score is
        minus the loss.
        """
        self.trials += len(trials)
        if self._trial is None:
            batches = [self.validation[trial % len(self.validation)] for trial in trials]
            pairs = zip(candidates, batches, strict=True)
            return np.array([-self._badness(weights, [batch]) for weights, batch in pairs])
        states = [dict(zip(self.names, self.layout.split(row), strict=True)) for row in candidates]
        return np.array(self._trial(self.model, states, trials))


class LossModule(nn.Module):
    """A model and its loss as one module, which is what `functional_call` takes."""

    def __init__(self, model: nn.Module, loss: Loss) -> None:
        super().__init__()
        self.model = model
        self.loss = loss

    def forward(self, batch: Any) -> Tensor:
        """The model's loss on a batch."""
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
