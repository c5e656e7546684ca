"""torchtitan, which saves distributed checkpoints."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..formats.base import Contents
from ..formats.unpickling import attributes
from ..state_dicts import Places
from .base import Facts, Trainer, number

STATE = re.compile(r"^(optimizer|lr_scheduler|dataloader|train_state)(\.|$)")


class Torchtitan(Trainer):
    """The model's keys have no prefix, and stand beside the state of training."""

    name = "torchtitan"

    def facts(self, path: Path, contents: Contents) -> Facts | None:
        saved = attributes(contents.tree)
        if "train_state" not in saved or not path.is_dir():
            return None
        return Facts(self.name, step=number(attributes(saved["train_state"]).get("step")))

    def places(self, tree: Mapping[Any, Any]) -> Places | None:
        return Places(raw=(), no_weights=STATE) if "train_state" in tree else None
