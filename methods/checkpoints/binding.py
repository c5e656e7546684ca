"""Puts checkpoints into a user's model, whose names may lack the checkpoints' prefix."""

import copy
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from ..core.batchnorm import batchnorm_layers
from ..core.layout import Layout
from .formats import State, bare_name
from .series import Series


class Binding:
    """Works on a copy of the model, so the user's own never changes."""

    def __init__(self, model: nn.Module, series: Series) -> None:
        self.model = copy.deepcopy(model).eval()
        own = {bare_name(key): v for key, v in self.model.state_dict(keep_vars=True).items()}
        prefix = _prefix(own, series)
        self.tensors = {prefix + key: v for key, v in own.items() if prefix + key in series.shapes}
        for key, tensor in self.tensors.items():
            if tuple(tensor.shape) != series.shapes[key]:
                shapes = f"{series.shapes[key]}, but {tuple(tensor.shape)} in the model"
                raise ValueError(f"{series.name(-1)}: the shape of {key} is {shapes}")
        # A tied tensor needs to be stored under one of its names only.
        key_of = {id(tensor): key for key, tensor in self.tensors.items()}
        for name, parameter in self.model.named_parameters():
            if id(parameter) not in key_of:
                raise ValueError(f"{series.name(-1)} lacks the model's {name}")
        self.parameter_keys = [key_of[id(parameter)] for parameter in self.model.parameters()]
        self.layout = Layout(list(self.model.parameters()))

    @torch.no_grad()
    def load(self, state: Mapping[str, Tensor]) -> nn.Module:
        for key, value in state.items():
            if bare_name(key) in self.tensors:
                self.tensors[bare_name(key)].copy_(value)
        return self.model

    def store_parameters(self, weights: Tensor, state: State) -> None:
        parts = zip(self.model.parameters(), self.layout.split(weights), strict=True)
        self._store({id(parameter): part for parameter, part in parts}, state)

    def store_statistics(self, state: State) -> None:
        """Copy the model's BatchNorm statistics into `state`."""
        buffers = [buffer for layer in batchnorm_layers(self.model) for buffer in layer.buffers()]
        self._store({id(buffer): buffer for buffer in buffers if buffer.is_floating_point()}, state)

    def _store(self, values: dict[int, Tensor], state: State) -> None:
        for key, tensor in state.items():
            if (place := id(self.tensors.get(bare_name(key)))) in values:
                tensor.copy_(values[place])


def _prefix(own: Mapping[str, Tensor], series: Series) -> str:
    """Lightning saves a network as `model.*`, for instance."""
    candidates = {
        key.removesuffix(name)
        for name in list(own)[:8]
        for key in series.shapes
        if key.endswith(f".{name}")
    }
    matched = {p: sum(p + name in series.shapes for name in own) for p in ["", *sorted(candidates)]}
    best = [prefix for prefix, count in matched.items() if count == max(matched.values())]
    if best[0] and len(best) > 1:
        raise ValueError(f"{series.name(-1)} holds the model both as {best[0]}* and as {best[1]}*")
    return best[0]
