"""Formats whose mean is not the mean of the models."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from .folders import (
    adapter_config_in,
    has_weights_suffix,
    is_distributed,
    is_training_state,
    read_json,
    weights_file,
)

QUANTISED = "quantised weights, whose codes can't be averaged; use the unquantised ones"
LORA = (
    "an adapter that is no plain LoRA, and whose mean is not the mean update; "
    "merge each adapter into its model first"
)
DISTRIBUTED = "distributed shards; consolidate each checkpoint into one state dict first"

KEY_PATTERNS = {
    re.compile(
        r"(^|[._])(qweight|qzeros|absmax|quant_state|quant_map|SCB|packed_params)\b"
    ): QUANTISED,
    re.compile(r"lora_magnitude_vector|dora_scale|\b(lora_E|lora_mid|hada_w1_a|lokr_w1)\b"): LORA,
    re.compile(r"flat_param"): DISTRIBUTED,
}
RANK_FILE = re.compile(r"\.distcp$|^(bf16_)?(mp|zero_pp)_rank_|_rank_?\d+\.")
LINEAR_ADAPTERS = ("LORA", "IA3", "LN_TUNING", "PROMPT_TUNING", "PREFIX_TUNING", "P_TUNING")


def refuse_path(path: Path) -> None:
    if is_distributed(path):
        return
    for file in [] if weights_file(path) else list(path.iterdir()) if path.is_dir() else [path]:
        if file.suffix == ".distcp" and is_distributed(file.parent):
            raise ValueError(f"{file} is one shard of a checkpoint; pass the folder that holds it")
        holds_weights = file.suffix == ".distcp" or has_weights_suffix(file)
        if holds_weights and RANK_FILE.search(file.name) and not is_training_state(file):
            raise ValueError(f"{path} holds {DISTRIBUTED}")
    if adapter_config_in(path).get("peft_type", "LORA") not in LINEAR_ADAPTERS:
        raise ValueError(f"{path} holds {LORA}")
    if read_json(path / "config.json").get("quantization_config"):
        raise ValueError(f"{path} holds {QUANTISED}")


def refuse_state(state: Mapping[str, Any], name: str) -> None:
    for key, value in state.items():
        reasons = [reason for pattern, reason in KEY_PATTERNS.items() if pattern.search(key)]
        if isinstance(dtype := getattr(value, "dtype", None), torch.dtype):
            one_byte = dtype.itemsize == 1 and dtype != torch.bool
            if getattr(value, "is_quantized", False) or (
                one_byte and (key.endswith("weight") or dtype.is_floating_point)
            ):
                reasons.append(QUANTISED)
            if type(value).__name__ in ("DTensor", "ShardedTensor"):
                reasons.append(DISTRIBUTED)
        if reasons:
            raise ValueError(f"{name} (at {key}) holds {reasons[0]}")
