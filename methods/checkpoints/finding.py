"""From files, folders and globs to checkpoints, oldest first."""

import glob
import warnings
from collections.abc import Iterable
from pathlib import Path

from .formats import SUFFIXES, manifest_path, weights_file
from .ordering import in_order, is_numbered, own_names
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
    numbered = [child for child, name in own_names(found).items() if is_numbered(name)]
    if skipped := sorted(child.name for child in found if numbered and child not in numbered):
        warnings.warn(
            f"left out, having no number to be ordered by: {', '.join(skipped)}", stacklevel=2
        )
    return in_order(sorted(numbered or found))


def _is_checkpoint(path: Path) -> bool:
    if path.name.startswith(".") or manifest_path(path).exists():  # an earlier average
        return False
    return bool(weights_file(path)) if path.is_dir() else path.name.endswith(SUFFIXES)
