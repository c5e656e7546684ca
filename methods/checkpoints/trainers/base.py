"""What can be known of a trainer's habits."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any, ClassVar

from torch import Tensor

from ..folders import FolderFiles
from ..formats.base import Contents
from ..state_dicts import Places
from ..tensors import LazyTensor, as_lazy


@dataclass(frozen=True)
class Facts:
    """What a trainer stored about one checkpoint. Whatever it didn't store stays empty.

    Attributes:
        trainer: Its name, as `--dry-run` shows it.
        step: The optimizer steps so far.
        epoch: The epoch, counted as the trainer counts it.
        time: When it was saved, if the steps may have started again after a resume.
        first_step: For a mean over steps, the first of them. `step` is then the last.
        run: Marks of the run so far. Within one run, an earlier checkpoint's are the start of a
            later one's.
        scores: Logged numbers by name. Those that are the file's own objects are voided in an
            average, since they don't hold for it.
        higher_is_better: The direction of those scores for which the trainer stored one.
        best: The name of the checkpoint that the trainer held to be its best so far.
        measure: The name of the score by which it chose that.
        lightning: For weights that we recorded, what else a checkpoint of Lightning needs.
    """

    trainer: str = ""
    step: float | None = None
    epoch: float | None = None
    time: float | None = None
    first_step: float | None = None
    run: tuple[Any, ...] = ()
    scores: Mapping[str, Any] = field(default_factory=dict)
    higher_is_better: Mapping[str, bool] = field(default_factory=dict)
    best: str = ""
    measure: str = ""
    lightning: Mapping[str, Any] = field(default_factory=dict)


class Trainer:
    """One trainer's habits. Each hook is optional, and gives None for another trainer's files.

    `places` and `files` are needed only if the usual keys or names would mislead.
    """

    name: ClassVar[str]  # as `--dry-run` shows it

    def facts(self, path: Path, contents: Contents) -> Facts | None:
        """Read the checkpoint at `path`, whose first file of weights holds `contents`."""
        return None

    def places(self, tree: Mapping[Any, Any]) -> Places | None:
        """Find the weights in what a file holds."""
        return None

    def files(self, folder: Path) -> FolderFiles | None:
        """Sort the files of `folder`, if that is one checkpoint of this trainer."""
        return None

    def text_for_average(self, file: Path) -> str | None:
        """What an average should have in place of a file that would be copied."""
        return None


def stored_name(path: Any) -> str:
    """The last part of a stored path, which may be another system's. It is empty for no path."""
    return PureWindowsPath(path).name if isinstance(path, str) else ""  # it splits at / and \\


def number(value: Any) -> float | None:
    """A stored number, whether it is Python's, a text or a tensor. Anything else is None."""
    if isinstance(value, Tensor | LazyTensor):
        tensor = as_lazy(value)
        value = tensor.read().item() if tensor.size == 1 else None
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        converted = float(value)
    except (ValueError, OverflowError):
        return None
    return converted if math.isfinite(converted) else None
