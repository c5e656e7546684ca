"""Copies of models."""

import copy

from torch import Tensor, nn


def private_copy(model: nn.Module) -> nn.Module:
    """`deepcopy`, which alone fails on the computed `weight` of weight_norm, pruning and others."""
    attributes = [value for module in model.modules() for value in vars(module).values()]
    listed = [item for value in attributes if isinstance(value, list) for item in value]
    computed = [t for t in [*attributes, *listed] if isinstance(t, Tensor) and not t.is_leaf]
    return copy.deepcopy(model, {id(tensor): tensor.detach().clone() for tensor in computed})
