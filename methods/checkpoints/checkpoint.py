"""One checkpoint in any format, as named tensors that haven't been read yet."""

import copy
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from . import trainers
from .folders import (
    SHARD,
    FolderFiles,
    adapter_config_in,
    is_distributed,
    main_weights,
    model_folder,
    read_json,
    usual_files,
)
from .formats import format_of
from .formats.base import DEEPEST, Address, Contents
from .formats.distributed import SHARD_SUFFIX
from .formats.safetensors_file import QUANTISED
from .formats.torch_file import SHARDS, load_whole
from .formats.unpickling import Unbuilt
from .lora import lora_layers
from .state_dicts import Entry, Roles, State, assign_roles, bare_name
from .tensors import LazyTensor, as_lazy, is_averaged

EMA = "EMA"  # the part that holds a stored EMA
QUANTISED_KEYS = re.compile(
    r"(^|[._])(qweight|qzeros|absmax|quant_state|quant_map|SCB|packed_params|weight_packed)\b"
)


@dataclass
class Document:
    """One file of a checkpoint.

    Attributes:
        path: The file. It is None for a dict in memory.
        contents: What it holds.
        names: The name in `Checkpoint.tensors` of the tensor at each address.
        rest: The names of what else it holds.
    """

    path: Path | None
    contents: Contents
    names: dict[Address, str] = field(default_factory=dict)
    rest: list[str] = field(default_factory=list)


class Checkpoint:
    """A file, a folder or a dict, opened but not read.

    Attributes:
        name: What messages call it.
        path: Where it is. It is None for a dict in memory.
        folder: Where its config and tokenizer are, if it has any.
        names: The model's tensors, without what wrappers have added to their keys.
        tensors: Those, and the tensors of any further part as `part/name`.
        parts: The part that each of those further tensors belongs to.
        documents: Its files of weights.
        files: All the files of its folder, by what becomes of them.
        adapter_config: peft's config, if it is an adapter.
        lora_layers: Its adapted layers.
        facts: What its trainer stored about it.
    """

    def __init__(self, source: Mapping[str, Any] | Path, name: str) -> None:
        self.name = name
        self.path = source if isinstance(source, Path) else None
        self.folder = model_folder(self.path) if self.path else None
        self.adapter_config = adapter_config_in(self.folder) if self.folder else {}
        self.tensors: dict[str, LazyTensor] = {}
        self.parts: dict[str, str] = {}
        self.documents: list[Document] = []
        self.files = FolderFiles()
        self._model: State = {}  # its state dict, by its own keys
        self._holder: Any = None

        if isinstance(source, Path):
            self._open(source)
            self.facts = trainers.facts_of(source, self.documents[0].contents)
        else:
            roles = assign_roles(source, name, trainers.places_in(source))
            self._add(Document(None, Contents(source)), roles)
            self.facts = trainers.Facts()
        self.names = [bare_name(k) for k, v in self._model.items() if isinstance(v, LazyTensor)]
        shapes = {key: tensor.shape for key, tensor in self.tensors.items()}
        self.lora_layers = lora_layers(shapes, self.adapter_config, name)

    @property
    def has_ema(self) -> bool:
        """Whether it holds an EMA beside the raw weights."""
        return EMA in self.parts.values()

    @cached_property
    def ties(self) -> dict[str, str]:
        """For each further name of a tied tensor, its first one."""
        first, ties = {}, {}
        for name, tensor in self.tensors.items():
            if first.setdefault(tensor.identity, name) != name:
                ties[name] = first[tensor.identity]
        return ties

    def _open(self, path: Path) -> None:
        if not path.is_dir():
            if SHARD.search(path.name) or path.suffix == SHARD_SUFFIX:
                raise ValueError(f"{path} is one shard of a checkpoint; pass the folder around it")
            self._add_file(path)
            return
        if read_json(path / "config.json").get("quantization_config"):
            raise ValueError(f"{path} holds {QUANTISED}")
        self.files, main = trainers.files_of(path) or usual_files(path), main_weights(path)
        for file in self.files.weights:
            is_standard = file in main or file in main_weights(_folder_of(file))
            place = (_folder_of(file) if is_standard else file.with_suffix("")).relative_to(path)
            if file in main or len(self.files.weights) == 1:
                self._add_file(file)
                continue
            try:
                if (path / "modules.json").is_file():  # sentence-transformers: each is the model's
                    self._add_file(file, prefix=f"{place.as_posix()}/")
                elif main:
                    self._add_file(file, part=place.as_posix())
                else:  # as diffusers saves: the model is the sum of its parts
                    self._add_file(file, prefix=f"{'.'.join(place.parts)}.")
            except ValueError as error:
                # Not every .bin or .tar holds weights.
                if is_standard or not (main or "no state dict" in str(error)):
                    raise
                (self.files.left_out if main else self.files.copied).append(file)
        if not self.documents:
            raise ValueError(f"{path} holds no state dict")

    def _add_file(self, path: Path, prefix: str = "", part: str | None = None) -> None:
        contents = format_of(path).open(path)
        roles = assign_roles(contents.tree, str(path), trainers.places_in(contents.tree))
        if part is not None:
            others = {f"{part}/{name}": state for name, state in roles.others.items()}
            networks = {part: roles.model, f"{part}/{EMA}": roles.ema} | others
            roles = Roles({}, others=networks, rest=roles.rest)
        self._add(Document(path, contents), roles, prefix)

    def _add(self, document: Document, roles: Roles, prefix: str = "") -> None:
        for key, entry in roles.model.items():
            name = prefix + bare_name(key)
            value = self._register(document, name, entry) if entry.is_tensor else entry
            if entry.is_tensor or not (document.path and is_distributed(document.path)):
                self._model[name if prefix else key] = value
        for key, entry in roles.ema.items():
            self._register(document, f"{EMA}/{prefix}{bare_name(key)}", entry, EMA)
        for part, state in roles.others.items():
            for key, entry in state.items():
                if entry.is_tensor:
                    name = f"{prefix}{part}/{bare_name(key)}"
                    self._register(document, name, entry, prefix + part)
        if roles.model and not prefix:
            self._holder = roles.holder
        document.rest = roles.rest
        self.documents.append(document)

    def _register(
        self, document: Document, name: str, entry: Entry, part: str | None = None
    ) -> LazyTensor:
        if cause := _why_no_mean(name, entry.value):
            raise ValueError(f"{document.path or self.name} (at {name}) holds {cause}")
        document.names[entry.address] = name
        self.tensors[name] = as_lazy(entry.value)
        if part is not None:
            self.parts[name] = part
        return self.tensors[name]

    def state_with(self, tensors: Mapping[str, Tensor]) -> State:
        """The model's state dict with its own keys, and with `tensors` in place of its own."""
        is_plain = isinstance(self._holder, dict) and not isinstance(self._holder, Unbuilt)
        state = copy.copy(self._holder) if is_plain else {}  # it keeps the modules' versions
        state.clear()
        for key, value in self._model.items():
            is_tensor = isinstance(value, LazyTensor)
            state[key] = tensors[bare_name(key)] if is_tensor else self._built(value)
        return state

    def _built(self, entry: Entry) -> Any:
        """A value that is no tensor, such as a module's extra state, as it was saved."""
        path = self.documents[0].path
        if path is None or not _is_unbuilt(entry.value):
            return entry.value
        value = load_whole(path)
        for key in entry.address:
            value = value[key]
        return value

    def weight_files(self) -> list[Path]:
        """Every file on disk that its tensors are in."""
        paths = [document.path for document in self.documents if document.path]
        return [file for path in paths for file in format_of(path).files(path)]


def _folder_of(weights: Path) -> Path:
    return weights if weights.is_dir() else weights.parent


def _why_no_mean(name: str, tensor: Any) -> str | None:
    """What is wrong with a tensor whose mean would not be the mean of the models."""
    if "flat_param" in name or type(tensor).__name__ in ("DTensor", "ShardedTensor"):
        return SHARDS
    is_float8 = tensor.dtype.is_floating_point and tensor.dtype.itemsize == 1
    is_codes = name.endswith("weight") and not is_averaged(tensor) and tensor.dtype != torch.bool
    is_codes = is_codes and (len(tensor.shape) > 1 or tensor.dtype.itemsize == 1)
    if is_float8 or is_codes or QUANTISED_KEYS.search(name) or getattr(tensor, "is_quantized", 0):
        return QUANTISED
    return None


def _is_unbuilt(value: Any, depth: int = 0) -> bool:
    if isinstance(value, Unbuilt | LazyTensor) or depth > DEEPEST:
        return True
    if isinstance(value, dict):
        value = list(value.values())
    return isinstance(value, list | tuple) and any(_is_unbuilt(v, depth + 1) for v in value)
