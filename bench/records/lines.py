"""Files of one JSON object per line, which a kill or a full disk leaves whole."""

import json
import os
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ...tasks.storage import replacing, writing
from .migration import migrated

_adapter = cache(TypeAdapter)


def read_lines(path: Path, kind: Any) -> list[Any]:
    content = path.read_bytes()[: _whole_length(path)] if path.exists() else b""
    lines = []
    for number, text in enumerate(content.splitlines(), 1):
        if not text.strip():
            continue
        try:
            lines.append(migrated(json.loads(text)))
            _adapter(kind).validate_python(lines[-1], strict=True)
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise ValueError(f"{path}, line {number}, is not a record: {cause(error)}") from error
    return lines


def cause(error: Exception) -> str:
    if isinstance(error, ValidationError):
        problem = error.errors()[0]
        return f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}"
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    return f"no field {error}" if isinstance(error, KeyError) else str(error)


def append_lines(path: Path, lines: Iterable[Mapping[str, Any]]) -> None:
    """The cost doesn't grow with the file. Until it is done, a marker holds the old length."""
    if not (text := _text(lines)):
        return
    length = _whole_length(path)
    with writing(path):
        with replacing(_marker(path)) as scratch:
            scratch.write_text(str(length))
        with path.open("a+b") as file:
            file.truncate(length)
            file.seek(max(0, length - 1))
            if file.read(1) not in (b"", b"\n"):  # an editor dropped the last line's end
                text = "\n" + text
            file.seek(0, os.SEEK_END)
            file.write(text.encode())
        _marker(path).unlink()


def write_lines(path: Path, lines: Iterable[Mapping[str, Any]]) -> None:
    if _marker(path).exists():
        if path.exists():
            os.truncate(path, _whole_length(path))
        _marker(path).unlink()
    if not (text := _text(lines)):
        path.unlink(missing_ok=True)
    elif not path.exists() or path.read_bytes() != text.encode():
        with replacing(path) as scratch:
            scratch.write_text(text, "utf-8", newline="")


def _text(lines: Iterable[Mapping[str, Any]]) -> str:
    return "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)


def _marker(path: Path) -> Path:
    return path.with_name(f".{path.name}.partial")


def _whole_length(path: Path) -> int:
    if _marker(path).exists():
        return int(_marker(path).read_text())
    return path.stat().st_size if path.exists() else 0
