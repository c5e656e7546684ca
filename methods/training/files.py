"""One recorded file: its name, its mark, and its tensors.

It is a state dict from `torch.save` or, for a sharded model, a folder in torch's distributed
format (DCP), into which each rank writes its own shards.
"""

import copy
import json
import re
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..checkpoints.checkpoint import Checkpoint
from ..checkpoints.formats import format_of
from ..checkpoints.formats.distributed import Chunked
from ..checkpoints.outputs import manifest_path
from ..checkpoints.state_dicts import State, bare_name
from ..checkpoints.tensors import LazyTensor, as_lazy
from ..checkpoints.trainers.recorded import MARK_FILE, MARK_KEY, mark_of
from .ranks import Ranks, local_box, memory_of, sharded_like

NAME = re.compile(r"(?:step|mean-(?P<first>\d{9,}))-(?P<step>\d{9,})(\.pt)?")


@dataclass(frozen=True)
class Recording:
    """A file that is named as we name ours."""

    path: Path
    step: int  # of its weights, or the last of its mean
    first_step: int | None  # of its mean; None for the weights of one step

    def mark(self) -> dict[str, Any]:
        """What it says of itself. That is nothing if it is of an earlier release, or damaged."""
        try:
            contents = format_of(self.path).open(self.path)
        except (ValueError, FileNotFoundError):
            return {}
        return mark_of(self.path, contents)

    def placed_in(self, folder: Path) -> "Recording":
        """The same name and steps, in another folder."""
        return replace(self, path=folder / self.path.name)


def file_name(step: int, first_step: int | None, is_sharded: bool) -> str:
    """The name for the weights of a step, or for the mean from `first_step` to it."""
    stem = f"step-{step:09d}" if first_step is None else f"mean-{first_step:09d}-{step:09d}"
    return stem if is_sharded else f"{stem}.pt"


def recordings_in(folder: Path) -> list[Recording]:
    """The recordings in a folder, oldest first. An average that was written there is none."""
    found = []
    for path in folder.iterdir() if folder.is_dir() else ():
        name = NAME.fullmatch(path.name)
        is_ours = name and (path.suffix or (path / MARK_FILE).exists())
        if name and is_ours and not manifest_path(path).exists():
            first_step = None if name["first"] is None else int(name["first"])
            found.append(Recording(path, int(name["step"]), first_step))
    return sorted(found, key=age_order)


def age_order(recording: Recording) -> tuple[int, bool, int]:
    """Sorts from the oldest. A mean comes before the weights of its last step."""
    return recording.step, recording.first_step is None, recording.first_step or 0


def write_marked(state: State, mark: dict[str, Any], path: Path, ranks: Ranks) -> None:
    """Write a state dict with its mark. If it is sharded, every rank must call this."""
    if not ranks.is_sharded:
        marked: Any = OrderedDict(state)
        marked._metadata = OrderedDict(getattr(state, "_metadata", {}), **{MARK_KEY: mark})
        try:
            torch.save(marked, path)
        except RuntimeError as error:  # this is how torch reports a full disk
            raise OSError(f"can't write into {path.parent}: {error}") from error
        return

    import torch.distributed.checkpoint as dcp

    planner = dcp.DefaultSavePlanner(dedup_save_to_lowest_rank=True)
    dcp.save(dict(state), storage_writer=dcp.FileSystemWriter(path), planner=planner)
    if ranks.leads:
        (path / MARK_FILE).write_text(json.dumps(mark) + "\n", "utf-8")


def open_tensors(path: Path) -> dict[str, LazyTensor]:
    """A file's tensors, unread, by their names without wrappers."""
    tree = format_of(path).open(path).tree
    if not isinstance(tree, dict):
        raise ValueError(f"{path} holds no state dict")
    tensors = {key: value for key, value in tree.items() if isinstance(value, Tensor | LazyTensor)}
    return {bare_name(str(key)): as_lazy(tensor) for key, tensor in tensors.items()}


def read_like(
    checkpoint: Checkpoint, weight_set: str, state: State, required: Iterable[str]
) -> State:
    """Read one of a checkpoint's sets of weights, with the names and shards of a live state dict.

    A file may have one name of a tied tensor, and may lack any tensor that isn't `required`.
    """
    read = {}
    weights = checkpoint.weights(weight_set)
    for name, live in state.items():
        stored = weights.get(name)
        if isinstance(live, Tensor) and stored and stored.shape == tuple(live.shape):
            read[memory_of(live)] = sharded_like(read_shard(stored, live).clone(), live)
    for name in required:
        if memory_of(state[name]) not in read:
            raise ValueError(f"{checkpoint.name} lacks the model's {name}")
    result = copy.copy(state)
    for name, live in state.items():
        if isinstance(live, Tensor):
            result[name] = read.get(memory_of(live), live)
    return result


def read_shard(stored: LazyTensor, like: Tensor) -> Tensor:
    """Read the part of a stored tensor that this rank has of `like`, however it was sharded."""
    box = local_box(like)
    if not isinstance(stored, Chunked):
        return stored.read()[box]
    shard = torch.empty([side.stop - side.start for side in box], dtype=stored.dtype)
    for chunk, segment in zip(stored.chunks, stored.segments, strict=True):
        shared = [
            slice(max(ours.start, theirs.start), min(ours.stop, theirs.stop))
            for ours, theirs in zip(box, chunk.box, strict=True)
        ]
        if all(side.start < side.stop for side in shared):
            values = segment.whole().reshape(chunk.sizes)
            shard[_within(box, shared)] = values[_within(chunk.box, shared)]
    return shard


def _within(box: tuple[slice, ...], part: list[slice]) -> tuple[slice, ...]:
    """A part of a box, counted from that box's corner."""
    pairs = zip(box, part, strict=True)
    return tuple(slice(side.start - outer.start, side.stop - outer.start) for outer, side in pairs)
