"""mmengine, which trains the OpenMMLab models."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..formats.base import Contents
from ..formats.unpickling import attributes
from ..state_dicts import Places
from .base import Facts, Trainer, number


class MMEngine(Trainer):
    """Its EMA hook swaps the two sets of weights when it saves."""

    name = "mmengine"

    def facts(self, path: Path, contents: Contents) -> Facts | None:
        meta = attributes(attributes(contents.tree).get("meta"))
        if "iter" not in meta:
            return None
        return Facts(self.name, step=number(meta["iter"]), epoch=number(meta.get("epoch")))

    def places(self, tree: Mapping[Any, Any]) -> Places | None:
        keys = attributes(tree.get("ema_state_dict")).keys()
        if "steps" in keys and all(str(key).startswith("module.") for key in keys - {"steps"}):
            return Places(("ema_state_dict",), ("state_dict",), re.compile(r"^steps$"), "module.")
        return None
