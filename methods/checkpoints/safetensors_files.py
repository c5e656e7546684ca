"""Finds the tensors in a safetensors file."""

import json
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from .refusals import QUANTISED
from .stored import InFile

DTYPES = {
    **{"F64": torch.float64, "F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16},
    **{f"I{bits}": getattr(torch, f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"U{bits}": getattr(torch, f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{"BOOL": torch.bool, "C64": torch.complex64},
}


def is_safetensors(path: Path) -> bool:
    return path.suffix.lower() == ".safetensors"


def metadata_of(path: Path) -> dict[str, str] | None:
    try:
        with safe_open(path, "numpy") as file:  # it checks the header against the file
            return file.metadata()
    except SafetensorError as error:
        raise ValueError(f"{path} is damaged or half-written: {error}") from error


def open_safetensors(path: Path) -> dict[str, InFile]:
    metadata_of(path)
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        start = file.tell()
    header.pop("__metadata__", None)
    tensors = {}
    for key, entry in header.items():
        if entry["dtype"] not in DTYPES:
            raise ValueError(f"{path} (at {key}) holds {QUANTISED}")
        shape, offset = tuple(entry["shape"]), start + entry["data_offsets"][0]
        tensors[key] = InFile(path, offset, shape, DTYPES[entry["dtype"]], (*range(len(shape)),))
    return tensors


def write_safetensors(
    state: Mapping[str, Tensor], output: Path, metadata: dict[str, str] | None
) -> None:
    """A tied tensor is stored under its first name only, as transformers does it."""
    first = {}
    for key, tensor in state.items():
        first.setdefault((tensor.data_ptr(), tensor.shape) if tensor.numel() else key, key)
    save_file({key: state[key].contiguous() for key in first.values()}, output, metadata)
