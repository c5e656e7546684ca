"""Checkpoints of one model, read one at a time and checked against the newest."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .finding import find_checkpoints
from .formats import State, bare_name, read_state, unwrap
from .refusals import refuse_state

Input = Mapping[str, Any] | str | Path


class Series:
    def __init__(
        self, inputs: Sequence[Input] | str | Path, ema: bool = False, k: int | None = None
    ) -> None:
        if isinstance(inputs, Mapping):
            raise ValueError("checkpoints must be a sequence of state dicts or paths, not one dict")
        items: list[Mapping[str, Any] | Path] = []
        for one in [inputs] if isinstance(inputs, str | Path) else inputs:
            items += find_checkpoints([one]) if isinstance(one, str | Path) else [one]
        if not items:
            raise ValueError("there are no checkpoints to average")
        if k is not None and not 1 <= k <= len(items):
            raise ValueError(f"k = {k} must be between 1 and the {len(items)} checkpoints given")
        self.skipped = len(items) - (k or len(items))
        self.items, self.ema = items[self.skipped :], ema

    def __len__(self) -> int:
        return len(self.items)

    def name(self, index: int) -> str:
        item = self.items[index]
        return (
            str(item)
            if isinstance(item, Path)
            else f"checkpoint {self.skipped + index % len(self)}"
        )

    def stored(self, index: int) -> State:
        """With its own keys, unchecked."""
        item = self.items[index]
        if isinstance(item, Path):
            return read_state(item, self.ema)
        return unwrap(item, self.name(index), self.ema)

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        newest = self.stored(-1)
        refuse_state(newest, self.name(-1))
        return {key: tuple(value.shape) for key, value in _tensors(newest).items()}

    def tensors(self, index: int) -> dict[str, Tensor]:
        """By their names without wrappers' prefixes."""
        expected, state, name = self.shapes, self.stored(index), self.name(index)
        tensors = _tensors(state)
        if tensors.keys() != expected.keys():
            refuse_state(state, name)
            key = min(tensors.keys() ^ expected.keys())
            relation = "lacks" if key in expected else "has an extra"
            raise ValueError(f"{name} {relation} {key}, compared with {self.name(-1)}")
        for key, tensor in tensors.items():
            if tuple(tensor.shape) != expected[key]:
                shapes = f"{tuple(tensor.shape)}, but {expected[key]} in {self.name(-1)}"
                raise ValueError(f"{name}: the shape of {key} is {shapes}")
            if tensor.dtype.itemsize == 1:
                refuse_state({key: tensor}, name)
        return tensors

    def require_finite(self, index: int, tensors: Mapping[str, Tensor]) -> None:
        """Infinities may stay where they never change, as in an attention mask."""
        for key, tensor in tensors.items():
            if not is_averaged(tensor) or all_finite(tensor):
                continue
            others = (i for i in {0, len(self) - 1, len(self) // 2} if i != index % len(self))
            if tensor.isnan().any() or not all(
                torch.equal(self.tensors(i)[key].to(tensor), tensor) for i in others
            ):
                raise ValueError(f"{self.name(index)}: {key} holds NaN or infinite values")


def _tensors(state: State) -> dict[str, Tensor]:
    return {bare_name(key): v.detach() for key, v in state.items() if isinstance(v, Tensor)}


def is_averaged(tensor: Tensor) -> bool:
    """Integers and booleans come from the newest checkpoint, bit for bit."""
    return tensor.is_floating_point() or tensor.is_complex()


def all_finite(tensor: Tensor) -> bool:
    return bool(tensor.sum().isfinite() or tensor.isfinite().all())  # the sum is much quicker
