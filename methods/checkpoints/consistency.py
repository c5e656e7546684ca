"""Whether checkpoints are of the same model, are copies of each other, or look like one run."""

import filecmp
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .checkpoint import EMA, Checkpoint
from .folders import read_json
from .tensors import LazyTensor, same_values

VOCABULARY = re.compile(r"tokenizer\.json|vocab\.(json|txt)|added_tokens\.json|.*\.(model|spm)")
# Settings that change what the same weights compute.
MEANING = re.compile(
    r"model_type|id2label|label_names|architecture|.*heads?|.*_act|activation.*|rope_.*|rotary_.*"
    r"|peft_type|base_model_name_or_path|r|lora_alpha|use_rslora|(rank|alpha)_pattern"
)
GLANCE = slice(0, 1024)  # enough to tell most tensors that differ
TENSORS, ELEMENTS, FEWEST_ELEMENTS = 8, 2048, 128  # the sample of each checkpoint
UNRELATED = 0.3  # two initialisations have a correlation near 0, and neighbours in a run near 1
ASTRAY = 2.0  # in one run, the distance to the newest checkpoint shrinks with time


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
        shape, expected_shape = older.tensors[name].shape, newest.tensors[name].shape
        if shape != expected_shape:
            shapes = f"{shape}, but {expected_shape} in {newest.name}"
            return f"{older.name}: the shape of {name} is {shapes}"
    return None


def is_copy(first: Checkpoint, second: Checkpoint) -> bool:
    """Whether the first's model is the second's, or is the second's EMA."""
    for prefix in ("", f"{EMA}/"):
        pairs = []
        for name in first.names:
            other = second.tensors.get(prefix + name)
            if other and other.shape == first.tensors[name].shape:
                pairs.append((first.tensors[name], other))
        if len(pairs) < len(first.names) or any(differ(pair, glance=True) for pair in pairs):
            continue
        if not any(differ(pair) for pair in pairs):
            return True
    return False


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


def unrelated(checkpoints: Sequence[Checkpoint]) -> str | None:
    """Why two neighbours among these can't come from one run or one base, by their weights."""
    samples = _samples(checkpoints)
    for i in range(1, len(samples)):
        correlation = float(samples[i - 1] @ samples[i])
        if correlation < UNRELATED:
            names = f"{checkpoints[i - 1].name} and {checkpoints[i].name}"
            return f"the weights of {names} have a correlation of only {correlation:.2f}"
    return None


def astray(checkpoints: Sequence[Checkpoint]) -> str | None:
    """Why one of these, oldest first, seems to be of another run or in the wrong place."""
    samples = _samples(checkpoints)
    distances = np.linalg.norm(samples - samples[-1:], axis=1)
    for i in range(1, len(samples) - 1):
        nearest = int(distances[:i].argmin())
        if distances[i] > ASTRAY * distances[nearest] > 0:
            return (
                f"{checkpoints[i].name} is much further from the newest checkpoint than the older "
                f"{checkpoints[nearest].name}"
            )
    return None


def breaks_off(before: Checkpoint, checkpoint: Checkpoint, after: Checkpoint, pace: float) -> bool:
    """Whether the weights jump after a checkpoint, beyond `pace` times their move before it."""
    samples = _samples([before, checkpoint, after], with_adapters=True)
    if not len(samples):
        return False
    move, jump = np.linalg.norm(np.diff(samples, axis=0), axis=1)
    return bool(jump > ASTRAY * pace * move)


def _samples(checkpoints: Sequence[Checkpoint], with_adapters: bool = False) -> np.ndarray:
    """A unit vector per checkpoint, from the matrices that moved. Too small a model has none."""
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
    return samples / np.linalg.norm(samples, axis=1, keepdims=True).clip(1e-30)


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
