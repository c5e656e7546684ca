"""The cache's size: what it holds, its limit, and clearing it."""

import json
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from filelock import Timeout

from ...tasks.storage import cache_folder, claim_file, fetch, lock, store
from ..engine import heartbeat
from ..spec.job import Job, error_file, outcome_file
from .backends import squeue

DEFAULT_LIMIT_GB = 50
COSTLY_BYTES = 10e9  # data of this size may take hours to fetch or decode, so it is never trimmed
KINDS = {
    "runs": "saved states and pools of training runs",
    "data": "generated and decoded data sets",
    "downloads": "downloaded files",
    "outcomes": "finished evaluations",
    "slurm": "Slurm's scripts and logs",
}
# SEWA_CACHE may name a folder that holds other things too, and those are never touched. An entry
# of ours has a digest in its name, or else a file beside it that claims it.
OWN_NAMES = re.compile(
    r"(.+-)?[0-9a-f]{16}(-cpu|-cuda|\.seal|\.error)?|sewa-[0-9a-f]{12}|\.[0-9a-f]{32}\.partial"
)
TRIMMED = ("runs", "data", "downloads")  # the rest is small, and may not be in any records yet


@dataclass(frozen=True)
class Entry:
    """A file or folder in the cache, with its bytes and the time of its last use."""

    path: Path
    size: int
    used: float


def limit_bytes() -> float:
    """The size to which the cache is trimmed, from SEWA_CACHE_GB."""
    text = os.environ.get("SEWA_CACHE_GB") or DEFAULT_LIMIT_GB
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e9
    raise ValueError(f"SEWA_CACHE_GB must be a number of gigabytes, but is {text!r}")


def entries(kind: str) -> list[Entry]:
    """What the cache itself has written into one of its folders."""
    found = []
    for path in (cache_folder() / kind).glob("*"):
        if not (OWN_NAMES.fullmatch(path.name) or claim_file(path).exists()):
            continue
        with suppress(FileNotFoundError):  # another command is at work
            stats = [file.stat() for file in (path, *path.rglob("*"))]
            found.append(Entry(path, sum(s.st_size for s in stats), max(s.st_mtime for s in stats)))
    return found


@contextmanager
def in_use() -> Iterator[Callable[[Iterable[str]], None]]:
    """Tells other commands to leave the data alone, and the runs given to what it yields."""
    held = lock(f"command-{uuid.uuid4().hex}")
    listed = Path(held.lock_file).with_suffix(".runs")
    try:
        with held:
            yield lambda runs: store(listed, json.dumps(sorted(runs)).encode())
    finally:
        listed.unlink(missing_ok=True)
        Path(held.lock_file).unlink(missing_ok=True)


def _studies() -> list[Path]:
    """The lists of runs of each command that is at work, and of each array in Slurm's queue."""
    lists = [path for path in cache_folder().glob("locks/*.runs") if _is_held(path.stem)]
    if arrays := [entry.path for entry in entries("slurm")]:
        try:
            names = {name for name, _ in squeue.queued()}
        except OSError:  # with no word from Slurm, an array that has results to come may be queued
            names = {path.name for path in arrays if _unfinished(path)}
        lists += [path / "runs" for path in arrays if path.name in names]
    return lists


def _unfinished(array: Path) -> bool:
    keys = chain.from_iterable(json.loads(fetch(array / "keys") or "{}").values())
    return not all(outcome_file(key).exists() or error_file(key).exists() for key in keys)


def trim() -> None:
    """Remove what was used longest ago until the limit is met, sparing what a study needs."""
    held = {kind: entries(kind) for kind in KINDS}
    for kind in ("data", "downloads"):
        held[kind] = [entry for entry in held[kind] if entry.size < COSTLY_BYTES]
    excess = sum(entry.size for entry in chain.from_iterable(held.values())) - limit_bytes()
    if excess <= 0:
        return
    studies = _studies()
    needed = {run for path in studies for run in json.loads(fetch(path) or "[]")}
    kinds = ("runs",) if studies or busy() else TRIMMED
    for entry in sorted((e for kind in kinds for e in held[kind]), key=lambda entry: entry.used):
        if excess > 0 and (run := entry.path.name.split("-")[0]) not in needed:
            with suppress(Timeout), lock(run, wait=False):
                _remove(entry.path)
                excess -= entry.size


def clear() -> None:
    """Remove all that the cache wrote. Raise ValueError if a study may still need it."""
    if busy():
        raise ValueError(f"another command is using {cache_folder()}")
    if studies := _studies():
        raise ValueError(f"Slurm jobs may still need the cache; if not, delete {studies[0].parent}")
    for kind in KINDS:
        for entry in entries(kind):
            _remove(entry.path)


def forget(job: Job) -> None:
    """Remove a job's saved states and outcomes."""
    for run in job.runs:
        _remove(cache_folder() / "runs" / f"{run}-{job.device}")
    for item in job.items:
        _remove(outcome_file(item.key))
        _remove(error_file(item.key))
    heartbeat.forget(job.name)


def busy() -> bool:
    """Whether any process holds a lock on this cache."""
    return any(_is_held(path.stem) for path in (cache_folder() / "locks").glob("*.lock"))


def _is_held(name: str) -> bool:
    with suppress(Timeout), lock(name, wait=False):
        return False
    return True


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
    claim_file(path).unlink(missing_ok=True)
