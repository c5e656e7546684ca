"""The cache: where it is, and entries that are whole or absent."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock
from platformdirs import user_cache_dir

CHECKSUM_BYTES = 32


def cache_folder() -> Path:
    """SEWA_CACHE, or else the user's cache folder."""
    return Path(os.environ.get("SEWA_CACHE") or user_cache_dir("sewa-bench")).expanduser().resolve()


def downloads_folder() -> Path:
    """Where in the cache downloaded files go."""
    return cache_folder() / "downloads"


def lock(name: str, wait: bool = True) -> BaseFileLock:
    """A lock among all processes on this cache. The system frees it when its holder dies."""
    folder = cache_folder() / "locks"
    folder.mkdir(parents=True, exist_ok=True)
    return FileLock(folder / f"{name}.lock", blocking=wait)


def claim_file(path: Path) -> Path:
    """The file which says that the cache wrote `path`, whose name could be one of the user's."""
    return path.with_name(f".{path.name}.cached")


def claim(path: Path) -> None:
    """Let `sewa cache` remove a file whose name holds no digest."""
    claim_file(path).touch()


def digest(*parts: Any) -> str:
    """A short name for JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    """The SHA-256 of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Names `path` in the system's errors, which say only that the disk is full."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch path that takes the place of `path` if the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with writing(path):
            yield scratch
            scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def store(path: Path, content: bytes | memoryview) -> None:
    """Write a cache entry with its checksum, in one atomic step."""
    with replacing(path) as scratch, scratch.open("wb") as file:
        file.write(hashlib.sha256(content).digest())
        file.write(content)


def fetch(path: Path) -> bytes | None:
    """What `store` wrote, or None if the entry is missing or damaged."""
    try:
        with path.open("rb") as file:
            checksum = file.read(CHECKSUM_BYTES)
            content = file.read()
        os.utime(path)  # the size limit removes what was used longest ago
    except FileNotFoundError:
        return None
    return content if hashlib.sha256(content).digest() == checksum else None
