"""Copies of models and of their tensors."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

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


@contextmanager
def restored(tensors: Sequence[Tensor]) -> Iterator[None]:
    """Give tensors their present values back after the block. Those wait in the host's memory."""
    copies = [tensor.to("cpu", copy=True) for tensor in tensors]
    try:
        yield
    finally:
        for tensor, values in zip(tensors, copies, strict=True):
            tensor.copy_(values)
