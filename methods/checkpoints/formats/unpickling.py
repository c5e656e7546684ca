"""Reads pickles without running their code."""

import pickle
import re
import struct
from collections import OrderedDict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any, ClassVar

import numpy as np
import torch

from .base import Refused

# Nothing of these would run here either, but an average would pass them on to its readers.
NO_SETTING = re.compile(r"(os|posix|nt|sys|subprocess)\.|_*builtin.*\.(eval|exec|__import__)$")
NUMBER_CODES = ("f2", "f4", "f8", "i4", "i8")


class CodeInPickle(Refused):
    """A file can't be read without running code."""

    def __init__(self, source: Path | str, name: str) -> None:
        super().__init__(
            f"{source} holds a pickled {name}, and loading that could run code; "
            "save the state dict alone"
        )


class Unbuilt(dict[Any, Any]):
    """Stands in for an object whose class is never imported. It keeps its items and attributes."""

    __slots__ = ("__dict__", "arguments", "state")
    __hash__ = object.__hash__  # pyright: ignore[reportAssignmentType]

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __eq__(self, other: object) -> bool:
        return self is other

    def __call__(self, *arguments: Any) -> "Unbuilt":
        return self

    def extend(self, items: Any) -> None:
        """Ignore what a pickled list or set would take in."""

    append = add = extend


def attributes(value: Any) -> Mapping[Any, Any]:
    """The named parts of settings, whether they were saved as a dict or as an object."""
    if isinstance(value, Unbuilt):
        return {**vars(value), **value}
    return value if isinstance(value, Mapping) else getattr(value, "__dict__", {})


def _numpy_number(dtype: Any, data: Any = b"") -> Any:
    code = getattr(dtype, "arguments", [None])[0]
    if code in NUMBER_CODES and isinstance(data, bytes):
        return np.frombuffer(data, code).item()
    return Unbuilt()


ALWAYS_KNOWN = {
    "collections.OrderedDict": OrderedDict,
    "_codecs.encode": lambda text, _: str.encode(text, "latin1"),  # how protocol 2 stores bytes
    "numpy.core.multiarray.scalar": _numpy_number,
    "numpy._core.multiarray.scalar": _numpy_number,
}


# The unpickler in C can't tell where it found a value, and a damaged file can make it fill memory.
class SafeUnpickler(pickle._Unpickler):
    """Builds only dtypes and what is `known` by its full name. All else becomes `Unbuilt`."""

    dispatch: ClassVar[dict[int, Callable[..., None]]] = dict(pickle._Unpickler.dispatch)
    stack: list[Any]
    read: Callable[[int], bytes]
    _unframer: Any

    def __init__(self, stream: IO[bytes], source: Path, known: Mapping[str, Any]) -> None:
        super().__init__(stream, encoding="latin1")
        self.stream = stream
        self.source = source
        self.known = {**ALWAYS_KNOWN, **known}
        self.float_offsets: list[tuple[float, int]] = []  # each float, with its place in the stream

    def find_class(self, module: str, name: str) -> Any:
        full_name = f"{module}.{name}"
        if module == "torch" and isinstance(vars(torch).get(name), torch.dtype):
            return vars(torch)[name]
        if NO_SETTING.match(full_name):
            raise CodeInPickle(self.source, full_name)
        if full_name not in self.known:
            self.known[full_name] = type(full_name, (Unbuilt,), {})
        return self.known[full_name]

    def _load_state(self) -> None:
        state = self.stack.pop()
        target = self.stack[-1]
        if not isinstance(target, Unbuilt | OrderedDict):
            raise pickle.UnpicklingError("only an object has a state")
        if isinstance(state, dict):
            vars(target).update(state)
        elif isinstance(target, Unbuilt):
            target.state = state

    def _load_float(self) -> None:
        (value,) = struct.unpack(">d", self.read(8))
        frame = self._unframer.current_frame
        unread = len(frame.getbuffer()) - frame.tell() if frame else 0
        self.float_offsets.append((value, self.stream.tell() - unread - 8))
        self.stack.append(value)

    def _load_bytearray(self) -> None:
        (length,) = struct.unpack("<Q", self.read(8))
        self.stack.append(bytearray(self.read(length)))  # no more memory than the file has bytes

    dispatch[pickle.BUILD[0]] = _load_state
    dispatch[pickle.BINFLOAT[0]] = _load_float
    dispatch[pickle.BYTEARRAY8[0]] = _load_bytearray
