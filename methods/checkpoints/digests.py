"""SHA-256 of files, taken from the bytes that pass by anyway."""

import hashlib
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..core.libraries import CORES
from ..core.progress import progress

BLOCK = 2**20


class Digests:
    """Any thread may report any bytes. What is skipped over is read from the file instead."""

    def __init__(self) -> None:
        self._files: dict[Path, _Digest] = {}

    def _of(self, path: Path) -> "_Digest":
        return self._files.setdefault(path, _Digest(path))

    def saw(self, path: Path, offset: int, data: memoryview) -> None:
        """Take in bytes that were read from a file, or written to it for good."""
        self._of(path).saw(offset, data)

    def finish(self, paths: Iterable[Path]) -> dict[Path, str]:
        """The hash of each file, reading whatever hasn't passed by."""
        paths = list(paths)
        found = {}
        with ThreadPoolExecutor(CORES) as threads, progress("hashing", len(paths)) as advance:
            hashes = threads.map(_Digest.finish, map(self._of, paths))
            for path, digest in zip(paths, hashes, strict=True):
                found[path] = digest
                advance(1)
        return found


class _Digest:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.position = 0
        self.hash = hashlib.sha256()
        self.lock = threading.Lock()

    def saw(self, offset: int, data: memoryview) -> None:
        with self.lock:
            self._catch_up(offset)
            self._take(data[self.position - offset :])

    def finish(self) -> str:
        with self.lock:
            self._catch_up(self.path.stat().st_size)
            return self.hash.hexdigest()

    def _catch_up(self, end: int) -> None:
        if self.position >= end:
            return
        with self.path.open("rb") as file:
            file.seek(self.position)
            while block := file.read(min(BLOCK, end - self.position)):
                self._take(block)

    def _take(self, data: bytes | memoryview) -> None:
        self.hash.update(data)
        self.position += len(data)
