"""Where the state dicts are in what a trainer saved, and which of them is the model's."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from .stored import Stored
from .unpickling import CodeInPickle, Inert

State = dict[str, Any]
Address = tuple[Any, ...]  # the keys that lead to a value

RAW_KEYS = ("state_dict", "model_state_dict", "model", "model_state", "module", "net")
EMA_KEYS = ("state_dict_ema", "model_ema", "ema_state_dict", "ema")
# Left by DataParallel at the front, and by torch.compile, FSDP and checkpointing anywhere.
WRAPPERS = re.compile(
    r"^((module|_orig_mod)\.)+|(?<![^.])(_orig_mod|_(fsdp|checkpoint)_wrapped_module)\."
)
NO_WEIGHTS = re.compile(
    r"optimi[sz]|(^|_)(opt|optim|rng|random|args|meta|cfg|config|loops)($|_)|sched|scaler|callback"
    r"|hyper_param|hparams|message_hub|metric|history|_extra_state$",
    re.IGNORECASE,
)
DEEPEST = 4


def bare_name(key: str) -> str:
    return WRAPPERS.sub("", key)


@dataclass
class Parts:
    main: dict[str, Address]  # the model's state dict, by its own keys
    holder: Any  # the dict that holds them, with what modules note on it
    twins: dict[Address, str] = field(default_factory=dict)  # raw or EMA counterparts of those keys
    others: dict[str, Address] = field(default_factory=dict)  # the tensors of further state dicts
    rest: list[str] = field(default_factory=list)  # the names of all else


def at(tree: Any, address: Address) -> Any:
    for key in address:
        tree = tree[key]
    return tree


def find_parts(saved: Any, source: str, ema: bool = False) -> Parts:
    for model in [saved, *(saved.get(key) for key in RAW_KEYS if isinstance(saved, Mapping))]:
        if isinstance(model, Inert) and "_parameters" in vars(model):  # a whole nn.Module
            raise CodeInPickle(source, type(model).__name__)
    found = dict(_states(saved, ()))
    states = {place: state for place, state in found.items() if _has_weights(state)} or found
    if not states:
        raise ValueError(f"{source} holds no state dict")

    raw, averaged = _raw_and_ema(found)
    if ema and averaged is None:
        raise ValueError(f"{source} holds no EMA weights")
    chosen = averaged if ema else raw
    nested = [place for place in states if place] or [()]
    if chosen is None and len(nested) > 1:  # such as a generator and a critic: one model in parts
        main = {_dotted(a): a for place in states for a in _tensors_at(place, states)}
        return Parts(main, {}, rest=_rest(saved, (), set(main.values())))

    chosen = nested[0] if chosen is None else chosen
    parts = Parts(_entries(chosen, found), found[chosen])
    by_name = {bare_name(key): key for key in parts.main}
    for place in (place for place in states if place[: len(chosen)] != chosen):
        tensors = {bare_name(str(a[-1])): a for a in _tensors_at(place, states)}
        floats = {name for name, address in tensors.items() if _is_float(at(saved, address))}
        paired = place in (raw, averaged) or (place and place[-1] in RAW_KEYS + EMA_KEYS)
        if paired and floats <= by_name.keys():
            parts.twins |= {a: by_name[name] for name, a in tensors.items() if name in by_name}
        else:
            parts.others |= {"/".join([*map(str, place), n]): a for n, a in tensors.items()}
    parts.rest = _rest(saved, (), {*parts.main.values(), *parts.twins, *parts.others.values()})
    return parts


def unwrap(saved: Any, name: str, ema: bool = False) -> State:
    """The model's state dict."""
    return {key: at(saved, place) for key, place in find_parts(saved, name, ema).main.items()}


def _states(value: Any, place: Address) -> Iterator[tuple[Address, Mapping[Any, Any]]]:
    """Each dict of named tensors, but for the optimizer's and the like."""
    if len(place) > DEEPEST or (isinstance(value, Mapping) and "param_groups" in value):
        return
    if isinstance(value, Mapping) and any(
        isinstance(key, str) and _is_tensor(one) for key, one in value.items()
    ):
        yield place, value
    for key, child in _children(value):
        if isinstance(child, Mapping | list) and not NO_WEIGHTS.search(str(key)):
            yield from _states(child, (*place, key))


def _children(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, Mapping):
        return iter(value.items())
    return enumerate(value if isinstance(value, list) else ())


def _raw_and_ema(states: Mapping[Address, Any]) -> tuple[Address | None, Address | None]:
    """Lightning and mmengine keep the EMA in `state_dict`, since that is what people load."""
    if ("state_dict",) in states and ("current_model_state",) in states:
        return ("current_model_state",), ("state_dict",)
    if ("state_dict",) in states and _is_mmengines(states.get(("ema_state_dict",), {})):
        return ("ema_state_dict",), ("state_dict",)

    def first(keys: tuple[str, ...], among: list[Address]) -> Address | None:
        named = [place for place in among if place and place[-1] in keys]
        return min(named, key=lambda place: (len(place), keys.index(place[-1])), default=None)

    within_ema = [place for place in states if set(place[:-1]) & set(EMA_KEYS)]
    raw = first(RAW_KEYS, [place for place in states if place not in within_ema])
    return raw, first(EMA_KEYS, list(states)) or first(RAW_KEYS, within_ema)


def _is_mmengines(state: Mapping[Any, Any]) -> bool:
    return "steps" in state and all(key == "steps" or key.startswith("module.") for key in state)


def _entries(place: Address, states: Mapping[Address, Any]) -> dict[str, Address]:
    keys = [key for key in states[place] if isinstance(key, str)]
    if place == ("ema_state_dict",) and _is_mmengines(states[place]):
        return {key.removeprefix("module."): (*place, key) for key in keys if key != "steps"}
    return {key: (*place, key) for key in keys}


def _tensors_at(place: Address, states: Mapping[Address, Any]) -> list[Address]:
    return [(*place, key) for key, value in states[place].items() if _is_tensor(value)]


def _rest(value: Any, place: Address, taken: set[Address]) -> list[str]:
    if place in taken:
        return []
    if not any(address[: len(place)] == place for address in taken):
        return [_dotted(place)]
    return [name for key, child in _children(value) for name in _rest(child, (*place, key), taken)]


def _dotted(address: Address) -> str:
    return ".".join(bare_name(str(key)) for key in address)


def _has_weights(state: Mapping[Any, Any]) -> bool:
    """More than counters and scores."""
    return any(_is_float(value) and len(value.shape) for value in state.values())


def _is_tensor(value: Any) -> bool:
    return isinstance(value, Tensor | Stored)


def _is_float(value: Any) -> bool:
    return _is_tensor(value) and (value.dtype.is_floating_point or value.dtype.is_complex)
