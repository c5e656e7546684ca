"""BatchNorm statistics, which belong to no average of weights until they are measured again."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from .copies import private_copy

Policy = Literal["recompute", "average", "last"]


def batchnorm_layers(model: nn.Module) -> list[_BatchNorm]:
    """A model's BatchNorm layers that keep running statistics."""
    layers = [layer for layer in model.modules() if isinstance(layer, _BatchNorm)]
    return [layer for layer in layers if layer.track_running_stats]


def use_batch_statistics(model: nn.Module) -> nn.Module:
    """Make a model use each batch's own statistics from now on, and return it."""
    for layer in batchnorm_layers(model):
        layer.track_running_stats = False
        layer.running_mean = layer.running_var = None
    return model


@contextmanager
def batch_statistics(layers: Sequence[_BatchNorm]) -> Iterator[None]:
    """For a while, these layers of a model in eval mode use each batch's own statistics."""

    def choose_mode(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        layer.training = _values_per_channel(inputs[0]) > 1

    with ExitStack() as undo:
        for layer in layers:
            layer.track_running_stats = False
            undo.callback(setattr, layer, "track_running_stats", True)
            undo.callback(layer.eval)
            undo.enter_context(layer.register_forward_pre_hook(choose_mode))
        yield


@torch.no_grad()
def recompute_batchnorm(
    model: nn.Module,
    batches: Iterable[Any],
    forward: Callable[[Any, Any], Any],
    layers: Sequence[_BatchNorm] | None = None,
) -> None:
    """Set the running statistics of `layers`, or of all, to their mean over the examples.

    Dropout is off. The pass runs on a copy, so an error leaves the model as it was.
    """
    layers = batchnorm_layers(model) if layers is None else layers
    if not layers:
        return
    scratch = private_copy(model).eval()
    twins = dict(zip(batchnorm_layers(model), batchnorm_layers(scratch), strict=True))
    tallies = {layer: _Tally(twins[layer]) for layer in layers}
    passes = 0
    for batch in batches:
        forward(scratch, batch)
        passes += 1
    if not passes:
        raise ValueError("BatchNorm statistics can't be recomputed: the batches are empty")
    for layer, tally in tallies.items():
        tally.store(layer)


class _Tally:
    """Makes a layer's running statistics a mean in which each batch counts by its size."""

    def __init__(self, layer: _BatchNorm) -> None:
        self.layer = layer
        self.count = 0  # values per channel so far
        self.singles: list[Tensor] = []  # batches of one value, which have a mean but no variance
        layer.register_forward_pre_hook(self._before_batch)

    def _before_batch(self, _: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        count = _values_per_channel(inputs[0])
        self.layer.training = count > 1
        if count == 1:
            self.singles.append(inputs[0].flatten().clone())
        elif count:
            if not self.count:
                self.layer.reset_running_stats()
            self.count += count
            self.layer.momentum = count / self.count

    def store(self, target: _BatchNorm) -> None:
        """Copy the statistics into another layer, if any were measured."""
        if not self.count:  # nothing was measured
            return
        mean = self.layer.get_buffer("running_mean")
        if self.singles:
            mean = (self.count * mean + sum(self.singles)) / (self.count + len(self.singles))
        target.get_buffer("running_mean").copy_(mean)
        target.get_buffer("running_var").copy_(self.layer.get_buffer("running_var"))


def _values_per_channel(batch: Tensor) -> int:
    return batch.numel() // batch.shape[1]
