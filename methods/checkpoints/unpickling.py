"""Reads pickles without running their code."""

import argparse
import datetime
import pathlib
import pickle
import re
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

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
    (pathlib.PosixPath, "pathlib._local.PosixPath"),
    np.ndarray,
    np.dtype,
    *(type(np.dtype(code)) for code in "?bBhiIlLefd"),
    *NUMPY_BUILDERS.values(),
    *((builder, f"numpy.core.multiarray.{name}") for name, builder in NUMPY_BUILDERS.items()),
]
# Nothing of these would run here either, but an average would pass them on to its readers.
NO_SETTING = re.compile(r"(os|posix|nt|sys|subprocess)\.|_*builtin.*\.(eval|exec|__import__)$")


class CodeInPickle(ValueError):
    def __init__(self, source: Path | str, name: str) -> None:
        super().__init__(
            f"{source} holds a pickled {name}, and loading that could run code; "
            "save the state dict alone"
        )


class Inert(dict[Any, Any]):
    """Stands in for an object of a class that is never imported. It keeps items and attributes."""

    __hash__ = object.__hash__  # pyright: ignore[reportAssignmentType]

    def __init__(self, *arguments: Any) -> None:
        pass

    def __call__(self, *arguments: Any) -> "Inert":
        return self

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state if isinstance(state, dict) else {})

    def extend(self, items: Any) -> None:
        pass

    append = add = extend


class InertUnpickler(pickle.Unpickler):
    """Builds only what is `known` by its full name, and dtypes. All else becomes `Inert`."""

    def __init__(self, file: IO[bytes], source: Path, known: Mapping[str, Any]) -> None:
        super().__init__(file, encoding="latin1")
        self.source, self.known = source, {"collections.OrderedDict": OrderedDict, **known}

    def find_class(self, module: str, name: str, /) -> Any:
        full_name = f"{module}.{name}"
        if module == "torch" and isinstance(dtype := vars(torch).get(name), torch.dtype):
            return dtype
        if NO_SETTING.match(full_name):
            raise CodeInPickle(self.source, full_name)
        return self.known.get(full_name) or type(full_name, (Inert,), {})


def load_torch_file(path: Path) -> Any:
    """With torch's own restricted loader, which builds any kind of tensor but few other objects."""
    try:
        with torch.serialization.safe_globals(HARMLESS):
            return torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except Exception as error:  # a damaged file can fail in any way
        pickled = re.search(r"GLOBAL (\S+)", str(error))
        if "torch.distributed" in str(error):
            raise ValueError(f"{path} holds {DISTRIBUTED}") from error
        if isinstance(error, pickle.UnpicklingError) and pickled:
            raise CodeInPickle(path, pickled[1]) from error
        raise ValueError(f"{path} is damaged, half-written or not a checkpoint") from error
