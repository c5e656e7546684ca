"""Puts checkpoints into a user's model, whose names may differ from theirs."""

import re
from collections.abc import Collection, Mapping

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ..checkpoints.series import Series
from ..checkpoints.state_dicts import State, bare_name, tensors_of
from ..checkpoints.torch_state import is_extra_state
from ..core.batchnorm import batchnorm_layers
from ..core.libraries import saved_name
from .renaming import Renaming, may_be_renamed


class ModelLoader:
    """Matches a model's tensors with the checkpoints'. It changes the model.

    A *name* is what the checkpoints call a tensor, and a *key* what the model's state dict does.

    Attributes:
        state: The model's live tensors, by key.
        keys: The key for each name that the model has.
        tensors: The live tensor for each of those names.
        pieces: The shapes of the names that only load together, as parts of one tensor.
        parameter_names: One name for each parameter that the checkpoints hold.
    """

    def __init__(self, model: nn.Module, series: Series, device: torch.device | None) -> None:
        self.model = model.eval()
        if device is not None:
            self.model.to(device)
        self.state = tensors_of(self.model.state_dict(keep_vars=True))
        self._renaming: Renaming | None = None
        self._has_library_names = False
        self.keys = self._match(series)
        self.pieces = self._renaming.pieces if self._renaming else {}
        self.tensors = {name: self.state[key] for name, key in self.keys.items()}

        expected = {name: tuple(tensor.shape) for name, tensor in self.tensors.items()}
        for layer in series.newest.lora_layers:  # an earlier call may have left another rank
            if layer.down in expected and expected[layer.down][1:] == layer.down_shape[1:]:
                expected |= {layer.down: layer.down_shape, layer.up: layer.up_shape}
        for name, shape in (expected | self.pieces).items():
            if shape != series.shapes[name] and not is_extra_state(name):
                shapes = f"{series.shapes[name]}, but {shape} in the model"
                raise ValueError(f"{series.name(-1)}: the shape of {name} is {shapes}")
        self._name_of = {id(tensor): name for name, tensor in self.tensors.items()}
        held = [id(p) for p in self.model.parameters() if id(p) in self._name_of]
        self.parameter_names = [self._name_of[parameter] for parameter in held]

    def _match(self, series: Series) -> dict[str, str]:
        """Try the plain names, those without inner wrappers, and those that a library saves."""
        source = series.name(-1)
        names = {name: name for name in series.shapes}
        exact = _paired({bare_name(key): key for key in self.state}, names, source)
        loose = _paired(self._loosened(self.state), self._loosened(names), source)
        as_saved = _paired({saved_name(self.model, key): key for key in self.state}, names, source)
        keys = max(exact, loose, as_saved, key=len)
        self._has_library_names = keys is as_saved
        if series.newest.adapter_config:
            if odd := names.keys() - keys.keys():
                raise ValueError(
                    f"{source} is an adapter, and the model has no {min(odd)}; give a peft model"
                )
            return keys

        if self._lacking(keys.values()) and may_be_renamed(self.model):
            renaming = Renaming(self.model, self.state)
            renamed = _paired(renaming.renamed, names, source) | exact
            is_complete = not self._lacking([*renamed.values(), *renaming.rearranged])
            if is_complete and renaming.pieces.keys() <= names.keys():
                self._renaming = renaming
                self._has_library_names = True
                return renamed
        if lacking := self._lacking(keys.values()):
            raise ValueError(f"{source} lacks the model's {lacking[0]}")
        return keys

    def _loosened(self, keys: Collection[str]) -> dict[str, str]:
        """Each key by a spelling without peft's and DataParallel's inner parts."""
        wrappers = ["module"]
        if hasattr(self.model, "peft_config"):
            wrappers += ["modules_to_save", *self.model.peft_config]  # pyright: ignore[reportGeneralTypeIssues]
        pattern = re.compile(rf"\.({'|'.join(map(re.escape, wrappers))})(?=\.|$)")
        return {pattern.sub("", bare_name(key)): key for key in keys}

    def _lacking(self, keys: Collection[str]) -> list[str]:
        found = {id(self.state[key]) for key in keys}
        return [key for key, tensor in self.model.named_parameters() if id(tensor) not in found]

    def by_key(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Tensors that are given by name, as the model's keys have them."""
        direct = {self.keys[name]: value for name, value in tensors.items() if name in self.keys}
        return direct | (self._renaming.assembled(tensors) if self._renaming else {})

    def with_ties(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Add the other names of a tied tensor, which a file may store more than once."""
        by_place = {id(self.tensors[n]): value for n, value in tensors.items() if n in self.tensors}
        tied = {n: by_place[id(live)] for n, live in self.tensors.items() if id(live) in by_place}
        return {**tensors, **tied}

    @torch.no_grad()
    def load(self, tensors: Mapping[str, Tensor]) -> None:
        """Copy tensors, given by name, into the model."""
        for key, value in self.by_key(tensors).items():
            live = self.state[key]
            if live.shape == value.shape:
                live.copy_(value)
            else:  # an adapter of another rank
                live.data = value.to(live, copy=True)

    def loadable(self, state: State) -> State:
        """A file's state dict as `load_state_dict` wants it, with the keys of tied tensors too."""
        tensors = self.by_key({bare_name(key): value for key, value in state.items()})
        by_place = {id(self.state[key]): tensor for key, tensor in tensors.items()}
        known = {key: by_place[id(t)] for key, t in self.state.items() if id(t) in by_place}
        if self._has_library_names:
            return known
        if all(name == bare_name(key) for name, key in self.keys.items()):
            state.update({key: tensor for key, tensor in known.items() if key not in tensors})
        return state

    def batchnorm_layers(self, names: Collection[str]) -> list[_BatchNorm]:
        """The layers that have a statistic among `names`."""
        layers = []
        for layer in batchnorm_layers(self.model):
            statistics = layer.running_mean, layer.running_var
            if any(self._name_of.get(id(statistic)) in names for statistic in statistics):
                layers.append(layer)
        return layers

    def statistics(self) -> dict[str, Tensor]:
        """A copy of the model's BatchNorm statistics, by name."""
        buffers = [buffer for layer in batchnorm_layers(self.model) for buffer in layer.buffers()]
        held = [b for b in buffers if b.is_floating_point() and id(b) in self._name_of]
        return self.with_ties({self._name_of[id(buffer)]: buffer.clone() for buffer in held})


def _paired(keys: Mapping[str, str], names: Mapping[str, str], source: str) -> dict[str, str]:
    """Both are given by a common spelling. The names may have a prefix, as in `model.*`."""
    prefixes = set()
    for spelling in list(keys)[:8]:
        prefixes |= {n.removesuffix(spelling) for n in names if n.endswith(f".{spelling}")}
    matches = {p: sum(p + spelling in names for spelling in keys) for p in ["", *sorted(prefixes)]}
    best = [prefix for prefix, count in matches.items() if count == max(matches.values())]
    if best[0] and len(best) > 1:
        raise ValueError(f"{source} holds the model both as {best[0]}* and as {best[1]}*")
    return {names[best[0] + s]: key for s, key in keys.items() if best[0] + s in names}
