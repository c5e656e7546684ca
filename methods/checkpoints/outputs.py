"""One guard and one atomic write for every file that a command gives its user.

An output is built in a hidden folder beside its place, under a lock, and then moved there. If the
process is killed, the next one that writes nearby clears up.
"""

import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout  # torch depends on it

MARK = "written by sewa-bench"  # a plot or a table of numbers says so near its start or end
MARK_WITHIN = 2**12
SCRATCH_SUFFIX = ".sewa-partial"
MANIFEST_SUFFIX = ".manifest.json"


def manifest_path(output: Path) -> Path:
    """Where the manifest of an output lies, which is beside the place that a link leads to."""
    if output.name in ("", "..") or output.is_symlink():
        output = output.resolve()
    return output.with_name(output.name + MANIFEST_SUFFIX)


def carries_mark(path: Path) -> bool:
    """Whether a file says, near its start or its end, that we wrote it."""
    with path.open("rb") as file:
        start = file.read(MARK_WITHIN)
        file.seek(max(0, path.stat().st_size - MARK_WITHIN))
        return MARK.encode() in start + file.read()


def require_apart(output: Path, inputs: Iterable[Path], what: str = "the input") -> None:
    """Refuse an output that is an input, lies in one, or holds one. No option allows that."""
    target = output.resolve()
    for path in inputs:
        source = path.resolve()
        is_nested = source.is_relative_to(target) or target.is_relative_to(source)
        if is_nested or (target.exists() and source.exists() and target.samefile(source)):
            raise ValueError(f"the output {output} would replace or alter {what} {path}")


def guard(
    output: Path,
    inputs: Iterable[Path] = (),
    force: bool = False,
    is_ours: Callable[[Path], bool] = carries_mark,
) -> None:
    """Raise ValueError if writing a file could lose something of the user's.

    An earlier output may be replaced, and with `force` any other file but the `inputs`.
    """
    require_apart(output, inputs)
    parent = existing_parent(output)
    if not (parent.is_dir() and os.access(parent, os.W_OK)):
        raise ValueError(f"can't write {output}: {parent} is no folder that may be written to")
    if output.is_dir():
        raise ValueError(f"the output {output} is a folder")
    if output.exists() and not output.is_file():
        raise ValueError(f"the output {output} is no ordinary file")
    if output.exists() and not (force or is_ours(output)):
        raise ValueError(f"{output} exists, and is no earlier output of ours; --force replaces it")


def existing_parent(output: Path) -> Path:
    """The nearest path above an output that exists."""
    return next(parent for parent in output.resolve().parents if parent.exists())


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """Give a private folder. If the process is killed, the next call clears it up."""
    parent = Path(tempfile.gettempdir())
    clear_up(parent)
    with _scratch_for(parent / uuid.uuid4().hex) as scratch:
        yield scratch


@contextmanager
def atomically(output: Path) -> Iterator[Path]:
    """Give a path at which to build a file or folder, which then takes the place of `output`.

    A manifest that is built beside that path goes along. A link is written through, and the
    permissions of what is replaced are kept. Other writers of the same output wait their turn.
    """
    target = output.resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        clear_up(target.parent)
        with _scratch_for(target) as scratch:
            yield scratch / "new" / target.name
            _move_into_place(scratch, target)
    except OSError as error:
        raise OSError(f"can't write {output}: {error.strerror or error}") from error


def clear_up(folder: Path) -> None:
    """Finish or undo the writes in a folder whose processes were killed."""
    for scratch in folder.glob(f".*{SCRATCH_SUFFIX}"):
        target = folder / scratch.name[1 : -len(SCRATCH_SUFFIX)]
        # Without locks, a killed writer can't be told from a live one.
        with suppress(OSError, NotImplementedError), FileLock(scratch / "lock", blocking=False):
            _settle(scratch, target)
            shutil.rmtree(scratch)


def try_to_lock(lock: BaseFileLock) -> bool:
    """Whether we may go on. Some clusters' file systems have no locks, and there we always may."""
    try:
        with suppress(NotImplementedError):
            lock.acquire()
    except Timeout:
        return False
    return True


@contextmanager
def _scratch_for(target: Path) -> Iterator[Path]:
    scratch = target.with_name(f".{target.name}{SCRATCH_SUFFIX}")
    lock = FileLock(scratch / "lock", timeout=0.1)
    is_ours = False
    while not is_ours:
        scratch.mkdir(mode=0o700, exist_ok=True)
        with suppress(FileNotFoundError):  # the holder removes the folder when it is done
            is_ours = try_to_lock(lock)
    try:
        _settle(scratch, target)
        (scratch / "new").mkdir()
        (scratch / "old").mkdir()
        yield scratch
    finally:
        _settle(scratch, target)
        shutil.rmtree(scratch, ignore_errors=True)
        lock.release()


def _move_into_place(scratch: Path, target: Path) -> None:
    """The old manifest goes first and the new one comes last, so neither describes another file."""
    new, old = scratch / "new" / target.name, scratch / "old" / target.name
    manifest = manifest_path(target)
    _keep_permissions(target, new)
    if manifest_path(new).exists() and manifest.exists():
        shutil.copymode(manifest, manifest_path(new))
        manifest.rename(manifest_path(old))

    if target == Path.cwd() or target.is_mount():  # these folders can't be swapped for others
        for child in target.iterdir():
            shutil.rmtree(child) if child.is_dir() else child.unlink()
        for child in new.iterdir():
            shutil.move(child, target)
        new.rmdir()
    else:
        if target.exists() and (target.is_dir() or new.is_dir()):
            target.rename(old)
        new.replace(target)
    if manifest_path(new).exists():
        manifest_path(new).replace(manifest)


def _settle(scratch: Path, target: Path) -> None:
    """Leave the target and its manifest either both old or both new, and drop the rest."""
    new, old = scratch / "new" / target.name, scratch / "old" / target.name
    if new.exists():
        moves = {old: target, manifest_path(old): manifest_path(target)}
    else:
        moves = {manifest_path(new): manifest_path(target)}
    for source, place in moves.items():
        if source.exists() and not place.exists():
            source.rename(place)
    manifest_path(new).unlink(missing_ok=True)  # first, or it would pass for that of the target
    for name in ("new", "old"):
        shutil.rmtree(scratch / name, ignore_errors=True)


def _keep_permissions(old: Path, new: Path) -> None:
    for path in [new, *new.rglob("*")]:
        earlier = old / path.relative_to(new)
        if earlier.exists() and earlier.is_dir() == path.is_dir():
            shutil.copymode(earlier, path)
