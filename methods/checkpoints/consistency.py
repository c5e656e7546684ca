"""Whether checkpoints are of the same model, are copies of each other, or look like one run."""

import filecmp
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .checkpoint import Checkpoint
from .folders import read_json
from .sources import Source
from .tensors import LazyTensor, same_values
from .torch_state import is_extra_state

VOCABULARY = re.compile(r"tokenizer\.json|vocab\.(json|txt)|added_tokens\.json|.*\.(model|spm)")
# Settings that change what the same weights compute.
MEANING = re.compile(
    r"model_type|id2label|label_names|architecture|.*heads?|.*_act|activation.*|rope_.*|rotary_.*"
    r"|peft_type|base_model_name_or_path|r|lora_alpha|use_rslora|(rank|alpha)_pattern"
)
GLANCE = slice(0, 1024)  # enough to tell most tensors that differ
TENSORS = 8  # in the sample of each checkpoint
ELEMENTS = 2048  # of each of those
FEWEST_ELEMENTS = 128
UNRELATED = 0.3  # two initialisations have a correlation near 0, and neighbours in a run near 1
JUMP = 2.0  # times the distance that one run would give
ONE_WAY = 0.7  # the cosine between successive moves; a random walk's is 0, and jitter's -0.5
COPYING_SECONDS = 60  # with the rate below, a slow copy of a folder takes no longer
COPYING_BYTES_PER_SECOND = 10e6


def model_difference(older: Checkpoint, newest: Checkpoint) -> str | None:
    """Why two checkpoints aren't of the same model, even if their tensors might add up."""
    if older.folder and newest.folder and older.folder != newest.folder:
        cause = _file_difference(older.folder, newest.folder)
        if cause:
            return cause
    expected = set(newest.names)
    # One format stores a tied tensor under each of its names, and another under the first alone.
    if odd := (set(older.names) ^ expected) - older.ties.keys() - newest.ties.keys():
        relation = "lacks" if min(odd) in expected else "has an extra"
        return f"{older.name} {relation} {min(odd)}, compared with {newest.name}"
    for name in (name for name in newest.names if name in older.tensors):
        shape = older.tensors[name].shape
        expected_shape = newest.tensors[name].shape
        if shape != expected_shape and not is_extra_state(name):
            shapes = f"{shape}, but {expected_shape} in {newest.name}"
            return f"{older.name}: the shape of {name} is {shapes}"
    return None


def has_same_weights(first: Mapping[str, LazyTensor], second: Mapping[str, LazyTensor]) -> bool:
    """Whether the second has all of the first's tensors, with the same values."""
    if any(name not in second or second[name].shape != t.shape for name, t in first.items()):
        return False
    pairs = [(tensor, second[name]) for name, tensor in first.items()]
    return not (any(differ(pair, glance=True) for pair in pairs) or any(map(differ, pairs)))


def differ(tensors: Sequence[LazyTensor], glance: bool = False) -> bool:
    """Whether any of these has other values than the last. A glance reads only their starts."""
    if glance and not all(tensor.divisible for tensor in tensors):
        return False
    span = GLANCE if glance else None
    *others, last = tensors
    expected = last.read(span)
    for tensor in others:
        narrow, wide = sorted((tensor.read(span), expected), key=lambda t: t.dtype.itemsize)
        if not same_values(wide, narrow):
            return True
    return False


def why_not_one_run(
    sources: Sequence[Source], steps: np.ndarray, used: Sequence[int], is_order_given: bool
) -> str | None:
    """Return the first sign of a second run among checkpoints of one model, as a clause.

    Only those that are `used` are downloaded. If the order is given, the files' times don't count.
    """
    marked = [source for source in sources if source.facts.run]
    for older, newer in pairwise(marked):
        if older.facts.run != newer.facts.run[: len(older.facts.run)]:
            return f"{older.name} and {newer.name} are of two runs, as their trainer's logs show"

    needed = {*used, *range(len(sources))[-2:]}
    newest = sources[-1].open()
    read = []
    for i, source in enumerate(sources):
        is_at_hand = not (source.is_remote or source.problem())
        if i in needed or (is_at_hand and not model_difference(source.open(), newest)):
            read.append(i)
    checkpoints = [sources[i].open() for i in read]

    # At the start of training, weights move so fast that neighbours may be unrelated.
    correlations = _correlations(checkpoints)
    start = 0
    while start < len(correlations) and correlations[start] < UNRELATED:
        if read[start] in needed:
            break
        start += 1
    cause = unrelated(checkpoints[start:]) or _out_of_line(checkpoints[start:])
    is_means = any(source.facts.first_step for source in sources)  # those are written in any order
    if cause or is_order_given or is_means or sources[-1].is_remote:
        return cause
    return _written_over([sources[i] for i in read], steps[read])


def unrelated(checkpoints: Sequence[Checkpoint]) -> str | None:
    """Why two neighbours among these can't come from one run or one base, by their weights."""
    for i, correlation in enumerate(_correlations(checkpoints)):
        if correlation < UNRELATED:
            names = f"{checkpoints[i].name} and {checkpoints[i + 1].name}"
            return f"the weights of {names} have a correlation of only {correlation:.2f}"
    return None


def _correlations(checkpoints: Sequence[Checkpoint]) -> np.ndarray:
    directions = _unit(_samples(checkpoints))
    return (directions[:-1] * directions[1:]).sum(axis=1)


def _out_of_line(checkpoints: Sequence[Checkpoint]) -> str | None:
    """In one run, the distance to the newest checkpoint shrinks with time."""
    directions = _unit(_samples(checkpoints))
    distances = np.linalg.norm(directions - directions[-1:], axis=1)
    for i in range(1, len(directions) - 1):
        nearest = int(distances[:i].argmin())
        if distances[i] > JUMP * distances[nearest] > 0:
            return (
                f"{checkpoints[i].name} is much further from the newest checkpoint than the older "
                f"{checkpoints[nearest].name}"
            )
    return None


def _written_over(sources: Sequence[Source], steps: np.ndarray) -> str | None:
    """A second, shorter run into the same folder leaves the first one's later checkpoints.

    Copying a folder mixes the files' times up too, but only within the time that it takes.
    """
    *earlier, latest = sorted(range(len(sources)), key=lambda i: sources[i].written_at)
    if latest == len(sources) - 1:
        return None
    rewritten = sources[latest]
    left_over = sources[latest + 1]
    size = sum(file.stat().st_size for one in sources for file in one.open().weight_files())
    pause = rewritten.written_at - max(source.written_at for source in sources[latest + 1 :])
    if pause > COPYING_SECONDS + size / COPYING_BYTES_PER_SECOND:
        return f"{rewritten.name} was written last, long after {left_over.name}"
    if earlier[-1] > latest:
        return None
    around = [earlier[-1], latest, latest + 1]
    samples = _unit(_samples([sources[i].open() for i in around], with_adapters=True))
    if not len(samples):
        return None
    move, jump = np.linalg.norm(np.diff(samples, axis=0), axis=1)
    earlier_gap, later_gap = np.diff(steps[around])
    if jump > JUMP * max(1, later_gap / earlier_gap) * move:
        return f"{rewritten.name} was written last, and {left_over.name} doesn't follow from it"
    return None


def is_moving_one_way(checkpoints: Sequence[Checkpoint]) -> bool:
    """Whether each move between these checkpoints goes on in the direction of the one before."""
    moves = _unit(np.diff(_samples(checkpoints, with_adapters=True), axis=0))
    return len(moves) > 1 and bool((moves[:-1] * moves[1:]).sum(axis=1).min() > ONE_WAY)


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-30)


def _samples(checkpoints: Sequence[Checkpoint], with_adapters: bool = False) -> np.ndarray:
    """A row for each checkpoint, from the matrices that moved. Too small a model has none."""
    newest = checkpoints[-1]
    layers = [] if with_adapters else newest.lora_layers
    adapted = {name for layer in layers for name in (layer.down, layer.up)}
    matrices = []
    for name in newest.names:
        tensor = newest.tensors[name]
        is_matrix = len(tensor.shape) > 1 and tensor.size > 1 and tensor.dtype.is_floating_point
        # LoRA's factors may start anywhere, and B starts at zero.
        if is_matrix and name not in adapted and name not in newest.ties:
            matrices.append(name)

    columns = [np.zeros((len(checkpoints), 0))]
    span = slice(0, max(FEWEST_ELEMENTS, ELEMENTS // (1 + len(checkpoints) // 16)))
    for name in matrices[:: max(1, len(matrices) // TENSORS)]:
        if not all(name in checkpoint.tensors for checkpoint in checkpoints):  # it is tied
            continue
        tensors = [checkpoint.tensors[name] for checkpoint in checkpoints]
        if not tensors[-1].divisible and tensors[-1].read().layout != torch.strided:
            continue
        rows = np.stack([tensor.read(span).cpu().double().numpy() for tensor in tensors])
        if np.isfinite(rows).all() and np.ptp(rows, axis=0).any() and np.ptp(rows, axis=1).all():
            centred = rows - np.mean(rows, axis=1, keepdims=True)
            columns.append(centred / centred[-1].std())
    samples = np.hstack(columns)
    if samples.shape[1] < FEWEST_ELEMENTS or not np.isfinite(samples).all():
        return samples[:0]
    return samples


def _file_difference(older: Path, newest: Path) -> str | None:
    for theirs in sorted([*newest.glob("*.*"), *newest.glob("*/*.*")]):
        ours = older / theirs.relative_to(newest)
        is_config = ours.name in ("config.json", "adapter_config.json")
        matters = (is_config or VOCABULARY.fullmatch(ours.name)) and ours.is_file()
        if not matters or filecmp.cmp(ours, theirs, shallow=False):
            continue
        cause = _setting_difference(ours, theirs) if is_config else _token_difference(ours, theirs)
        if cause:
            return f"{ours} and {theirs} aren't of the same model: {cause}"
    return None


def _setting_difference(ours: Path, theirs: Path) -> str | None:
    first, second = read_json(ours), read_json(theirs)
    for key in sorted(filter(MEANING.fullmatch, first.keys() & second.keys())):
        # A base model may have been moved, so only its name counts.
        values = [
            Path(str(c[key])).name if key.endswith("path") else c[key] for c in (first, second)
        ]
        if values[0] != values[1]:
            return f"{key} is {first[key]!r:.80} in one and {second[key]!r:.80} in the other"
    return None


def _token_difference(ours: Path, theirs: Path) -> str | None:
    if ours.suffix not in (".json", ".txt"):
        return "the tokenizers differ"
    first, second = _tokens(ours), _tokens(theirs)
    for number in sorted(first.keys() | second.keys(), key=str):
        if first.get(number) != second.get(number):
            tokens = f"{first.get(number)!r} in one and {second.get(number)!r} in the other"
            return f"the tokenizers differ, with token {number} being {tokens}"
    return None


def _tokens(path: Path) -> dict[Any, Any]:
    if path.suffix == ".txt":
        return dict(enumerate(path.read_text("utf-8-sig").rstrip("\n").split("\n")))
    content = read_json(path)
    if path.name != "tokenizer.json":
        return {str(number): token for token, number in content.items()}
    vocabulary = content.get("model", {}).get("vocab", {})
    if isinstance(vocabulary, list):  # a unigram model's pieces, with their scores
        vocabulary = {piece: number for number, (piece, _) in enumerate(vocabulary)}
    added = {token["id"]: token["content"] for token in content.get("added_tokens", [])}
    return {number: token for token, number in vocabulary.items()} | added
