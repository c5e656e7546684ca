"""Finds classes and functions in users' own files, modules and packages."""

import hashlib
import importlib
import importlib.util
import sys
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any


def load_object(reference: str) -> Any:
    """The object named by `file.py:name` or `module:name`."""
    place, _, name = reference.rpartition(":")
    if not place:
        raise ValueError(f"{reference!r} must have the form file.py:name or module:name")
    path = Path(place if place.endswith(".py") else f"{place}.py")
    try:
        module = _load_file(path) if path.is_file() else importlib.import_module(place)
    except Exception as error:
        missing = place.endswith(".py") and not path.is_file()
        cause = "no such file" if missing else f"{type(error).__name__}: {error}"
        raise ValueError(f"can't import {place}: {cause}") from error
    if not hasattr(module, name):
        raise ValueError(f"{place} defines no {name!r}")
    return getattr(module, name)


def load_class(reference: str, base: type) -> Any:
    """Like `load_object`, for a class that must extend `base`."""
    found = load_object(reference)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise ValueError(f"{reference} is not a subclass of {base.__module__}.{base.__name__}")
    return found


def _load_file(path: Path) -> Any:
    path = path.resolve()
    source = path.read_bytes()
    name = f"sewa_plugin_{hashlib.sha256(bytes(path) + source).hexdigest()[:12]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None
        module = importlib.util.module_from_spec(spec)
        sys.modules[name] = module
        sys.path.append(str(path.parent))  # so that it can import its neighbours
        try:
            # From the source, because bytecode misses an edit of equal length within a second.
            exec(compile(source, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def installed(group: str) -> dict[str, str]:
    """The references that installed packages offer under an entry-point group."""
    return {point.name: point.value for point in entry_points(group=group)}
