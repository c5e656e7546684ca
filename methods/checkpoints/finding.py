"""From files, folders and globs to checkpoints, oldest first."""

import glob
import re
import warnings
from collections.abc import Iterable
from pathlib import Path

from .folders import (
    MODEL_FILES,
    contents,
    has_weights_suffix,
    is_distributed,
    is_training_state,
    manifest_path,
    weights_file,
)
from .ordering import in_order, is_numbered, own_names
from .refusals import refuse_path

MOMENT = re.compile(r"((checkpoint|ckpt|step|epoch|iter|iteration|update)s?[=_-]?|^)\d+k?$", re.I)
NOTES = (".txt", ".log", ".json", ".jsonl", ".csv", ".yaml", ".yml", ".md", ".png", ".py")


def find_checkpoints(inputs: Iterable[str | Path], sort: bool = False) -> list[Path]:
    """Folders and globs are always sorted; the inputs themselves only with `sort`."""
    inputs = list(inputs)
    paths = [path for one in inputs for path in _expand(Path(one).expanduser())]
    for path in paths:
        refuse_path(path)
    if sort and len(inputs) > 1:
        paths = in_order(paths)
    return paths


def _expand(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    if path.is_dir():
        refuse_path(path)
        if _is_one_checkpoint(path) and (weights_file(path) or not _is_seed(path)):
            return [_simplest(path)]
        children = sorted(path.iterdir())
        if weights_file(path):  # a finished run's own model, beside its checkpoint-N folders
            children = [child for child in children if child.is_dir()]
    else:
        children = sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    children = [c for c in children if not (c.name.startswith(".") or manifest_path(c).exists())]
    for child in children:
        refuse_path(child)

    candidates = {child: _simplest(child) for child in children if _holds_weights(child)}
    # If every name has such a word, it is the experiment's name.
    found = [child for child in candidates if not is_training_state(child)] or list(candidates)
    if not found:
        raise ValueError(_nothing_in(path, children))
    numbered = [child for child, name in own_names(found).items() if is_numbered(name)]
    _name_left_out("being no weights", [child for child in candidates if child not in found])
    _name_left_out("having no number to be ordered by", set(numbered and found) - set(numbered))
    _name_left_out("being in no known format", _look_alikes(children, found) - set(candidates))
    return [candidates[child] for child in in_order(numbered or found)]


def _is_one_checkpoint(folder: Path) -> bool:
    """As opposed to a folder of them."""
    if is_distributed(folder):
        return True
    moments = [c for c in folder.iterdir() if MOMENT.search(c.name.partition(".")[0])]
    if weights_file(folder) or (folder / "model_index.json").is_file():
        later = [c for c in moments if c.name.startswith("checkpoint-") or weights_file(c)]
        return not later
    weights = contents(folder)[0] if MOMENT.search(folder.name) and not moments else []
    loose = [file for file in weights if file.is_file() and file.parent == folder]
    return bool(weights) and not any(is_numbered(file.name) for file in loose)


def _is_seed(folder: Path) -> bool:
    """Named by itself, `runs/0` is likelier a run than a step, if it holds several files."""
    return folder.name.isdigit() and sum(map(has_weights_suffix, folder.iterdir())) > 1


def _holds_weights(path: Path) -> bool:
    if not path.is_dir():
        return has_weights_suffix(path)
    if path.name == MODEL_FILES:
        return False
    return bool(weights_file(path)) or _is_one_checkpoint(path)


def _simplest(path: Path) -> Path:
    """`step_9/model.pt` for `step_9`, if that is its only file of weights."""
    if path.is_dir() and not weights_file(path):
        only, *others = contents(path)[0]
        if not others and only.is_file() and only.parent == path:
            return only
    return path


def _look_alikes(children: list[Path], found: list[Path]) -> set[Path]:
    """What is named like the checkpoints."""
    stems = {re.sub(r"\d+", "0", path.name.partition(".")[0]) for path in found}
    named = [c for c in children if re.sub(r"\d+", "0", c.name.partition(".")[0]) in stems]
    return {child for child in named if not child.name.lower().endswith(NOTES)}


def _name_left_out(reason: str, paths: Iterable[Path]) -> None:
    if names := sorted(path.name for path in paths):
        shown = ", ".join(names[:6]) + (f" and {len(names) - 6} more" if len(names) > 6 else "")
        warnings.warn(f"left out, {reason}: {shown}", stacklevel=4)


def _nothing_in(path: Path, children: list[Path]) -> str:
    if not path.exists():
        return (
            f"nothing that matches {path} is a checkpoint" if children else f"{path} doesn't exist"
        )
    deeper = next((f for f in sorted(path.glob("*/**/*")) if has_weights_suffix(f)), None)
    if deeper and weights_file(deeper.parent):
        return f"{path} holds no checkpoints itself; try {deeper.parent.parent}"
    if deeper:
        pattern = path / "*" / Path(*deeper.relative_to(path).parts[1:])
        return f"{path} holds no checkpoints itself; try {deeper.parent} or '{pattern}'"
    return f"{path} holds no checkpoints; files of another ending can be named one by one"
