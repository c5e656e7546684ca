"""Files of the safetensors library."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from ..tensors import InFile
from .base import Address, Contents, Format, Refused, require_count_fits, require_header_fits

DTYPES = {
    "F64": torch.float64,
    "F32": torch.float32,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "C64": torch.complex64,
    "BOOL": torch.bool,
}
for bits in (8, 16, 32, 64):
    DTYPES[f"I{bits}"] = getattr(torch, f"int{bits}")
    DTYPES[f"U{bits}"] = getattr(torch, f"uint{bits}")
QUANTISED = "quantised weights, whose codes can't be averaged; use the unquantised ones"


class Safetensors(Format):
    """A header in JSON, and then each tensor's elements."""

    suffixes = (".safetensors",)

    def open(self, path: Path) -> Contents:
        with path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            if length < path.stat().st_size:  # otherwise it is no header at all
                require_header_fits(path, length)
            try:
                with safe_open(path, "numpy") as checked:  # the header against the file
                    require_count_fits(path, len(checked.keys()))
            except SafetensorError as error:
                raise ValueError(f"{path} is damaged or half-written: {error}") from error
            header = json.loads(file.read(length))

        metadata = header.pop("__metadata__", None)
        tensors = {}
        for key, entry in header.items():
            if entry["dtype"] not in DTYPES:
                raise Refused(f"{path} (at {key}) holds {QUANTISED}")
            shape = tuple(entry["shape"])
            offset = 8 + length + entry["data_offsets"][0]
            order = tuple(range(len(shape)))
            tensors[key] = InFile(path, offset, shape, DTYPES[entry["dtype"]], order)
        return Contents(tensors, metadata or {})

    def rewrite(
        self, path: Path | None, contents: Contents, changes: Mapping[Address, Any], output: Path
    ) -> None:
        state = {key: tensor.clone() for (key,), tensor in changes.items()}
        write_safetensors(state, output, contents.metadata)


def write_safetensors(
    state: Mapping[str, Tensor], output: Path, metadata: Mapping[str, str]
) -> None:
    """Write a new file. A tied tensor goes under its first name only, as in transformers."""
    first_keys = {}
    for key, tensor in state.items():
        first_keys.setdefault((tensor.data_ptr(), tensor.shape) if tensor.numel() else key, key)
    output.touch()
    mode = output.stat().st_mode  # by the umask, which the library ignores
    try:
        tensors = {key: state[key].contiguous() for key in first_keys.values()}
        save_file(tensors, output, dict(metadata) or None)
    except SafetensorError as error:
        raise OSError(str(error)) from error
    output.chmod(mode)
