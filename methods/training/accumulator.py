"""The one copy that a running average holds: a mean of this rank's part of what trains."""

import math
from collections.abc import Iterable
from pathlib import Path

import torch
from torch import Tensor, nn

from ..checkpoints.state_dicts import State, tensors_of
from ..checkpoints.torch_state import has_no_valid_mean
from .files import open_tensors, read_shard
from .ranks import local, memory_of, sharded_like


class Accumulator:
    """A mean, in float32 or better, of the parameters that move and the buffers that are floats."""

    def __init__(self, device: torch.device | None) -> None:
        self.means: dict[str, Tensor] = {}  # tied tensors have one, under their first name
        self._device = device
        self._masks: set[str] = set()  # buffers with infinities, whose mean would be NaN
        self._sums: dict[str, float] = {}  # of the parameters that haven't moved so far

    def follow(self, model: nn.Module, state: State) -> None:
        """Take in what trains now. A tensor that was frozen so far starts at its present value."""
        trained = {memory_of(p) for p in model.parameters() if p.requires_grad}
        buffers = {memory_of(buffer) for buffer in model.buffers() if buffer.is_floating_point()}
        for name, first_name in _first_names(state).items():
            if name != first_name or name in self.means or name in self._masks:
                continue
            memory = memory_of(state[name])
            if memory in buffers and not has_no_valid_mean(name, state):
                if not local(state[name]).isfinite().all():
                    self._masks.add(name)
                    continue
            elif memory not in trained:
                is_float = state[name].is_floating_point() and state[name].element_size() > 1
                if is_float and memory not in buffers and name not in self._sums:
                    (self._sums[name],) = sums_of([state[name]])
                continue
            self.include([name], state)

    def moved_by_hand(self, state: State) -> list[str]:
        """The parameters without a gradient that have changed, as a codebook's may."""
        names = [name for name in self._sums if name not in self.means and name in state]
        sums = sums_of([state[name] for name in names])
        return [
            name for name, now in zip(names, sums, strict=True) if abs(now - self._sums[name]) > 0
        ]

    def include(self, names: Iterable[str], state: State) -> None:
        """Keep a mean of these tensors from now on."""
        for name in names:
            shard = local(state[name])
            dtype = torch.promote_types(shard.dtype, torch.float32)
            self.means[name] = shard.to(self._device or shard.device, dtype, copy=True)

    def add(self, state: State, share: float) -> None:
        """Move the mean that share of the way to the live weights."""
        for name, mean in self.means.items():
            if name not in state or local(state[name]).shape != mean.shape:
                raise ValueError(f"{name} has changed its shape or gone, so it has no mean")
            _blend(mean, local(state[name]), share)

    def add_file(self, path: Path, state: State, share: float) -> None:
        """Move the mean that share of the way to a file's, reading a tensor at a time."""
        stored = open_tensors(path)
        for name, mean in self.means.items():
            _blend(mean, read_shard(stored[name], state[name]), share)

    def as_state(self, state: State) -> State:
        """The live state dict with the means in it. What has no mean stays as it is now."""
        means = {name: sharded_like(mean, state[name]) for name, mean in self.means.items()}
        with_means = state.copy()
        with_means._metadata = getattr(state, "_metadata", {})  # pyright: ignore[reportAttributeAccessIssue]
        for name, first_name in _first_names(state).items():
            with_means[name] = means.get(first_name, state[name])
        return with_means


def sums_of(tensors: Iterable[Tensor]) -> list[float]:
    """Sum each tensor, without a wait for the device after each."""
    shards = [local(tensor) for tensor in tensors]
    sums = [
        shard.sum(dtype=torch.promote_types(shard.dtype, torch.float32)).real for shard in shards
    ]
    return torch.stack([one.to(sums[0]) for one in sums]).tolist() if sums else []


def are_finite(tensors: Iterable[Tensor]) -> bool:
    """Whether they hold no NaN and no infinity."""
    return all(map(math.isfinite, sums_of(tensors)))


def _blend(mean: Tensor, values: Tensor, share: float) -> None:
    if share == 1:  # whatever it held, even NaN
        mean.copy_(values)
    else:
        mean.lerp_(values.to(mean.device).to(mean.dtype), share)


def _first_names(state: State) -> dict[str, str]:
    """For each tensor's name, the first name of the same tensor."""
    first = {}
    tensors = tensors_of(state)
    return {name: first.setdefault(memory_of(tensor), name) for name, tensor in tensors.items()}
