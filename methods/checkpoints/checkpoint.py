"""One checkpoint in any format, as named tensors that haven't been read yet."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from .adapters import lora_layers
from .folders import adapter_config_in, contents, model_folder, own_weights, tensor_files
from .parts import Address, Parts, State, at, bare_name, find_parts
from .refusals import refuse_state
from .safetensors_files import is_safetensors, open_safetensors
from .stored import Stored, as_stored
from .torch_files import open_torch_file
from .unpickling import Inert, load_torch_file


@dataclass(frozen=True)
class Document:
    """One file of a checkpoint."""

    path: Path | None  # None for a dict in memory
    tree: Any
    names: dict[Address, str]  # the tensor that an average has in each place
    rest: list[str]  # what else it holds


class Checkpoint:
    """`tensors` has the model's by their bare names, and those of further parts as `part/name`."""

    def __init__(self, source: Mapping[str, Any] | Path, name: str, ema: bool = False) -> None:
        self.name, self.path = name, source if isinstance(source, Path) else None
        self.folder = self.path and model_folder(self.path)
        self.adapter_config = adapter_config_in(self.folder) if self.folder else {}
        self.documents: list[Document] = []
        self.tensors: dict[str, Stored] = {}
        self.copied: list[Path] = []
        self.left_out: list[Path] = []
        self._entries: State = {}  # the model's state dict by its own keys
        self._holder: Any = {}

        if self.path is None:
            self._add(None, source, find_parts(source, name, ema), "", is_main=True)
        elif self.path.is_dir():
            self._add_folder(self.path, ema)
        else:
            self._add_file(tensor_files(self.path)[0], "", ema, is_main=True)
        self.names = [bare_name(k) for k, v in self._entries.items() if isinstance(v, Stored)]
        shapes = {key: stored.shape for key, stored in self.tensors.items()}
        self.lora_layers = lora_layers(shapes, self.adapter_config, name)

    def _add_folder(self, folder: Path, ema: bool) -> None:
        weights, self.copied, self.left_out = contents(folder)
        own = own_weights(folder)
        for path in weights:
            is_standard = path in own_weights(path.parent)
            part = (path.parent if is_standard else path.with_suffix("")).relative_to(folder)
            if path in own:
                self._add_file(path, "", ema, is_main=True)
            elif not own:  # as diffusers saves: the model is the sum of its parts
                self._add_file(path, f"{'.'.join(part.parts)}.", ema, is_main=True)
            else:
                try:
                    self._add_file(path, f"{part.as_posix()}/", ema=False, is_main=False)
                except ValueError:
                    if is_standard:
                        raise
                    self.left_out.append(path)  # not every .bin or .tar holds weights

    def _add_file(self, path: Path, prefix: str, ema: bool, is_main: bool) -> None:
        tree = _opener(path)(path)
        parts = find_parts(tree, str(path), ema)
        values = (at(tree, address) for address in parts.main.values())
        if _is_torch(path) and any(map(_is_unbuilt, values)):
            tree = load_torch_file(path)  # a module's extra state has to come out as it is
        self._add(path, tree, parts, prefix, is_main)

    def _add(self, path: Path | None, tree: Any, parts: Parts, prefix: str, is_main: bool) -> None:
        names: dict[Address, str] = {}
        own = {prefix + key: address for key, address in parts.main.items()}
        every = own | {prefix + key: address for key, address in parts.others.items()}
        refuse_state({key: at(tree, place) for key, place in every.items()}, str(path or self.name))
        for key, address in every.items():
            value = at(tree, address)
            if isinstance(value, Tensor | Stored):
                names[address] = bare_name(key)
                value = self.tensors[bare_name(key)] = as_stored(value)
            if is_main and key in own:
                self._entries[key] = value
        for address, key in parts.twins.items():
            twin = self.tensors.get(bare_name(prefix + key))
            if twin and twin.shape == tuple(at(tree, address).shape):
                names[address] = bare_name(prefix + key)
        if is_main and not prefix:
            self._holder = parts.holder
        self.documents.append(Document(path, tree, names, parts.rest))

    def state(self, tensors: Mapping[str, Tensor] | None = None) -> State:
        """The model's state dict with its own keys, and with `tensors` in place of its own."""
        if tensors is None:
            read = {self.tensors[name].place: self.tensors[name] for name in self.names}
            read = {place: stored.read() for place, stored in read.items()}
            tensors = {name: read[self.tensors[name].place] for name in self.names}
        plain = isinstance(self._holder, Inert) or not isinstance(self._holder, dict)
        state = {} if plain else copy.copy(self._holder)  # keeps the modules' versions
        state.clear()
        for key, value in self._entries.items():
            state[key] = tensors[bare_name(key)] if isinstance(value, Stored) else value
        return state


def read_state(path: Path, ema: bool = False) -> State:
    return Checkpoint(path, str(path), ema).state()


def _is_torch(path: Path) -> bool:
    return not (path.is_dir() or is_safetensors(path))


def _opener(path: Path) -> Callable[[Path], Any]:
    if path.is_dir():
        from .distributed import open_distributed  # importing DCP takes a second

        return open_distributed
    return open_torch_file if _is_torch(path) else open_safetensors


def _is_unbuilt(value: Any) -> bool:
    if isinstance(value, Inert):
        return True
    inside = (
        value.values()
        if isinstance(value, dict)
        else value
        if isinstance(value, list | tuple)
        else ()
    )
    return any(isinstance(one, Stored) or _is_unbuilt(one) for one in inside)
