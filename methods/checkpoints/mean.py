"""The weighted mean of checkpoints, with one of them in memory at a time."""

import copy
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from .formats import State, bare_name
from .series import Series, all_finite, is_averaged

CHUNK = 2**18  # low-precision tensors are widened this many elements at a time


def weighted_mean(series: Series, coefficients: np.ndarray) -> State:
    """It has the newest checkpoint's keys, dtypes and ties."""
    state, owners = _template(series)
    sums: dict[str, Tensor] = {}
    convex = coefficients.min() >= 0 and np.isclose(coefficients.sum(), 1)
    used, seen = np.flatnonzero(coefficients).tolist(), 0.0
    for index in used:
        seen += (weight := float(coefficients[index]))
        _accumulate(
            sums, series.tensors(index), set(owners.values()), weight, seen if convex else None
        )

    for key in [key for key, total in sums.items() if not all_finite(total)]:
        for index in used:  # only now is it worth looking for the cause
            series.require_finite(index, {key: series.tensors(index)[key]})
        sums[key] = series.tensors(-1)[key].clone()
    for key, owner in owners.items():
        sums[owner] = state[key] = sums[owner].to(state[key].dtype)
    return state


def _template(series: Series) -> tuple[State, dict[str, str]]:
    """The newest state without the averaged data, and the first name of each tied tensor."""
    state, owners, first_names = copy.copy(series.stored(-1)), {}, {}
    for key, value in state.items():
        if isinstance(value, Tensor) and is_averaged(value):
            place = value.data_ptr(), value.shape, value.stride(), value.dtype
            owners[key] = first_names.setdefault(place, bare_name(key))
    for key, value in state.items():
        if isinstance(value, Tensor):
            state[key] = value.new_empty(0) if key in owners else value.detach().clone()
    return state, owners


def _accumulate(
    sums: dict[str, Tensor],
    tensors: dict[str, Tensor],
    keys: set[str],
    weight: float,
    seen: float | None,
) -> None:
    for key in keys:
        tensor = tensors[key]
        if key not in sums:
            wide = torch.promote_types(tensor.dtype, torch.float32)
            sums[key] = tensor.to(wide, copy=True, memory_format=torch.contiguous_format)
            if seen is None:
                sums[key] *= weight
            continue
        for total, part in _chunks(sums[key], tensor):
            if seen is None:
                total.add_(part.to(total), alpha=weight)
            else:  # a running mean leaves constant tensors exactly as they are
                total.lerp_(part.to(total), weight / seen)


def _chunks(total: Tensor, tensor: Tensor) -> Iterable[tuple[Tensor, Tensor]]:
    if tensor.dtype == total.dtype:
        return [(total, tensor)]
    return zip(total.view(-1).split(CHUNK), tensor.reshape(-1).split(CHUNK), strict=True)
