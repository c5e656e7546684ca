"""BatchNorm statistics, which belong to no average of weights until they are measured again."""

import copy
from collections.abc import Callable, Iterable
from typing import Any, Literal

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

Policy = Literal["recompute", "average", "last"]


def batchnorm_layers(model: nn.Module) -> list[_BatchNorm]:
    layers = [layer for layer in model.modules() if isinstance(layer, _BatchNorm)]
    return [layer for layer in layers if layer.track_running_stats]


def use_batch_statistics(model: nn.Module) -> nn.Module:
    for layer in batchnorm_layers(model):
        layer.track_running_stats = False
        layer.running_mean = layer.running_var = None
    return model


@torch.no_grad()
def recompute_batchnorm(
    model: nn.Module, batches: Iterable[Any], forward: Callable[[Any, Any], Any]
) -> None:
    """Set the running statistics to their mean over `batches`, with dropout off.

    The pass runs on a copy, so an error leaves the model as it was.
    """
    if not batchnorm_layers(model):
        return
    scratch = copy.deepcopy(model).eval()
    for layer in batchnorm_layers(scratch):
        layer.reset_running_stats()
        layer.train().momentum = None
    passes = 0
    for batch in batches:
        forward(scratch, batch)
        passes += 1
    if not passes:
        raise ValueError("BatchNorm statistics can't be recomputed: the batches are empty")
    for layer, measured in zip(batchnorm_layers(model), batchnorm_layers(scratch), strict=True):
        for name in ("running_mean", "running_var"):
            layer.get_buffer(name).copy_(measured.get_buffer(name))
