"""From files, folders and globs to checkpoints, oldest first."""

import glob
import re
import warnings
from collections.abc import Iterable
from pathlib import Path

from .formats import SUFFIXES, manifest_path, weights_file
from .refusals import refuse_path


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
        # A finished transformers run has a model of its own beside its checkpoint-N folders.
        if weights_file(path) and not any(path.glob("checkpoint-*")):
            return [path]
        found = [child for child in path.iterdir() if not weights_file(path) or child.is_dir()]
    else:
        found = [Path(match) for match in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    for child in found:
        refuse_path(child)
    found = [child for child in found if _is_checkpoint(child)]
    if not found:
        raise ValueError(
            f"{path} holds no checkpoints" if path.exists() else f"{path} doesn't exist"
        )
    numbered = [child for child in found if _is_numbered(child, found)]
    if skipped := sorted(child.name for child in found if numbered and child not in numbered):
        warnings.warn(
            f"left out, having no number to be ordered by: {', '.join(skipped)}", stacklevel=2
        )
    return in_order(sorted(numbered or found))


def _is_checkpoint(path: Path) -> bool:
    if path.name.startswith(".") or manifest_path(path).exists():  # an earlier average
        return False
    return bool(weights_file(path)) if path.is_dir() else path.name.endswith(SUFFIXES)


def _own_part(path: Path, others: list[Path]) -> str:
    """The end of a path that tells it from the others."""
    if len(others) == 1 or len({other.name for other in others}) == len(others):
        return path.name
    return path.as_posix()


def _is_numbered(path: Path, others: list[Path]) -> bool:
    name = _own_part(path, others)
    return bool(re.search(r"\d", name)) and not re.fullmatch(r"last-v\d+\.ckpt", name)


def in_order(paths: list[Path]) -> list[Path]:
    """By step, else by epoch, else by all the numbers in the name. Without numbers, as given."""
    names = {path: _own_part(path, paths) for path in paths}
    unnumbered = [path.name for path in paths if not _is_numbered(path, paths)]
    if len(unnumbered) == len(paths):
        return paths
    if unnumbered:
        raise ValueError(
            f"{unnumbered[0]} has no number to be ordered by; leave it out, or list the "
            "checkpoints oldest first and pass --keep-order"
        )
    for counter in ("step", "epoch"):
        found = {path: re.findall(rf"{counter}s?[=_-]?(\d+)", name) for path, name in names.items()}
        counts = {path: int(numbers[-1]) for path, numbers in found.items() if numbers}
        if len(set(counts.values())) == len(names):
            return sorted(paths, key=lambda path: counts[path])

    def natural(path: Path) -> list[str | int]:
        parts = re.split(r"(\d+)", names[path])
        return [int(part) if i % 2 else part for i, part in enumerate(parts)]

    return sorted(paths, key=natural)
