"""Lists the checkpoints that a file, a folder, a glob or a Hub reference holds, in no order."""

import glob
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from . import trainers
from .folders import (
    has_weights_suffix,
    is_distributed,
    is_training_state,
    usual_files,
    weights_file,
)
from .formats.distributed import SHARD_SUFFIX
from .formats.torch_file import SHARDS
from .names import numbers_in
from .outputs import manifest_path
from .sources import HUB_PREFIX, Source, hub_sources
from .trainers.recorded import RESUME, SIDE_FOLDERS

Input = Mapping[str, Any] | str | Path

MOMENT = re.compile(r"((checkpoint|ckpt|step|epoch|iter|iteration|update)s?[=_-]?|^)\d+k?$", re.I)
NOTES = (".txt", ".log", ".json", ".jsonl", ".csv", ".yaml", ".yml", ".md", ".png", ".py")
RANK_FILE = re.compile(r"^(bf16_)?(mp|zero_pp)_rank_|_rank_?\d+\.")
NEMO_EMA = "-EMA.ckpt"


@dataclass
class Listing:
    """What some inputs hold beside their checkpoints."""

    left_out: dict[str, str] = field(default_factory=dict)  # why each look-alike is none, by name
    paths: list[Path] = field(default_factory=list)  # all that is on disk of the inputs

    def sources_in(self, given: Input, name: str) -> list[Source]:
        """List one more input, and return its checkpoints. A state dict is called `name`."""
        if isinstance(given, Mapping):
            return [Source(given, name)]
        if str(given).startswith(HUB_PREFIX):
            return self._on_the_hub(str(given))
        return self._on_disk(Path(given).expanduser())

    def _on_the_hub(self, reference: str) -> list[Source]:
        revisions = hub_sources(reference)
        self.left_out |= {s.name: "it holds no weights" for s in revisions if not s.hashes}
        if not any(source.hashes for source in revisions):
            raise ValueError(f"{reference} holds no weights under the names that Hugging Face uses")
        return [source for source in revisions if source.hashes]

    def _on_disk(self, path: Path) -> list[Source]:
        _refuse_rank_files(path)
        is_one_folder = path.is_dir() and _is_one_checkpoint(path) and not _is_seed(path)
        if path.is_file() or is_one_folder:
            self.paths.append(path)
            return [Source(_simplest(path))]

        children = _children(path)
        for child in children:
            _refuse_rank_files(child)
        candidates = [child for child in children if _holds_weights(child)]
        # If every name has such a word, it is the experiment's name.
        kept = [child for child in candidates if not is_training_state(child)] or candidates
        if not kept:
            raise ValueError(_nothing_in(path, children))
        self.paths += candidates
        for child in set(candidates) - set(kept):
            self.left_out[str(child)] = "it holds a trainer's state"
        for child in _look_alikes(children, kept) - set(candidates):
            self.left_out[str(child)] = "it is in no known format"

        sources = []
        for child in kept:
            raw = child.with_name(child.name.replace(NEMO_EMA, ".ckpt"))
            if raw != child and raw in kept:
                self.left_out[str(child)] = f"it is an EMA; '*{NEMO_EMA}' names those alone"
            else:
                sources.append(Source(_simplest(child), label=child))
        if path.is_dir() and weights_file(path):
            sources.append(Source(path, label=path / "final"))
            self.paths += [child for child in path.iterdir() if child.is_file()]
        return sources


def without_numbers(name: str) -> str:
    """What the names of one series have in common."""
    return re.sub(r"\d+", "0", name)


def _children(path: Path) -> list[Path]:
    """What a folder or a glob holds, but for hidden files and our earlier averages."""
    if not path.is_dir():
        children = sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    elif weights_file(path):  # its loose files are those of the run's final model
        children = sorted(child for child in path.iterdir() if child.is_dir())
    else:
        children = sorted(path.iterdir())
    return [c for c in children if not (c.name.startswith(".") or manifest_path(c).exists())]


def _refuse_rank_files(path: Path) -> None:
    if is_distributed(path) or (path.is_dir() and (weights_file(path) or trainers.files_of(path))):
        return
    for file in path.iterdir() if path.is_dir() else [path]:
        if file.suffix == SHARD_SUFFIX and not is_distributed(file.parent):
            raise ValueError(f"{file.parent} is half-written: it has shards but no .metadata")
        if has_weights_suffix(file) and RANK_FILE.search(file.name) and not is_training_state(file):
            raise ValueError(f"{path} holds {SHARDS}")


def _is_one_checkpoint(folder: Path) -> bool:
    """As opposed to a folder of them."""
    if is_distributed(folder) or is_distributed(folder / "weights") or trainers.files_of(folder):
        return True
    moments = [child for child in folder.iterdir() if MOMENT.search(child.name.partition(".")[0])]
    if weights_file(folder) or (folder / "model_index.json").is_file():
        return not any(c.name.startswith("checkpoint-") or weights_file(c) for c in moments)
    if moments or not MOMENT.search(folder.name):
        return False
    weights = usual_files(folder).weights
    loose = [file for file in weights if file.is_file() and file.parent == folder]
    return bool(weights) and not any(numbers_in(loose))


def _is_seed(folder: Path) -> bool:
    """Named by itself, `runs/0` is likelier a run than a step, if it holds several files."""
    has_several = sum(map(has_weights_suffix, folder.iterdir())) > 1
    return folder.name.isdigit() and has_several and not weights_file(folder)


def _holds_weights(path: Path) -> bool:
    if not path.is_dir():
        return has_weights_suffix(path)
    if path.name in SIDE_FOLDERS:
        return False
    return bool(weights_file(path)) or _is_one_checkpoint(path)


def _simplest(path: Path) -> Path:
    """`step_9/model.pt` for `step_9`, if that is its only file of weights."""
    if path.is_dir() and not weights_file(path) and not trainers.files_of(path):
        only, *others = usual_files(path).weights
        if not others and only.is_file() and only.parent == path:
            return only
    return path


def _look_alikes(children: Iterable[Path], found: list[Path]) -> set[Path]:
    """What is named like the checkpoints."""
    stems = {without_numbers(path.name.partition(".")[0]) for path in found}
    named = [c for c in children if without_numbers(c.name.partition(".")[0]) in stems]
    return {child for child in named if not child.name.lower().endswith(NOTES)}


def _nothing_in(path: Path, children: list[Path]) -> str:
    if not path.exists() and children:
        return f"nothing that matches {path} is a checkpoint"
    if not path.exists():
        return f"{path} doesn't exist"
    if (path / RESUME).is_dir():
        return (
            f"{path} holds a running average that has never been saved, so its last iterate isn't "
            f"there; `sewa average {path / RESUME}` averages the intervals that it had closed"
        )
    deeper = next((file for file in sorted(path.glob("*/**/*")) if has_weights_suffix(file)), None)
    if deeper and weights_file(deeper.parent):
        return f"{path} holds no checkpoints itself; try {deeper.parent.parent}"
    if deeper:
        in_each = Path("*", *deeper.relative_to(path).parts[1:])
        other = f" or '{path / in_each}'" if len(list(path.glob(str(in_each)))) > 1 else ""
        return f"{path} holds no checkpoints itself; try {deeper.parent}{other}"
    return f"{path} holds no checkpoints; files of another ending can be named one by one"
