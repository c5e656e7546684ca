"""ultralytics and YOLOv5, which pickle whole modules."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..formats.base import Contents
from ..formats.unpickling import attributes
from .base import Facts, Trainer, number


class Ultralytics(Trainer):
    """After training, `last.pt` and `best.pt` are stripped to the EMA, with an epoch of -1."""

    name = "ultralytics"

    def facts(self, path: Path, contents: Contents) -> Facts | None:
        saved = attributes(contents.tree)
        if not {"model", "ema", "updates", "epoch"} <= saved.keys():
            return None
        epoch = number(saved["epoch"])
        if epoch == -1:
            epoch = _epoch_of_stripped(path, saved)
        scores = attributes(saved.get("train_metrics"))
        return Facts(self.name, epoch=epoch, scores=scores, higher_is_better={"fitness": True})


def _epoch_of_stripped(path: Path, saved: Mapping[Any, Any]) -> float | None:
    """`best.pt` is given the results of `last.pt`, so only that one can be placed."""
    if path.stem != "last":
        return None
    logged = attributes(saved.get("train_results")).get("epoch")
    if isinstance(logged, list) and logged:
        count = number(logged[-1])
    else:
        count = number(attributes(saved.get("train_args") or saved.get("opt")).get("epochs"))
    return count - 1 if count else None  # the files count their epochs from 0
