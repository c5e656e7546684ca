"""One writer for a folder. The system frees the lock when its process ends, however it ends."""

import weakref
from pathlib import Path

from filelock import FileLock  # torch depends on it

from ..checkpoints.outputs import try_to_lock

LOCK_FILE = ".sewa-lock"


class WriterLock:
    """Shuts other processes out. Within a process, as in a notebook, the newest writer wins."""

    def __init__(self, folder: Path) -> None:
        self.was_taken_over = False
        self._place = folder.resolve()
        earlier = _holders.get(self._place)
        if earlier is not None:
            earlier.release()
            earlier.was_taken_over = True

        self._lock = FileLock(self._place / LOCK_FILE, blocking=False, thread_local=False)
        if not try_to_lock(self._lock):
            raise ValueError(
                f"another process is recording into {folder}; give each run a folder of its own. "
                "Under DDP, pass the wrapped model, so that only rank 0 writes"
            )
        _holders[self._place] = self

    def release(self) -> None:
        """Let others in. This also happens when nothing refers to the lock any more."""
        self._lock.release()
        if _holders.get(self._place) is self:
            del _holders[self._place]


_holders: weakref.WeakValueDictionary[Path, WriterLock] = weakref.WeakValueDictionary()
