"""Finds the further sets of a model's weights in a checkpoint, such as an EMA, by their shapes."""

import re

import torch

from .state_dicts import STATISTICS, Entry, StateDict, bare_name, weights_in
from .tensors import as_lazy

EMA_HINT = re.compile(r"(?<![a-z])(ema|swa|avg|averaged?|shadow)(?![a-z])", re.IGNORECASE)
NEAR = 0.7  # of the norm; two initialisations are 1.4 apart, and an optimizer's moments 1
SAMPLE, SAMPLED_TENSORS = slice(0, 1024), 8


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
        matched, start = {}, 0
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
    places, end = [], len(shapes)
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
