"""The LoRA trainer of mlx-lm."""

import re
from pathlib import Path

from ..folders import read_json
from ..formats.base import Contents
from .base import Facts, Trainer, number


class MlxLm(Trainer):
    """Only the names hold the step. `adapters.safetensors` is the latest save, or the final one."""

    name = "mlx-lm"

    def facts(self, path: Path, contents: Contents) -> Facts | None:
        named = re.fullmatch(r"(?:(\d+)_)?adapters\.safetensors", path.name)
        config = read_json(path.with_name("adapter_config.json")) if named else {}
        if not named or not {"lora_parameters", "fine_tune_type"} & config.keys():
            return None
        return Facts(self.name, step=number(named[1] or config.get("iters")))
