"""Checkpoints of one model, each checked against the newest when it is first opened."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .checkpoint import Checkpoint
from .digests import Digests
from .finding import find_checkpoints
from .ordering import in_order, says_order, steps_of
from .parts import State
from .progress import progress
from .sameness import require_same_model
from .stored import Held, Stored

Input = Mapping[str, Any] | str | Path
GLANCE = slice(0, 1024)  # enough to tell most tensors that differ


class Series:
    def __init__(
        self,
        inputs: Sequence[Input] | str | Path,
        ema: bool = False,
        k: int | None = None,
        *,
        at_steps: Sequence[float] | None = None,
        sort: bool = False,
    ) -> None:
        """`sort` orders several paths by their names, as is always done within a folder."""
        if isinstance(inputs, Mapping):
            raise ValueError("checkpoints must be a sequence of state dicts or paths, not one dict")
        inputs = [inputs] if isinstance(inputs, str | Path) else inputs
        items: list[Any] = []
        self.unordered: Path | None = None  # a folder or glob whose names have no order
        for one in inputs:
            found = find_checkpoints([one]) if isinstance(one, str | Path) else []
            items += found or [one]
            self.unordered = self.unordered if says_order(found) else Path(str(one))
        if not items:
            raise ValueError("there are no checkpoints to average")
        if k is not None and not 1 <= k <= len(items):
            raise ValueError(f"k = {k} must be between 1 and the {len(items)} checkpoints given")
        items = in_order(items) if sort and len(inputs) > 1 else items
        self.paths: list[Path] = [item for item in items if isinstance(item, Path)]
        self.skipped = len(items) - (k or len(items))
        self.items: list[Mapping[str, Any] | Path] = items[self.skipped :]
        self.steps = self._steps(at_steps, len(items))[self.skipped :]
        self.ema = ema
        self.digests: Digests | None = None  # if set, files are hashed as they are read
        self._opened: dict[int, Checkpoint] = {}
        self._nearer: dict[tuple[int, str], Stored] = {}

    def _steps(self, given: Sequence[float] | None, count: int) -> np.ndarray:
        if given is None:
            named = steps_of(self.paths) if len(self.paths) == count else None
            return np.array(named or range(1, count + 1), float)
        steps = np.array(given, float)
        if steps.shape != (count,) or not (steps[0] >= 0 and (np.diff(steps) > 0).all()):
            raise ValueError(f"at_steps must be {count} rising numbers, from 0 or more")
        return steps

    def __len__(self) -> int:
        return len(self.items)

    def name(self, index: int) -> str:
        item = self.items[index]
        position = self.skipped + index % len(self)
        return str(item) if isinstance(item, Path) else f"checkpoint {position}"

    def unopened(self) -> "Series":
        """The same, without what has been read."""
        fresh = copy.copy(self)
        fresh.digests, fresh._opened, fresh._nearer = None, {}, {}
        return fresh

    def checkpoint(self, index: int) -> Checkpoint:
        index %= len(self)
        if index not in self._opened:
            opened = Checkpoint(self.items[index], self.name(index), self.ema)
            if index < len(self) - 1:
                require_same_model(opened, self.checkpoint(-1))
            self._opened[index] = opened
        return self._opened[index]

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of the model's tensors, by their names without wrappers' prefixes."""
        newest = self.checkpoint(-1)
        return {name: newest.tensors[name].shape for name in newest.names}

    @cached_property
    def owners(self) -> dict[str, str]:
        """The first name of each tensor, which is its own unless it is tied."""
        first, tensors = {}, self.checkpoint(-1).tensors
        return {name: first.setdefault(stored.place, name) for name, stored in tensors.items()}

    def source(self, index: int, name: str) -> Stored:
        nearer = self._nearer.get((index % len(self), self.owners[name]))
        return nearer or self.checkpoint(index).tensors[name]

    def hold(self, index: int, name: str, copied: Stored) -> None:
        """From now on, read this tensor from a copy."""
        self._nearer[index, self.owners[name]] = copied

    def hold_in_memory(self, names: Iterable[str]) -> None:
        """Those that have no copy yet."""
        for name in names:
            for index in range(len(self)):
                if (index, self.owners[name]) not in self._nearer:
                    self.hold(index, name, Held(self.source(index, name).read()))

    def stored(self, index: int) -> State:
        """With its own keys."""
        return self.checkpoint(index).state()

    def tensors(self, index: int) -> dict[str, Tensor]:
        return {name: self.source(index, name).read() for name in self.shapes}

    @cached_property
    def moved(self) -> set[str]:
        """The model's tensors that aren't equal in every checkpoint. Of a single one, all."""
        moved = set()
        with progress("looking for frozen tensors", len(self.shapes)) as advance:
            for name in self.shapes:
                if len(self) == 1 or self.differs(name):
                    moved.add(name)
                advance(1)
        return moved

    def differs(self, name: str) -> bool:
        return self._differs(name, GLANCE) or self._differs(name, None)

    def _differs(self, name: str, span: slice | None) -> bool:
        sources = [self.source(index, name) for index in range(len(self))]
        if span and not all(source.divisible for source in sources):
            return False
        newest = sources.pop().read(span)
        return not all(same_values(source.read(span), newest) for source in sources)

    def require_finite(self, index: int, tensors: Mapping[str, Tensor]) -> None:
        """Infinities may stay where they never change, as in an attention mask."""
        for key, tensor in tensors.items():
            if not is_averaged(tensor) or all_finite(tensor):
                continue
            others = (i for i in {0, len(self) - 1, len(self) // 2} if i != index % len(self))
            if not all(same_values(self.source(i, key).read(), tensor) for i in others) or (
                not same_values(tensor, tensor)
            ):
                raise ValueError(f"{self.name(index)}: {key} holds NaN or infinite values")


def is_averaged(tensor: Tensor | Stored) -> bool:
    """Integers and booleans come from the newest checkpoint, bit for bit."""
    return tensor.dtype.is_floating_point or tensor.dtype.is_complex


def all_finite(tensor: Tensor) -> bool:
    if tensor.layout != torch.strided:
        tensor = tensor.to_sparse_coo().coalesce().values()
    return bool(tensor.sum().isfinite() or tensor.isfinite().all())  # the sum is much quicker


def same_values(one: Tensor, other: Tensor) -> bool:
    if one.layout == other.layout == torch.strided:
        return torch.equal(one.to(other), other)
    return not (one.to_sparse_coo() - other.to_sparse_coo()).coalesce().values().any()
