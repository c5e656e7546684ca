"""Whether a model that starts recording carries on the run that its folder holds."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path

from torch import Tensor

from ..checkpoints.checkpoint import Checkpoint
from ..checkpoints.consistency import TENSORS, unrelated
from ..checkpoints.lora import PART_OF_AN_ADAPTER
from ..checkpoints.state_dicts import State, bare_name, tensors_of
from ..checkpoints.tensors import LazyTensor, same_values
from .files import Recording, open_tensors, read_shard
from .ranks import local

CHECKPOINTS = "checkpoints"  # a kind of run, which is also that of files with no mark
MEANS = "means"
# A kill can fall between a trainer's checkpoint and our file, so one file may be missing.
SPACINGS_WITHIN_REACH = 2
FAR = 4  # times the distance that the means cover, which no single step goes


def why_another_run(
    recordings: list[Recording], state: State, step: int, kind: str, every: int
) -> str | None:
    """Say why a model that has come with `step` can't be carrying on from some recordings.

    `every` is the spacing of files that don't hold theirs. It returns None if the model can.
    """
    earlier = [recording for recording in recordings if recording.step < step]
    if step <= 1:
        return "training has started again"
    if not earlier:
        return f"training has gone back to step {step}, before all of them"
    nearest = earlier[-1]
    mark = nearest.mark()
    if mark.get("kind", CHECKPOINTS) != kind:
        return f"they are no {kind}"

    spacing = mark.get("spacing", every)
    if not mark and len(earlier) > 1:
        spacing = nearest.step - earlier[-2].step
    if nearest is recordings[-1] and step > nearest.step + SPACINGS_WITHIN_REACH * spacing:
        return f"they end at step {nearest.step}, and training is at step {step}"

    try:
        stored = open_tensors(nearest.path)
    except ValueError as error:
        return str(error)
    live = {bare_name(key): value for key, value in tensors_of(state).items()}
    cause = model_difference(stored, live) or _weight_difference(stored, live, nearest.path.name)
    if cause or kind != MEANS or nearest.step != step - 1 or len(earlier) < 3:
        return cause
    if distance_to(nearest.path, state) > FAR * _between(earlier[0].path, nearest.path, live) > 0:
        return f"the weights are far from those of {nearest.path.name}, one step earlier"
    return None


def distance_to(path: Path, state: State) -> float:
    """Measure how far a few of a file's matrices are from the live ones."""
    live = {bare_name(key): value for key, value in tensors_of(state).items()}
    return _between(path, None, live)


def _between(first: Path, second: Path | None, live: Mapping[str, Tensor]) -> float:
    """The distance between two files' samples of this rank's shards. None is the live model."""
    try:
        files = [open_tensors(path) for path in (first, second) if path]
    except ValueError:
        return math.inf
    if any(model_difference(stored, live) for stored in files):
        return math.inf
    squares = 0.0
    for name in _sampled(live):
        shards = [read_shard(stored[name], live[name]) for stored in files] + [local(live[name])]
        squares += float((shards[0].float() - shards[1].cpu()).square().sum())
    return math.sqrt(squares)


def _sampled(live: Mapping[str, Tensor]) -> list[str]:
    """A few of the matrices, which include the last."""
    matrices = []
    for name, tensor in live.items():
        is_matrix = tensor.ndim > 1 and tensor.is_floating_point() and tensor.element_size() > 1
        if is_matrix and not tensor.is_sparse:
            matrices.append(name)
    return matrices[:: -max(1, len(matrices) // TENSORS)]


def model_difference(
    stored: Mapping[str, LazyTensor | Tensor], live: Mapping[str, Tensor]
) -> str | None:
    """Why a file's tensors are those of another model, going by their names and shapes."""
    if odd := stored.keys() ^ live.keys():
        return f"they are of another model, as only one of the two has {min(odd)}"
    for name, tensor in live.items():
        if stored[name].shape != tuple(tensor.shape):
            return f"they are of another model, in which {name} has the shape {stored[name].shape}"
    return None


def has_values(path: Path, state: State, names: Iterable[str]) -> bool:
    """Whether a file is of this model, and has this rank's values under those names."""
    stored = open_tensors(path)
    live = tensors_of(state)
    return model_difference(stored, live) is None and all(
        same_values(read_shard(stored[name], live[name]), local(live[name]).cpu()) for name in names
    )


def _weight_difference(
    stored: dict[str, LazyTensor], live: dict[str, Tensor], file_name: str
) -> str | None:
    whole = {name: tensor for name, tensor in live.items() if not PART_OF_AN_ADAPTER.search(name)}
    before = {}
    now = {}
    for number, name in enumerate(_sampled(whole)):
        before[f"matrix{number}"] = read_shard(stored[name], live[name])
        now[f"matrix{number}"] = local(live[name])
    if not now:
        return None
    return unrelated([Checkpoint(before, file_name), Checkpoint(now, "the model")])
