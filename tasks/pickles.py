"""Pickles of plain values and NumPy arrays, read without running any code that they name."""

import pickle
from pathlib import Path
from typing import Any

ARRAY_MAKERS = {
    "dtype": "numpy",
    "ndarray": "numpy",
    "_reconstruct": "numpy._core.multiarray",
    "_frombuffer": "numpy._core.numeric",
}


def load_arrays(path: Path) -> Any:
    """What the file holds. Strings from Python 2 are read as Latin-1, which NumPy expects."""
    with path.open("rb") as file:
        try:
            return _ArrayUnpickler(file, encoding="latin1").load()
        except (pickle.UnpicklingError, EOFError) as error:
            raise ValueError(f"{path} is damaged: {error}") from error


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("numpy") and name in ARRAY_MAKERS:
            return super().find_class(ARRAY_MAKERS[name], name)
        if (module, name) == ("_codecs", "encode"):  # how protocol 2 stores bytes
            return lambda text, _: text.encode("latin1")
        raise ValueError(f"it may hold only arrays, and it holds {module}.{name}")
