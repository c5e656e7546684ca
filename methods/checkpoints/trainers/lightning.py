"""Lightning, and NeMo, which trains with it."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..formats import format_of
from ..formats.base import Contents
from ..formats.unpickling import attributes
from ..state_dicts import Places
from .base import Facts, Trainer, number, stored_name

# Beside a distributed checkpoint's tensors: Lightning's own, and NeMo 2's.
SIDE_FILES = ("meta.pt", "weights/common.pt")


class Lightning(Trainer):
    """A `.ckpt` file or folder holds its step, and the score that each ModelCheckpoint watches."""

    name = "Lightning"

    def facts(self, path: Path, contents: Contents) -> Facts | None:
        saved = attributes(contents.tree)
        for side in (path / name for name in SIDE_FILES):
            if side.is_file():
                saved = attributes(format_of(side).open(side).tree)
        if "pytorch-lightning_version" not in saved:
            return None
        scores = {}
        directions = {}
        best = ""
        for key, callback in attributes(saved.get("callbacks")).items():
            watched = attributes(callback)
            monitor = watched.get("monitor")
            if isinstance(monitor, str) and "ModelCheckpoint" in str(key):
                scores[monitor] = _score(watched, path)
                best = best or stored_name(watched.get("best_model_path"))
                if mode := re.search(r"'mode': '(min|max)'", str(key)):
                    directions[monitor] = mode[1] == "max"
        # Without an optimizer's steps, as in some manual optimisation, `global_step` stays at 0.
        return Facts(
            self.name,
            step=number(saved.get("global_step")) or None,
            epoch=number(saved.get("epoch")),
            scores=scores,
            higher_is_better=directions,
            best=best,
            measure=next(iter(scores), ""),
        )

    def places(self, tree: Mapping[Any, Any]) -> Places | None:
        # Its WeightAveraging puts the EMA in `state_dict`, since that is what people load.
        if "state_dict" in tree and "current_model_state" in tree:
            return Places(raw=("current_model_state",), ema=("state_dict",))
        return None


def _score(callback: Mapping[Any, Any], path: Path) -> float | None:
    """`current_score` is that of the last file that the callback kept, which may be another."""
    for kept, score in attributes(callback.get("best_k_models")).items():
        if stored_name(kept) == path.name:
            return number(score)
    return None
