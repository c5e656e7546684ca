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
    """What a trainer stored about one checkpoint. Whatever it didn't store stays empty."""

    trainer: str = ""
    step: float | None = None  # of the optimizer
    epoch: float | None = None  # as the trainer counts it
    time: float | None = None  # of the save, if the steps may have started again after a resume
    first_step: float | None = None  # of a mean over steps, whose last is `step`
    run: tuple[Any, ...] = ()  # marks of the run so far, which a later checkpoint's start with
    scores: Mapping[str, Any] = field(default_factory=dict)  # an average voids those in its file
    higher_is_better: Mapping[str, bool] = field(default_factory=dict)  # where it is stored
    best: str = ""  # the name of the trainer's best checkpoint so far
    measure: str = ""  # the name of the score by which it chose that
    lightning: Mapping[str, Any] = field(default_factory=dict)  # what a `.ckpt` of our means needs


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
