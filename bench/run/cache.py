"""The cache's size: what it holds, its limit, and clearing it."""

import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import Timeout

from ...tasks.storage import cache_folder, lock

DEFAULT_LIMIT_GB = 50
KINDS = {
    "runs": "saved states and pools of training runs",
    "data": "generated and decoded data sets",
    "downloads": "downloaded files",
    "outcomes": "finished evaluations",
    "slurm": "Slurm's scripts and logs",
}
# SEWA_CACHE may name a folder that holds other things too, and those are never touched.
OWN_NAMES = re.compile(
    r"(.+-)?[0-9a-f]{16}(-cpu|-cuda|\.seal|\.error)?|sewa-[0-9a-f]{12}|\.[0-9a-f]{32}\.partial"
    r"|\w+-v2\.hdf5|ptb\.\w+\.txt|\w+\.revision"
)
TRIMMED = ("runs", "data", "downloads")  # the rest is small, and may not be in any records yet


@dataclass(frozen=True)
class Entry:
    path: Path
    size: int
    used: float


def limit_bytes() -> float:
    text = os.environ.get("SEWA_CACHE_GB") or DEFAULT_LIMIT_GB
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e9
    raise ValueError(f"SEWA_CACHE_GB must be a number of gigabytes, but is {text!r}")


def entries(kind: str) -> list[Entry]:
    found = []
    paths = (cache_folder() / kind).glob("*")
    for path in (path for path in paths if OWN_NAMES.fullmatch(path.name)):
        with suppress(FileNotFoundError):  # another command is at work
            stats = [one.stat() for one in (path, *path.rglob("*"))]
            found.append(Entry(path, sum(s.st_size for s in stats), max(s.st_mtime for s in stats)))
    return found


@contextmanager
def in_use() -> Iterator[None]:
    """Tells other commands to leave the data alone."""
    held = lock(f"command-{uuid.uuid4().hex}")
    try:
        with held:
            yield
    finally:
        Path(held.lock_file).unlink(missing_ok=True)


def trim() -> None:
    """Remove what was used longest ago until the limit is met, sparing what is in use."""
    held = {kind: entries(kind) for kind in KINDS}
    excess = sum(entry.size for own in held.values() for entry in own) - limit_bytes()
    if excess <= 0:
        return
    kinds = ("runs",) if busy() else TRIMMED
    for entry in sorted((e for kind in kinds for e in held[kind]), key=lambda entry: entry.used):
        if excess > 0:
            with suppress(Timeout), lock(entry.path.name.split("-")[0], wait=False):
                _remove(entry.path)
                excess -= entry.size


def clear() -> None:
    if busy():
        raise ValueError(f"another command is using {cache_folder()}")
    for kind in KINDS:
        for entry in entries(kind):
            _remove(entry.path)


def busy() -> bool:
    try:
        for path in (cache_folder() / "locks").glob("*.lock"):
            with lock(path.stem, wait=False):
                pass
    except Timeout:
        return True
    return False


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
