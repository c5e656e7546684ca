"""Megatron-LM, in its distributed format and in its older one with a file for each rank."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..folders import FolderFiles
from ..formats.base import Contents
from ..state_dicts import Places
from .base import Facts, Trainer

RANK_FILES = "mp_rank_*/model_optim_rng.pt"
# The optimizer's tensors, and objects that were pickled, stand among the model's keys.
STATE = re.compile(r"^(chained_\d+\.)?optimizer\.|/shard_[\d._]+$")


class Megatron(Trainer):
    """A folder is named after its iteration. Each rank's shard has the mean of that shard."""

    name = "Megatron"

    def files(self, folder: Path) -> FolderFiles | None:
        weights = sorted(folder.glob(RANK_FILES))
        if not weights:
            return None
        others = {path for path in folder.rglob("*") if path.is_file()} - set(weights)
        return FolderFiles(weights, copied=sorted(others))

    def facts(self, path: Path, contents: Contents) -> Facts | None:
        named = re.fullmatch(r"iter_(\d{7,})", path.name)
        return Facts(self.name, step=float(named[1])) if named and path.is_dir() else None

    def places(self, tree: Mapping[Any, Any]) -> Places | None:
        if any(isinstance(key, str) and STATE.search(key) for key in tree):
            return Places(raw=(), no_weights=STATE)
        return None
