"""Finds the state dicts that a trainer saved, and further sets of the weights, such as an EMA."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .formats.base import DEEPEST, MOST_TENSORS, Address
from .formats.unpickling import Unbuilt, attributes
from .tensors import LazyTensor, as_lazy, is_averaged

State = dict[str, Any]

STATISTICS = ("running_mean", "running_var")
# Left by DataParallel at the front, and by torch.compile, FSDP and checkpointing anywhere.
WRAPPERS = re.compile(
    r"^((module|_orig_mod)\.)+|(?<![^.])(_orig_mod|_(fsdp|checkpoint)_wrapped_module)\."
)
NO_WEIGHTS = re.compile(
    r"optimi[sz]|(^|_)(opt|optim|rng|random|args|meta|cfg|config|loops)($|_)|sched|scaler|callback"
    r"|hyper_param|hparams|message_hub|metric|history|dataloader|_extra_state$",
    re.IGNORECASE,
)
MOST_CONTAINERS = 10 * MOST_TENSORS  # a small pickle can name the same ones over and over
EMA_HINT = re.compile(r"(?<![a-z])(ema|swa|avg|averaged?|shadow)(?![a-z])", re.IGNORECASE)
NEAR = 0.7  # of the norm; two initialisations are 1.4 apart, and an optimizer's moments 1
SAMPLE = slice(0, 1024)
SAMPLED_TENSORS = 8


@dataclass(frozen=True)
class Entry:
    """A value of a state dict, and where it is in the file."""

    address: Address
    value: Any

    @property
    def is_tensor(self) -> bool:
        """Whether it is a tensor, read or not."""
        return isinstance(self.value, Tensor | LazyTensor)

    @property
    def is_float(self) -> bool:
        """Whether it is a tensor that has a mean."""
        return self.is_tensor and is_averaged(self.value)


StateDict = dict[str, Entry]


@dataclass(frozen=True)
class Places:
    """Where a trainer keeps a model's weights in its file."""

    raw: Address  # the weights that training changes
    ema: Address | None = None  # their moving average, if its key doesn't say that it is one
    no_weights: re.Pattern[str] | None = None  # matches keys among `raw` that are something else
    prefix: str = ""  # what the trainer has put before the model's own keys


def bare_name(key: str) -> str:
    """A key without what wrappers around the model have added."""
    return WRAPPERS.sub("", key)


def tensors_of(state: State) -> dict[str, Tensor]:
    """A live state dict without its modules' other objects."""
    return {name: value for name, value in state.items() if isinstance(value, Tensor)}


class Finder:
    """Goes through the dicts, lists and unbuilt objects of a file, but for torch's optimizers.

    Attributes:
        found: Each container that holds tensors, by its address.
        in_training_state: The addresses that lie under a key such as `callbacks`. They count only
            if they hold a set of the model's weights.
    """

    def __init__(self, tree: Any, source: str) -> None:
        self.source = source
        self.found: dict[Address, StateDict] = {}
        self.in_training_state: set[Address] = set()
        self._visits = 0
        self._seen: set[int] = set()
        self._visit(tree, (), (), is_state=False)

    def _visit(self, value: Any, address: Address, around: tuple[int, ...], is_state: bool) -> None:
        if is_state:  # configs are deep and name their parts over and over, which is no error
            if id(value) in self._seen or len(around) >= DEEPEST:
                return
            self._seen.add(id(value))
            self.in_training_state.add(address)
        children = _children(value)
        if "param_groups" in children or not self._enter(value, around):
            return
        if _is_module(value):
            self.found[address] = dict(self._module_entries(value, address, "", around))
            return
        if any(isinstance(child, Tensor | LazyTensor) for child in children.values()):
            self.found[address] = {
                str(key): Entry((*address, key), child) for key, child in children.items()
            }
        for key, child in children.items():
            if isinstance(child, Mapping | list | tuple):
                names_state = isinstance(key, str) and bool(NO_WEIGHTS.search(key))
                self._visit(child, (*address, key), (*around, id(value)), is_state or names_state)

    def _module_entries(
        self, module: Unbuilt, address: Address, prefix: str, around: tuple[int, ...]
    ) -> Iterator[tuple[str, Entry]]:
        """What its `state_dict()` would give."""
        parts = vars(module)
        for kind in ("_parameters", "_buffers"):
            for name, tensor in _children(parts.get(kind)).items():
                if isinstance(tensor, LazyTensor):
                    yield f"{prefix}{name}", Entry((*address, f"{prefix}{name}"), tensor)
        around = (*around, id(module))
        for name, child in _children(parts.get("_modules")).items():
            if _is_module(child) and self._enter(child, around):
                yield from self._module_entries(child, address, f"{prefix}{name}.", around)

    def _enter(self, value: Any, around: tuple[int, ...]) -> bool:
        """False for a container that holds itself. Past the limits, it raises."""
        self._visits += 1
        if len(around) >= DEEPEST:
            raise ValueError(f"{self.source} nests deeper than the limit of {DEEPEST}")
        if self._visits > MOST_CONTAINERS:
            raise ValueError(f"{self.source} has more than {MOST_CONTAINERS:,} dicts and lists")
        return id(value) not in around


def _is_module(value: Any) -> bool:
    return isinstance(value, Unbuilt) and "_parameters" in vars(value)


def _children(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    return attributes(value) if isinstance(value, Mapping) else {}


def value_at(tree: Any, address: Address) -> Any:
    """What a file holds at an address."""
    for key in address:
        tree = _children(tree)[key]
    return tree


def weights_in(state: StateDict) -> StateDict:
    """The tensors that are more than counters and scores."""
    return {key: entry for key, entry in state.items() if entry.is_float and len(entry.value.shape)}


def rest_of(tree: Any, taken: set[Address]) -> list[str]:
    """The names of the largest parts of `tree` that hold nothing that is taken."""
    on_the_way = {address[:depth] for address in taken for depth in range(len(address))}
    names = []
    waiting = [((), tree)]
    while waiting:
        address, value = waiting.pop()
        if address in taken or (address in on_the_way and _is_module(value)):
            continue
        if address in on_the_way:
            waiting += [((*address, k), child) for k, child in _children(value).items()][::-1]
        else:
            names.append(dotted(address))
    return names


def dotted(address: Address) -> str:
    """An address as a key of a state dict."""
    return ".".join(bare_name(str(key)) for key in address)


def sets_in(state: StateDict, model: StateDict) -> dict[str, StateDict]:
    """Find the sets that fit `model`, by the prefix of their keys. Each has the model's names."""
    state = {bare_name(key): entry for key, entry in state.items() if entry.is_tensor}
    names = list(weights_in(model))
    keys = list(weights_in(state))
    if not (names and keys):
        return {}
    found = {}
    # The set may have a prefix that the model lacks, or the model one that the set lacks.
    prefixes = {key.removesuffix(n) for n in (names[0], names[-1]) for key in _ending(keys, n)}
    for prefix in sorted(prefixes | {""}):
        part = {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}
        owners = [name.removesuffix(keys[0]) for name in _ending(names, keys[0]) if not prefix]
        readings = [_by_name(part, model, owner) for owner in ("", *owners)]
        if fitting := [reading for reading in readings if reading]:
            found[prefix] = min(fitting, key=lambda reading: distance(reading, model))
    if not found and (listed := _by_order(list(weights_in(state).values()), model)):
        found[""] = listed
    return found


def _ending(keys: list[str], end: str) -> list[str]:
    return [key for key in keys if key.endswith(f".{end}")]


def _by_name(state: StateDict, model: StateDict, prefix: str) -> StateDict:
    matched = {}
    for key, entry in state.items():
        if prefix + key in model and _shape(model[prefix + key]) == _shape(entry):
            matched[prefix + key] = entry
    is_whole = all(prefix + key in matched for key in weights_in(state))
    return matched if is_whole and weights_in(matched) else {}


def _by_order(entries: list[Entry], model: StateDict) -> StateDict:
    """Match a list that may leave frozen tensors out. If shapes leave a choice, values decide."""
    weights = weights_in(model)
    parameters = [name for name in weights if not name.endswith(STATISTICS)]
    for names in (parameters, list(weights)):
        shapes = [_shape(model[name]) for name in names]
        latest = _latest_places([_shape(entry) for entry in entries], shapes)
        if latest is None:
            continue
        matched = {}
        start = 0
        for entry, end in zip(entries, latest, strict=True):
            places = [i for i in range(start, end + 1) if shapes[i] == _shape(entry)]
            if len(places) > 1:
                places.sort(key=lambda i: distance({names[i]: entry}, model))
            matched[names[places[0]]] = entry
            start = places[0] + 1
        # A few short vectors may fit by chance.
        if 2 * _size(matched) > _size(weights) or distance(matched, model) < NEAR:
            return matched
    return {}


def _latest_places(wanted: list[tuple], shapes: list[tuple]) -> list[int] | None:
    """The last position in `shapes` that each of `wanted` can have, if they fit in their order."""
    places = []
    end = len(shapes)
    for shape in reversed(wanted):
        end = next((i for i in range(end - 1, -1, -1) if shapes[i] == shape), -1)
        if end < 0:
            return None
        places.append(end)
    return places[::-1]


def distance(weights: StateDict, model: StateDict) -> float:
    """The largest relative distance from the model, among the starts of a few matrices."""
    names = list(weights_in(weights))
    names = [name for name in names if len(_shape(model[name])) > 1] or names
    largest = 0.0
    for name in names[:: -max(1, len(names) // SAMPLED_TENSORS)]:
        tensors = [as_lazy(state[name].value) for state in (weights, model)]
        if tensors[0].divisible or tensors[0].read().layout == torch.strided:
            ours, theirs = (tensor.read(SAMPLE).cpu().to(torch.complex64) for tensor in tensors)
            size = torch.maximum(ours.norm(), theirs.norm()).clamp(min=1e-30)
            largest = max(largest, float(((ours - theirs).norm() / size).nan_to_num(1)))
    return largest


def is_same_network(name: str, weights: StateDict, model: StateDict) -> bool:
    """Tell another version of the model from another network of its shapes, as a second critic."""
    return bool(EMA_HINT.search(name)) or distance(weights, model) < NEAR


def _shape(entry: Entry) -> tuple[int, ...]:
    return tuple(entry.value.shape)


def _size(state: StateDict) -> int:
    return sum(as_lazy(entry.value).size for entry in state.values())
