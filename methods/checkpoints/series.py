"""The checkpoints that an average is taken over, each checked against the newest."""

import copy
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..core.progress import progress
from .checkpoint import EMA, Checkpoint
from .consistency import differ, model_difference
from .digests import Digests
from .finding import COPY, Found, Input, find_run
from .ordering import rises, steps_of
from .tensors import LazyTensor, all_finite, is_averaged, same_values

Inputs = Sequence[Input] | str | Path
SMALL_POOL = 2**28  # bytes of checkpoints that are worth keeping in memory
MOST_NAMED = 6
# transformers reads the LayerNorms of BERT's own files under other names than it writes.
OLDER_NAMES = {"LayerNorm.gamma": "LayerNorm.weight", "LayerNorm.beta": "LayerNorm.bias"}


class Series:
    """Checkpoints of one model, oldest first. Each is opened when it is first needed.

    Attributes:
        sources: The checkpoints.
        steps: When each was saved. Where that isn't known, they count from 1.
        unit: What `steps` count: "step", "epoch", or "checkpoint" for their positions.
        skipped: How many older checkpoints were given, and aren't among `sources`.
        found: All that the inputs held.
        ema: Whether the model's tensors are read from the stored EMA.
        has_base: Whether the first is the base of the others, and may lack some of their tensors.
        digests: If set, files are hashed as they are read.
    """

    def __init__(self, found: Found, at_steps: Sequence[float] | None = None) -> None:
        if not found.sources:
            raise ValueError("there are no checkpoints to average")
        self.found, self.sources = found, list(found.sources)
        self.steps, self.unit = self._steps(at_steps)
        self.skipped, self.ema, self.has_base = 0, False, False
        self.digests: Digests | None = None
        self._checked: set[int] = set()
        self._stacks: dict[str, tuple[Tensor, Tensor]] = {}

    def _steps(self, given: Sequence[float] | None) -> tuple[np.ndarray, str]:
        count = len(self.sources)
        if given is not None:
            steps = np.array(given, float)
            if steps.shape != (count,) or not (steps[0] >= 0 and rises(given)):
                raise ValueError(f"at_steps must be {count} rising numbers, from 0 or more")
            return steps, "step"
        facts = [source.facts for source in self.sources]
        stored = [fact.step for fact in facts if fact.step is not None and fact.step >= 0]
        is_after_its_mean = self.first_steps is not None and stored[-2:-1] == stored[-1:]
        if len(stored) == count and rises(stored[:-1] if is_after_its_mean else stored):
            return np.array(stored), "step"
        if all(source.path or source.is_remote for source in self.sources):
            labels = [source.label for source in self.sources]
            if named := steps_of(labels):
                is_epoch = facts[-1].epoch == named[-1] or re.fullmatch(
                    r"(?!.*(step|iter)).*epoch.*", labels[-1].name, re.IGNORECASE
                )
                return np.array(named), "epoch" if is_epoch else "step"
        epochs = [fact.epoch for fact in facts if fact.epoch is not None and fact.epoch >= 0]
        if len(epochs) == count > 1 and rises(epochs):
            return np.array(epochs), "epoch"
        return np.arange(1.0, count + 1), "checkpoint"

    @property
    def first_steps(self) -> np.ndarray | None:
        """Where each interval starts, if these are means of intervals and then the last iterate."""
        *means, last = (source.facts for source in self.sources)
        starts = [mean.first_step for mean in means if mean.step is not None]
        if not starts or None in starts or len(starts) < len(means) or last.first_step is not None:
            return None
        return np.array(starts)

    def by_length(self, coefficients: np.ndarray) -> np.ndarray:
        """Coefficients that count files, made to count steps where the files are interval means.

        The last iterate stands for the steps since the last mean, which may be none. It also keeps
        what it was given beyond its neighbour's share, as in a blend.
        """
        first_steps = self.first_steps
        if first_steps is None or self.unit != "step" or coefficients.min() < 0:
            return coefficients
        lengths = np.append(self.steps[:-1] - first_steps + 1, self.steps[-1] - self.steps[-2])
        own = np.zeros(len(self))
        own[-1] = max(0, coefficients[-1] - coefficients[-2])
        shared = (coefficients - own) * lengths
        if not shared.any():
            return coefficients
        return own + shared * (coefficients - own).sum() / shared.sum()

    def last(self, k: int) -> "Series":
        """The newest k of them."""
        if not 1 <= k <= len(self):
            raise ValueError(f"k = {k} must be between 1 and the {len(self)} checkpoints given")
        series = copy.copy(self)
        series.sources, series.steps = self.sources[-k:], self.steps[-k:]
        series.skipped = self.skipped + len(self) - k
        series._checked, series._stacks = set(), {}
        return series

    def of_the_ema(self) -> "Series":
        """The same checkpoints, read from their stored EMA."""
        if not self.newest.has_ema:
            raise ValueError(f"{self.name(-1)} holds no EMA weights beside its raw ones")
        series = copy.copy(self)
        series.ema, series._stacks = True, self._stacks
        vars(series).pop("moved", None)
        return series

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_stacks": {}}

    def __len__(self) -> int:
        return len(self.sources)

    @property
    def ingredients(self) -> list[int]:
        """The positions of all but the base."""
        return list(range(1 if self.has_base else 0, len(self)))

    def name(self, index: int) -> str:
        """What messages call a checkpoint."""
        return self.sources[index].name

    @property
    def newest(self) -> Checkpoint:
        """The checkpoint whose form an average takes."""
        return self.sources[-1].open()

    def checkpoint(self, index: int) -> Checkpoint:
        """Open a checkpoint, and check that it is of the newest's model."""
        index %= len(self)
        opened = self.sources[index].open()
        if index not in self._checked and not self._is_base(index):
            if cause := model_difference(opened, self.newest):
                raise ValueError(cause)
            self._checked.add(index)
        return opened

    def _is_base(self, index: int) -> bool:
        return self.has_base and index == 0

    def require_unchanged(self) -> None:
        """Raise ValueError if a trainer has removed or replaced a checkpoint meanwhile."""
        for source in self.sources:
            source.require_unchanged()

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shapes of the model's tensors, by their names."""
        return {name: self.newest.tensors[name].shape for name in self.newest.names}

    @cached_property
    def owners(self) -> dict[str, str]:
        """The first name of each tensor, which is its own unless it is tied."""
        return {name: self.newest.ties.get(name, name) for name in self.newest.tensors}

    def _stored_as(self, name: str) -> str:
        return f"{EMA}/{name}" if self.ema and f"{EMA}/{name}" in self.newest.tensors else name

    def find(self, index: int, name: str) -> LazyTensor | None:
        """A checkpoint's counterpart of the newest's tensor, if it has one of that shape."""
        name = self._stored_as(name)
        is_base = self._is_base(index % len(self))
        tensors = self._base_tensors if is_base else self.checkpoint(index).tensors
        tensor = tensors.get(name) or tensors.get(self.owners[name])
        return tensor if tensor and tensor.shape == self.newest.tensors[name].shape else None

    def tensor(self, index: int, name: str) -> LazyTensor:
        """Like `find`. The newest's tensor stands in for one that a base lacks."""
        tensor = self.find(index, name)
        if tensor is None and not self._is_base(index):
            raise ValueError(f"{self.name(index)} lacks {self._stored_as(name)}")
        return tensor or self.newest.tensors[self._stored_as(name)]

    @cached_property
    def _base_tensors(self) -> Mapping[str, LazyTensor]:
        """The base's tensors under the newest's names, which a head may have put a prefix on."""
        if self.newest.lora_layers and not self.checkpoint(0).lora_layers:
            return {}  # the base of an adapter is its update of zero
        tensors = {}
        for name, tensor in self.checkpoint(0).tensors.items():
            for older, newer in OLDER_NAMES.items():
                name = name.replace(older, newer)
            tensors[name] = tensor
        readings = [tensors]
        for prefix in {name.partition(".")[0] + "." for name in self.shapes}:
            readings.append({prefix + name: tensor for name, tensor in tensors.items()})
        for prefix in {name.partition(".")[0] + "." for name in tensors}:
            readings.append({name.removeprefix(prefix): t for name, t in tensors.items()})

        def shared(reading: Mapping[str, LazyTensor]) -> int:
            fitting = [t for name, t in reading.items() if self.shapes.get(name) == t.shape]
            return sum(tensor.size for tensor in fitting)

        best = max(readings, key=shared)
        if 2 * shared(best) < shared({name: self.newest.tensors[name] for name in self.shapes}):
            raise ValueError(f"{self.name(0)} is no base of {self.name(-1)}: few tensors match")
        return best

    @cached_property
    def moved(self) -> set[str]:
        """The model's tensors that aren't equal in every checkpoint. Of a single one, all."""
        moved = set()
        with progress("looking for frozen tensors", len(self.shapes)) as advance:
            for name in self.shapes:
                if len(self) == 1 or self.differs(name, range(len(self))):
                    moved.add(name)
                advance(1)
        return moved

    def differs(self, name: str, indices: Iterable[int]) -> bool:
        """Whether a tensor has other values in some of those checkpoints than in the rest."""
        tensors = [self.tensor(index, name) for index in indices]
        return differ(tensors, glance=True) or differ(tensors)

    def keep_in_memory(self, names: Iterable[str]) -> None:
        """Read these tensors once, if they are small enough. That pays if many means follow."""
        tensors = {name: self.tensor(-1, name) for name in names}
        tensors = {name: t for name, t in tensors.items() if t.dtype.is_floating_point}
        size = sum(tensor.size * max(4, tensor.dtype.itemsize) for tensor in tensors.values())
        held = sum(offsets.nbytes for _, offsets in self._stacks.values())
        if held + len(self) * size > SMALL_POOL:
            return
        with progress("reading the checkpoints", len(tensors)) as advance:
            for name, tensor in tensors.items():
                self._stack(name, tensor)
                advance(1)

    def _stack(self, name: str, newest: LazyTensor) -> None:
        last = newest.read().to(torch.promote_types(newest.dtype, torch.float32))
        if last.layout != torch.strided or self._stored_as(name) in self._stacks:
            return
        offsets = last.new_empty((len(self), *last.shape))
        for index in range(len(self)):
            offsets[index] = self.tensor(index, name).read().to(last) - last
        if all_finite(offsets):
            self._stacks[self._stored_as(name)] = last, offsets

    def release(self) -> None:
        """Free what `keep_in_memory` holds."""
        self._stacks.clear()

    def stack(self, name: str) -> tuple[Tensor, Tensor] | None:
        """If a tensor is kept in memory: the newest's, and each checkpoint's difference from it."""
        return self._stacks.get(self._stored_as(name))

    def require_finite(self, index: int, name: str) -> None:
        """Raise ValueError for a NaN, or an infinity that isn't constant like a mask's."""
        tensor = self.tensor(index, name).read()
        if not is_averaged(tensor) or all_finite(tensor):
            return
        others = {0, len(self) - 1, len(self) // 2} - {index % len(self)}
        is_constant = all(same_values(self.tensor(i, name).read(), tensor) for i in others)
        if not (is_constant and same_values(tensor, tensor)):
            raise ValueError(f"{self.name(index)}: {name} holds NaN or infinite values")


def over_intervals(
    coefficients_at: Callable[[np.ndarray], np.ndarray], first_step: float, ends: np.ndarray
) -> np.ndarray:
    """A rule's coefficients for intervals with these last steps, the oldest from `first_step`.

    The rule weighs the steps since the checkpoint before, so it is shown one before the oldest.
    """
    if not ends[-1]:  # nothing has been trained
        return np.eye(len(ends))[-1]
    coefficients = coefficients_at(np.append(max(0, first_step - 1), ends))[1:]
    return coefficients / coefficients.sum()


def open_series(
    checkpoints: Inputs | Series,
    k: int | None = None,
    ema: bool = False,
    at_steps: Sequence[float] | None = None,
    sort: bool = False,
) -> Series:
    """Find the checkpoints of a run, and warn of any that are left out.

    Args:
        checkpoints: A folder, a glob or a Hub reference, or several of those, files or state
            dicts. A `Series` stays as it is.
        k: How many of the newest to keep.
        ema: Whether to read the stored EMA weights.
        at_steps: When each was saved.
        sort: Whether to order several inputs, as is always done within a folder.

    Returns:
        The series.
    """
    if isinstance(checkpoints, Mapping):
        raise ValueError("checkpoints must be a sequence of state dicts or paths, not one dict")
    if isinstance(checkpoints, Series):
        series = checkpoints
    else:
        inputs = [checkpoints] if isinstance(checkpoints, str | Path) else list(checkpoints)
        series = Series(find_run(inputs, sort), at_steps)
        left_out = series.found.left_out.items()
        notes = [f"{name}, as {why}" for name, why in left_out if COPY not in why]
        if notes:
            more = f"; and {len(notes) - MOST_NAMED} more" if len(notes) > MOST_NAMED else ""
            warnings.warn(f"left out: {'; '.join(notes[:MOST_NAMED])}{more}", stacklevel=3)
    series = series if k is None else series.last(k)
    return series.of_the_ema() if ema else series
