"""Puts checkpoints into a user's model, whose names may differ from theirs."""

import re
from collections.abc import Collection, Mapping

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ..core.batchnorm import batchnorm_layers
from ..core.copies import private_copy
from ..core.layout import Layout
from .parts import State, bare_name
from .renaming import Renaming, may_be_renamed
from .series import Series


class Binding:
    """Works on a copy of the model, so the user's own never changes."""

    def __init__(
        self, model: nn.Module, series: Series, device: torch.device | None = None
    ) -> None:
        self.model = private_copy(model).eval()
        if device is not None:
            self.model.to(device)
        state = self.model.state_dict(keep_vars=True)
        self.own = {key: value for key, value in state.items() if isinstance(value, Tensor)}
        self.renaming: Renaming | None = None
        self.keys = self._match(series)  # the model's key for each of the checkpoints' names
        self.pieces = self.renaming.pieces if self.renaming else {}
        self.tensors = {name: self.own[key] for name, key in self.keys.items()}
        expected = {name: tuple(tensor.shape) for name, tensor in self.tensors.items()}
        for name, shape in (expected | self.pieces).items():
            if shape != series.shapes[name]:
                shapes = f"{series.shapes[name]}, but {shape} in the model"
                raise ValueError(f"{series.name(-1)}: the shape of {name} is {shapes}")
        # A tied tensor needs to be stored under one of its names only.
        self._name_of = {id(tensor): name for name, tensor in self.tensors.items()}
        stored = [one for one in self.model.parameters() if id(one) in self._name_of]
        self.parameter_keys = [self._name_of[id(parameter)] for parameter in stored]
        self.layout = Layout(stored)

    def _match(self, series: Series) -> dict[str, str]:
        """By the plain names, else without inner wrappers, else by transformers' older names."""
        names, source = series.shapes, series.name(-1)
        exact = _paired({bare_name(key): key for key in self.own}, {n: n for n in names}, source)
        loose = _paired(self._loosened(self.own), self._loosened(names), source)
        keys = loose if len(loose) > len(exact) else exact
        if series.checkpoint(-1).adapter_config:
            if odd := names.keys() - keys.keys():
                raise ValueError(
                    f"{source} is an adapter, and the model has no {min(odd)}; give a peft model"
                )
            return keys
        if self._lacking(keys.values()) and may_be_renamed(self.model):
            renaming = Renaming(self.model, self.own)
            renamed = _paired(renaming.renamed, {name: name for name in names}, source) | exact
            complete = not self._lacking([*renamed.values(), *renaming.rearranged])
            if complete and renaming.pieces.keys() <= names.keys():
                self.renaming = renaming
                return renamed
        if lacking := self._lacking(keys.values()):
            raise ValueError(f"{source} lacks the model's {lacking[0]}")
        return keys

    def _loosened(self, keys: Collection[str]) -> dict[str, str]:
        adapter = getattr(self.model, "active_adapter", None)
        wrappers = ["module", *(["modules_to_save", adapter] if isinstance(adapter, str) else [])]
        pattern = re.compile(rf"\.({'|'.join(map(re.escape, wrappers))})(?=\.|$)")
        return {pattern.sub("", bare_name(key)): key for key in keys}

    def _lacking(self, keys: Collection[str]) -> list[str]:
        found = {id(self.own[key]) for key in keys}
        return [
            key for key, parameter in self.model.named_parameters() if id(parameter) not in found
        ]

    def for_model(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Tensors with the checkpoints' names, by the model's keys."""
        direct = {self.keys[name]: value for name, value in tensors.items() if name in self.keys}
        return direct | (self.renaming.assembled(tensors) if self.renaming else {})

    @torch.no_grad()
    def load(self, state: Mapping[str, Tensor]) -> nn.Module:
        for key, value in self.for_model({bare_name(k): v for k, v in state.items()}).items():
            if self.own[key].shape == value.shape:
                self.own[key].copy_(value)
            else:  # an adapter of another rank
                self.own[key].data = value.to(self.own[key], copy=True)
        return self.model

    def loadable(self, state: State) -> State:
        """With the names that the model has and the file lacks, such as a tied head's."""
        tensors = self.for_model({bare_name(key): value for key, value in state.items()})
        by_place = {id(self.own[key]): tensor for key, tensor in tensors.items()}
        known = {key: by_place[id(own)] for key, own in self.own.items() if id(own) in by_place}
        if self.renaming:
            return known
        if all(name == bare_name(key) for name, key in self.keys.items()):
            state.update({key: tensor for key, tensor in known.items() if key not in tensors})
        return state

    def batchnorm_layers(self, names: Collection[str]) -> list[_BatchNorm]:
        """Those that have a statistic among `names`."""
        return [
            layer
            for layer in batchnorm_layers(self.model)
            if any(
                self._name_of.get(id(one)) in names
                for one in (layer.running_mean, layer.running_var)
            )
        ]

    def statistics(self) -> dict[str, Tensor]:
        """The model's BatchNorm statistics, by the checkpoints' names."""
        buffers = [buffer for layer in batchnorm_layers(self.model) for buffer in layer.buffers()]
        stored = [one for one in buffers if one.is_floating_point() and id(one) in self._name_of]
        return {self._name_of[id(buffer)]: buffer.clone() for buffer in stored}

    def store_parameters(self, weights: Tensor, state: State) -> None:
        self._store(dict(zip(self.parameter_keys, self.layout.split(weights), strict=True)), state)

    def store_statistics(self, state: State) -> None:
        self._store(self.statistics(), state)

    def _store(self, values: Mapping[str, Tensor], state: State) -> None:
        for key, tensor in state.items():
            if (name := self._name_of.get(id(self.tensors.get(bare_name(key))), "")) in values:
                tensor.copy_(values[name])


def _paired(own: Mapping[str, str], stored: Mapping[str, str], source: str) -> dict[str, str]:
    """Both map a common spelling to their own. What is stored may have a prefix, as `model.*`."""
    prefixes = {
        name.removesuffix(key)
        for key in list(own)[:8]
        for name in stored
        if name.endswith(f".{key}")
    }
    matched = {p: sum(p + key in stored for key in own) for p in ["", *sorted(prefixes)]}
    best = [prefix for prefix, count in matched.items() if count == max(matched.values())]
    if best[0] and len(best) > 1:
        raise ValueError(f"{source} holds the model both as {best[0]}* and as {best[1]}*")
    return {stored[best[0] + name]: key for name, key in own.items() if best[0] + name in stored}
