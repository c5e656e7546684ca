"""Files of one JSON object per line, which a kill or a full disk leaves whole.

The lines of NAME.jsonl are those in NAME.jsonl.gz, followed by those in the plain file. Either may
be missing. New lines go into the plain one, and a rewrite moves them into the other if it exists.
"""

import gzip
import json
import os
import zlib
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ...tasks.storage import replacing, writing
from .migration import migrated

_adapter = cache(TypeAdapter)


def read_lines(path: Path, kind: Any) -> list[Any]:
    """The objects in both forms of a file, migrated to today's format and checked as `kind`."""
    zipped = _zipped(path)
    return _parsed(_unzipped(zipped), zipped, kind) + _parsed(_plain(path), path, kind)


def _zipped(path: Path) -> Path:
    return path.with_name(f"{path.name}.gz")


def _unzipped(path: Path) -> bytes:
    try:
        return gzip.decompress(path.read_bytes()) if path.exists() else b""
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is damaged: {error}") from error


def _plain(path: Path) -> bytes:
    return path.read_bytes()[: _whole_length(path)] if path.exists() else b""


def _parsed(content: bytes, path: Path, kind: Any) -> list[Any]:
    lines = []
    for number, text in enumerate(content.splitlines(), 1):
        if not text.strip():
            continue
        try:
            line = migrated(json.loads(text))
            _adapter(kind).validate_python(line, strict=True)
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise ValueError(f"{path}, line {number}, is not a record: {cause(error)}") from error
        lines.append(line)
    return lines


def cause(error: Exception) -> str:
    """Why a line or a file can't be read, in a few words."""
    if isinstance(error, ValidationError):
        problem = error.errors()[0]
        return f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}"
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    if isinstance(error, KeyError):
        return f"no field {error}"
    return str(error)


def append_lines(path: Path, lines: Iterable[Mapping[str, Any]]) -> None:
    """Add lines to a file, at a cost that doesn't grow with it.

    Until that is done, a marker holds the old length, so that readers ignore what a kill cut short.
    """
    text = _text(lines)
    if not text:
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
    """Replace all the lines of a file, in the form that it has. With none, remove it."""
    _undo_cut_append(path)
    content = _text(lines).encode()
    if not content:
        path.unlink(missing_ok=True)
        _zipped(path).unlink(missing_ok=True)
    elif _zipped(path).exists():
        _write_zipped(path, content)
    elif _plain(path) != content:
        with replacing(path) as scratch:
            scratch.write_bytes(content)


def compress(path: Path) -> None:
    """Move the lines of the plain file into the gzipped one."""
    _undo_cut_append(path)
    if path.exists():
        lines = _unzipped(_zipped(path)).splitlines() + _plain(path).splitlines()
        _write_zipped(path, b"".join(line + b"\n" for line in lines))


def _write_zipped(path: Path, content: bytes) -> None:
    """A kill between the two steps only repeats lines, and a repeated line counts once."""
    if _unzipped(_zipped(path)) != content:
        with replacing(_zipped(path)) as scratch:
            scratch.write_bytes(gzip.compress(content, mtime=0))  # equal lines give equal files
    path.unlink(missing_ok=True)


def _undo_cut_append(path: Path) -> None:
    if _marker(path).exists():
        if path.exists():
            os.truncate(path, _whole_length(path))
        _marker(path).unlink()


def _text(lines: Iterable[Mapping[str, Any]]) -> str:
    return "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)


def _marker(path: Path) -> Path:
    return path.with_name(f".{path.name}.partial")


def _whole_length(path: Path) -> int:
    """The length of the plain file, without any lines that an unfinished append has left."""
    if _marker(path).exists():
        return int(_marker(path).read_text())
    return path.stat().st_size if path.exists() else 0
