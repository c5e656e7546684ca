"""Formats whose mean is not the mean of the models."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

QUANTISED = "quantised weights, whose codes can't be averaged; use the unquantised ones"
LORA = "LoRA factors, whose mean is not the mean update; merge each adapter into its model first"
DISTRIBUTED = "distributed shards; consolidate each checkpoint into one state dict first"

KEY_PATTERNS = {
    re.compile(
        r"(^|[._])(qweight|qzeros|absmax|quant_state|quant_map|SCB|packed_params)\b"
    ): QUANTISED,
    re.compile(r"lora[._](A|B|up|down|embedding_[AB])\b", re.IGNORECASE): LORA,
    re.compile(r"flat_param"): DISTRIBUTED,
}


def refuse_path(path: Path) -> None:
    names = [child.name for child in path.iterdir()] if path.is_dir() else [path.name]
    if any(re.search(r"\.distcp$|^(bf16_)?(mp|zero_pp)_rank_|_rank_?\d+\.", n) for n in names):
        raise ValueError(f"{path} holds {DISTRIBUTED}")
    if path.is_dir() and "adapter_config.json" in names:
        raise ValueError(f"{path} holds {LORA}")
    if path.is_dir() and "config.json" in names and _is_quantised(path / "config.json"):
        raise ValueError(f"{path} holds {QUANTISED}")


def _is_quantised(config: Path) -> bool:
    try:
        return "quantization_config" in json.loads(config.read_bytes())
    except ValueError as error:
        raise ValueError(f"{config} is not JSON: {error}") from error


def refuse_state(state: Mapping[str, Any], name: str) -> None:
    for key, value in state.items():
        reasons = [reason for pattern, reason in KEY_PATTERNS.items() if pattern.search(key)]
        if isinstance(value, torch.Tensor):
            one_byte = value.dtype.itemsize == 1 and value.dtype != torch.bool
            if value.is_quantized or (
                one_byte and (key.endswith("weight") or value.is_floating_point())
            ):
                reasons.append(QUANTISED)
            if type(value).__name__ in ("DTensor", "ShardedTensor"):
                reasons.append(DISTRIBUTED)
        if reasons:
            raise ValueError(f"{name} (at {key}) holds {reasons[0]}")
