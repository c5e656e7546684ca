"""Finds the state dicts in what a trainer saved, and tells the model's from the others."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from .formats.base import DEEPEST, MOST_TENSORS, Address
from .formats.unpickling import Unbuilt, attributes
from .tensors import LazyTensor, is_averaged

State = dict[str, Any]

RAW_KEYS = ("state_dict", "model_state_dict", "model", "model_state", "module", "net", "policy")
EMA_KEYS = ("state_dict_ema", "model_ema", "ema_state_dict", "ema", "ema_model", "shadow_params")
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
    """Where a trainer keeps a model's weights in its file.

    Attributes:
        raw: The weights that training changes.
        ema: Their moving average, if it keeps one.
        no_weights: Matches any keys among the raw weights that belong to something else.
        prefix: What the trainer has put before the model's own keys of the raw weights.
    """

    raw: Address | None
    ema: Address | None = None
    no_weights: re.Pattern[str] | None = None
    prefix: str = ""


@dataclass
class Roles:
    """The parts of one file.

    Attributes:
        model: The model's state dict, by its own keys.
        holder: The dict that those are in, on which modules note their versions.
        ema: The tensors of a stored EMA, by the keys of `model`.
        others: Further networks, by their names and then their own keys.
        rest: The names of all else.
    """

    model: StateDict
    holder: Any = None
    ema: StateDict = field(default_factory=dict)
    others: dict[str, StateDict] = field(default_factory=dict)
    rest: list[str] = field(default_factory=list)


def bare_name(key: str) -> str:
    """A key without what wrappers around the model have added."""
    return WRAPPERS.sub("", key)


def tensors_of(state: State) -> dict[str, Tensor]:
    """A live state dict without its modules' other objects."""
    return {name: value for name, value in state.items() if isinstance(value, Tensor)}


def assign_roles(tree: Any, source: str, places: Places | None = None) -> Roles:
    """Sort what a file holds. Without a trainer's `places`, the usual keys decide."""
    found = _Search(source).state_dicts(tree)
    networks = {address: state for address, state in found.items() if _has_weights(state)} or found
    if not networks:
        raise ValueError(f"{source} holds no state dict")
    if places is None or places.raw not in found:
        places = _usual_places(networks)

    if places.raw is None:  # such as a generator and a critic, which are one model in parts
        model = {}
        for address, state in networks.items():
            model |= {_dotted((*address, key)): entry for key, entry in _tensors(state).items()}
        roles = Roles(model)
    else:
        roles = _roles_at(places, places.raw, found, networks)
        roles.holder = _at(tree, places.raw)

    every = [roles.model, roles.ema, *roles.others.values()]
    roles.rest = _rest(tree, {entry.address for state in every for entry in state.values()})
    return roles


def _roles_at(
    places: Places,
    raw: Address,
    found: dict[Address, StateDict],
    networks: dict[Address, StateDict],
) -> Roles:
    roles = Roles({key.removeprefix(places.prefix): entry for key, entry in found[raw].items()})
    if places.no_weights:
        roles.model = {k: v for k, v in roles.model.items() if not places.no_weights.search(k)}
    for address, state in networks.items():
        if address[: len(raw)] == raw:
            continue
        ema = _matched(_tensors(state), roles.model) if address == places.ema else None
        if ema:
            roles.ema = ema
        else:
            roles.others["/".join(map(str, address))] = _tensors(state)
    return roles


def _usual_places(networks: Mapping[Address, StateDict]) -> Places:
    def first(keys: tuple[str, ...], among: list[Address]) -> Address | None:
        named = [address for address in among if address and address[-1] in keys]
        return min(named, key=lambda address: (len(address), keys.index(address[-1])), default=None)

    of_the_ema = [address for address in networks if set(address) & set(EMA_KEYS)]
    others = [address for address in networks if address not in of_the_ema]
    ema = first(EMA_KEYS, of_the_ema) or first(RAW_KEYS, of_the_ema)
    if raw := first(RAW_KEYS, others):
        return Places(raw, ema)
    if not others:  # the EMA is all that was saved
        return Places(ema or of_the_ema[0])
    nested = [address for address in others if address] or others
    return Places(nested[0], ema) if len(nested) == 1 else Places(None)


def _matched(ema: StateDict, model: StateDict) -> StateDict | None:
    """The EMA's tensors under the model's keys, or None if they aren't the model's."""
    floats = {key: entry for key, entry in ema.items() if entry.is_float}
    if all(key.isdigit() for key in floats):  # a list of the parameters, in their order
        keys = [k for k, entry in model.items() if entry.is_float and not k.endswith(STATISTICS)]
        if len(keys) != len(floats):
            return None
        matched = dict(zip(keys, floats.values(), strict=True))
    else:
        keys = {bare_name(key): key for key, entry in model.items() if entry.is_tensor}
        if not {bare_name(key) for key in floats} <= keys.keys():
            return None
        matched = {keys[bare_name(k)]: entry for k, entry in ema.items() if bare_name(k) in keys}
    same_shapes = all(
        tuple(entry.value.shape) == tuple(model[key].value.shape) for key, entry in matched.items()
    )
    return matched if same_shapes else None


class _Search:
    """Goes through dicts, lists and unbuilt objects, but not an optimizer's state or the like."""

    def __init__(self, source: str) -> None:
        self.source, self.visited = source, 0
        self.found: dict[Address, StateDict] = {}

    def state_dicts(self, tree: Any) -> dict[Address, StateDict]:
        self._visit(tree, (), ())
        return self.found

    def _visit(self, value: Any, address: Address, around: tuple[int, ...]) -> None:
        children = _children(value)
        if "param_groups" in children or not self._enter(value, around):
            return
        if _is_module(value):
            self.found[address] = dict(self._module_entries(value, address, "", around))
            return
        entries = {
            str(key): Entry((*address, key), child)
            for key, child in children.items()
            if isinstance(key, str) or isinstance(value, list | tuple)
        }
        if _tensors(entries):
            self.found[address] = entries
        for key, child in children.items():
            is_skipped = isinstance(key, str) and NO_WEIGHTS.search(key)
            if isinstance(child, Mapping | list | tuple) and not is_skipped:
                self._visit(child, (*address, key), (*around, id(value)))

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
        self.visited += 1
        if len(around) >= DEEPEST:
            raise ValueError(f"{self.source} nests deeper than the limit of {DEEPEST}")
        if self.visited > MOST_CONTAINERS:
            raise ValueError(f"{self.source} has more than {MOST_CONTAINERS:,} dicts and lists")
        return id(value) not in around


def _is_module(value: Any) -> bool:
    return isinstance(value, Unbuilt) and "_parameters" in vars(value)


def _children(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    return attributes(value) if isinstance(value, Mapping) else {}


def _at(tree: Any, address: Address) -> Any:
    for key in address:
        tree = _children(tree)[key]
    return tree


def _tensors(state: StateDict) -> StateDict:
    return {key: entry for key, entry in state.items() if entry.is_tensor}


def _has_weights(state: StateDict) -> bool:
    """Whether it is more than counters and scores."""
    return any(entry.is_float and len(entry.value.shape) for entry in state.values())


def _rest(tree: Any, taken: set[Address]) -> list[str]:
    """The names of the largest parts of `tree` that hold nothing that is taken."""
    on_the_way = {address[:depth] for address in taken for depth in range(len(address))}
    names, waiting = [], [((), tree)]
    while waiting:
        address, value = waiting.pop()
        if address in taken or (address in on_the_way and _is_module(value)):
            continue
        if address in on_the_way:
            waiting += [((*address, k), child) for k, child in _children(value).items()][::-1]
        else:
            names.append(_dotted(address))
    return names


def _dotted(address: Address) -> str:
    return ".".join(bare_name(str(key)) for key in address)
