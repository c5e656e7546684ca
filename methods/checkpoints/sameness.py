"""Refuses checkpoints that aren't the same model, although their tensors might add up."""

import filecmp
import re
from pathlib import Path
from typing import Any

from .checkpoint import Checkpoint
from .folders import read_json

VOCABULARY = re.compile(r"tokenizer\.json|vocab\.(json|txt)|added_tokens\.json|.*\.(model|spm)")
# Settings that change what the same weights compute.
MEANING = re.compile(
    r"model_type|id2label|label_names|architecture|.*heads?|.*_act|activation.*|rope_.*|rotary_.*"
    r"|peft_type|base_model_name_or_path|r|lora_alpha|use_rslora|(rank|alpha)_pattern"
)


def require_same_model(older: Checkpoint, newest: Checkpoint) -> None:
    if older.folder and newest.folder and older.folder != newest.folder:
        _require_same_files(older.folder, newest.folder)
    expected = set(newest.names)
    if odd := set(older.names) ^ expected:
        relation = "lacks" if min(odd) in expected else "has an extra"
        raise ValueError(f"{older.name} {relation} {min(odd)}, compared with {newest.name}")
    for name in newest.names:
        if (shape := older.tensors[name].shape) != newest.tensors[name].shape:
            shapes = f"{shape}, but {newest.tensors[name].shape} in {newest.name}"
            raise ValueError(f"{older.name}: the shape of {name} is {shapes}")


def _require_same_files(older: Path, newest: Path) -> None:
    for theirs in sorted([*newest.glob("*.*"), *newest.glob("*/*.*")]):
        ours = older / theirs.relative_to(newest)
        is_config = ours.name in ("config.json", "adapter_config.json")
        matters = (is_config or VOCABULARY.fullmatch(ours.name)) and ours.is_file()
        if not matters or filecmp.cmp(ours, theirs, shallow=False):
            continue
        if cause := (_setting_difference if is_config else _token_difference)(ours, theirs):
            raise ValueError(f"{ours} and {theirs} aren't of the same model: {cause}")


def _setting_difference(ours: Path, theirs: Path) -> str | None:
    one, other = read_json(ours), read_json(theirs)
    for key in sorted(filter(MEANING.fullmatch, one.keys() & other.keys())):
        # A base model may have been moved, so only its name counts.
        values = [Path(str(c[key])).name if key.endswith("path") else c[key] for c in (one, other)]
        if values[0] != values[1]:
            return f"{key} is {one[key]!r:.80} in one and {other[key]!r:.80} in the other"
    return None


def _token_difference(ours: Path, theirs: Path) -> str | None:
    if ours.suffix not in (".json", ".txt"):
        return "the tokenizers differ"
    one, other = _tokens(ours), _tokens(theirs)
    for number in sorted(one.keys() | other.keys(), key=str):
        if one.get(number) != other.get(number):
            tokens = f"{one.get(number)!r} in one and {other.get(number)!r} in the other"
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
