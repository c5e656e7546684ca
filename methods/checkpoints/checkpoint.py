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

from . import folders, trainers
from .formats import format_of
from .formats.base import DEEPEST, Address, Contents
from .formats.distributed import SHARD_SUFFIX
from .formats.safetensors_file import QUANTISED
from .formats.torch_file import SHARDS, load_whole
from .formats.unpickling import Unbuilt
from .lora import lora_layers
from .state_dicts import (
    EMA_HINT,
    Entry,
    Finder,
    Places,
    State,
    StateDict,
    bare_name,
    dotted,
    is_same_network,
    sets_in,
    value_at,
    weights_in,
)
from .tensors import LazyTensor, as_lazy, is_averaged

MODEL_KEYS = ("state_dict", "model_state_dict", "model", "model_state", "module", "net", "policy")
QUANTISED_KEYS = re.compile(
    r"(^|[._])(qweight|qzeros|absmax|quant_state|quant_map|SCB|packed_params|weight_packed)\b"
)


@dataclass
class Document:
    """One file of a checkpoint."""

    path: Path | None  # None for a dict in memory
    contents: Contents
    names: dict[Address, str] = field(default_factory=dict)  # as in `Checkpoint.tensors`


@dataclass(frozen=True)
class _Further:
    """A state dict beside the model's. Unless it `is_network`, only sets of weights in it count."""

    document: Document
    name: str
    state: StateDict
    is_network: bool


class Checkpoint:
    """A file, a folder or a dict, opened but not read.

    Attributes:
        folder: Where its config and tokenizer are, if it has any.
        names: The model's tensors, without what wrappers have added to their keys.
        tensors: Those, and the tensors of any further part as `part/name`.
        parts: The part that each of those further tensors belongs to.
        weight_sets: The parts that fit the model, and so have its names, such as an EMA.
        versions: Those sets that are of the same network. A measured model replaces them.
        adapter_config: peft's config, if it is an adapter.
        facts: What its trainer stored about it.
    """

    def __init__(self, source: Mapping[str, Any] | Path, name: str) -> None:
        self.name = name
        self.path = source if isinstance(source, Path) else None
        self.folder = folders.model_folder(self.path) if self.path else None
        self.adapter_config = folders.adapter_config_in(self.folder) if self.folder else {}
        self.tensors: dict[str, LazyTensor] = {}
        self.parts: dict[str, str] = {}
        self.documents: list[Document] = []
        self.files = folders.FolderFiles()
        self._model: State = {}  # its state dict, by its own keys
        self._holder: Any = None
        self._further: list[_Further] = []
        self._ema = ""  # the part that the trainer is known to keep its EMA in
        self.weight_sets: list[str] = []
        self.versions: list[str] = []

        if isinstance(source, Path):
            self._open(source)
            self.facts = trainers.facts_of(source, self.documents[0].contents)
        else:
            self._add(Document(None, Contents(source)))
            self.facts = trainers.Facts()
        self.names = list(self.tensors)
        self._add_further_parts()
        shapes = {key: tensor.shape for key, tensor in self.tensors.items()}
        self.lora_layers = lora_layers(shapes, self.adapter_config, name)

    @property
    def ema(self) -> str | None:
        """The set of weights that is its trainer's own average, if it has one."""
        hinted = [name for name in self.versions if EMA_HINT.search(name.rpartition("/")[2])]
        known = [name for name in self.versions if name == self._ema]
        return next(iter(known + hinted + self.versions), None)

    def weights(self, weight_set: str = "") -> dict[str, LazyTensor]:
        """The model's tensors from one set. The trained ones stand in for any that it lacks."""
        tensors = self.tensors
        return {name: tensors.get(f"{weight_set}/{name}") or tensors[name] for name in self.names}

    @cached_property
    def ties(self) -> dict[str, str]:
        """For each further name of a tied tensor, its first one."""
        first = {}
        ties = {}
        for name, tensor in self.tensors.items():
            if first.setdefault(tensor.identity, name) != name:
                ties[name] = first[tensor.identity]
        return ties

    def _open(self, path: Path) -> None:
        if not path.is_dir():
            if folders.SHARD.search(path.name) or path.suffix == SHARD_SUFFIX:
                raise ValueError(f"{path} is one shard of a checkpoint; pass the folder around it")
            self._add_file(path)
            return
        if folders.read_json(path / "config.json").get("quantization_config"):
            raise ValueError(f"{path} holds {QUANTISED}")
        self.files = trainers.files_of(path) or folders.usual_files(path)
        main = folders.main_weights(path)
        for file in self.files.weights:
            is_standard = file in main or file in folders.main_weights(_folder_of(file))
            place = (_folder_of(file) if is_standard else file.with_suffix("")).relative_to(path)
            if file in main or len(self.files.weights) == 1:
                self._add_file(file)
                continue
            try:
                if (path / "modules.json").is_file():  # sentence-transformers: each is the model's
                    self._add_file(file, prefix=f"{place.as_posix()}/")
                elif main or EMA_HINT.search(place.as_posix()):
                    self._add_file(file, part=place.as_posix())
                else:  # as diffusers saves: the model is the sum of its parts
                    self._add_file(file, prefix=f"{'.'.join(place.parts)}.")
            except ValueError as error:
                # Not every .bin or .tar holds weights.
                if is_standard or not (main or "no state dict" in str(error)):
                    raise
                (self.files.left_out if main else self.files.copied).append(file)
        if not self.tensors:
            raise ValueError(f"{path} holds no state dict")

    def _add_file(self, path: Path, prefix: str = "", part: str = "") -> None:
        self._add(Document(path, format_of(path).open(path)), prefix, part)

    def _add(self, document: Document, prefix: str = "", part: str = "") -> None:
        """Take in a file, as more of the model with `prefix` on its names, or as a `part`."""
        tree = document.contents.tree
        finder = Finder(tree, str(document.path or self.name))
        found = {a: state for a, state in finder.found.items() if a not in finder.in_training_state}
        networks = {
            address: state for address, state in found.items() if weights_in(state)
        } or found
        if not networks:
            raise ValueError(f"{finder.source} holds no state dict")
        places = trainers.places_in(tree)
        if places is None or places.raw not in found:
            places = _usual_places(networks)

        if places is None:  # such as a generator and a critic, which are one model in parts
            taken = [address for address in networks if not _is_hinted(address)]
            model = {
                dotted(e.address): e for a in taken for e in networks[a].values() if e.is_tensor
            }
        else:
            taken = [places.raw]
            model = {k.removeprefix(places.prefix): e for k, e in found[places.raw].items()}
            if places.no_weights:
                model = {k: e for k, e in model.items() if not places.no_weights.search(k)}
            self._ema = self._ema or "/".join(places.ema or ())

        if part:
            self._further.append(_Further(document, part, model, is_network=True))
        else:
            self._add_to_model(document, model, prefix)
            if places and not prefix:
                self._holder = value_at(tree, places.raw)
        for address, state in finder.found.items():
            if address not in taken:
                name = prefix + "/".join(map(str, (part, *address) if part else address))
                is_inside = places and address[: len(places.raw)] == places.raw
                is_network = address in networks and not is_inside
                self._further.append(_Further(document, name, state, is_network))
        self.documents.append(document)

    def _add_to_model(self, document: Document, state: StateDict, prefix: str) -> None:
        for key, entry in state.items():
            name = prefix + bare_name(key)
            value = self._register(document, name, entry) if entry.is_tensor else entry
            if entry.is_tensor or not (document.path and folders.is_distributed(document.path)):
                self._model[name if prefix else key] = value

    def _add_further_parts(self) -> None:
        model = {name: Entry((), tensor) for name, tensor in self.tensors.items()}
        for further in self._further:
            document = further.document
            for prefix, weights in sets_in(further.state, model).items():
                part = f"{further.name}/{prefix}".strip("./") or "weights"
                for name, entry in weights.items():
                    self._register(document, f"{part}/{name}", entry, part)
                self.weight_sets.append(part)
                if part == self._ema or is_same_network(part, weights, model):
                    self.versions.append(part)
            for key, entry in further.state.items():
                if further.is_network and entry.is_tensor and entry.address not in document.names:
                    self._register(
                        document, f"{further.name}/{bare_name(key)}", entry, further.name
                    )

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


def _usual_places(networks: Mapping[Address, StateDict]) -> Places | None:
    """Find the trained weights in a file of no known trainer. It returns None for several."""
    trained = [address for address in networks if not _is_hinted(address)] or list(networks)
    named = [address for address in trained if address and address[-1] in MODEL_KEYS]
    if named:
        return Places(min(named, key=lambda address: (len(address), MODEL_KEYS.index(address[-1]))))
    first, *others = sorted([address for address in trained if address] or trained, key=len)
    model = {bare_name(key): entry for key, entry in networks[first].items() if entry.is_tensor}
    for other in others:
        sets = sets_in(networks[other], model).values()
        if not any(is_same_network(dotted(other), weights, model) for weights in sets):
            return Places(first) if _is_hinted(first) else None
    return Places(first)


def _is_hinted(address: Address) -> bool:
    return bool(EMA_HINT.search(dotted(address)))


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
