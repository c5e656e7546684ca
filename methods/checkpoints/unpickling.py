"""Loads torch files without running pickled code."""

import argparse
import datetime
import pathlib
import pickle
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .refusals import DISTRIBUTED

NUMPY_BUILDERS: dict[str, Any] = {
    "scalar": np.float64(0).__reduce__()[0],
    "_reconstruct": np.zeros(0).__reduce__()[0],
}
# Plain containers of settings and scores, which trainers save beside the weights.
HARMLESS: list[Any] = [
    argparse.Namespace,
    datetime.timedelta,
    pathlib.PosixPath,
    np.ndarray,
    np.dtype,
    *(type(np.dtype(code)) for code in "?bBhiIlLefd"),
    *NUMPY_BUILDERS.values(),
    *((builder, f"numpy.core.multiarray.{name}") for name, builder in NUMPY_BUILDERS.items()),
]


def load_torch_file(path: Path) -> Any:
    try:
        with torch.serialization.safe_globals(HARMLESS):
            return torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except Exception as error:  # a damaged file can fail in any way
        pickled = re.search(r"GLOBAL (\S+)", str(error))
        if "torch.distributed" in str(error):
            raise ValueError(f"{path} holds {DISTRIBUTED}") from error
        if isinstance(error, pickle.UnpicklingError) and pickled:
            raise ValueError(
                f"{path} holds a pickled {pickled[1]}, and loading that could run code; "
                "save the state dict alone"
            ) from error
        raise ValueError(f"{path} is damaged, half-written or not a checkpoint") from error
