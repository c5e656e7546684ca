"""Copies of models."""

import copy

from torch import Tensor, nn


def private_copy(model: nn.Module) -> nn.Module:
    """A deep copy, also of a model with a computed `weight`, as from weight_norm or pruning."""
    stand_ins = {}  # deepcopy takes what it finds here for copied already
    for module in model.modules():
        for attribute in vars(module).values():
            values = attribute if isinstance(attribute, list) else [attribute]
            for value in values:
                if isinstance(value, Tensor) and not value.is_leaf:
                    stand_ins[id(value)] = value.detach().clone()
    return copy.deepcopy(model, stand_ins)
