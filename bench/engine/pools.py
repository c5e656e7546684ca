"""Collects the checkpoints of a training run into a pool."""

import json
import zlib
from pathlib import Path
from weakref import WeakSet

import numpy as np
import torch
from torch import Tensor

from ...methods.core.pool import Allocate, DiskPool, MemoryPool, Pool, require_disk
from ...tasks.storage import fetch, store
from . import ranks
from .trainer import Trainer

GPU_SHARE = 0.6  # of what is free there, so that the basis that a selector makes of it fits too


def collect_pool(trainer: Trainer, pool_steps: range, whole_bytes: float) -> Pool:
    """The run's weights at those steps: on its GPU if they fit, else on the host, else on disk.

    On a CPU, a pool beyond `whole_bytes` is worked on in strips, wherever it is stored. So its
    numbers don't depend on the machine's memory.

    Consecutive steps are cheap to replay, so only pools with a stride stay in the cache.
    """
    k = len(pool_steps)
    size = trainer.layout.size
    storage = Storage(trainer)
    kept = _kept_pool(trainer, pool_steps) if pool_steps.step > 1 else None
    if storage.device.type == "cpu" and storage.bytes_of(k, size) <= whole_bytes:
        pool = MemoryPool(torch.empty(k, size, dtype=storage.dtype))
    else:
        pool = storage.allocate(k, size, gpu_share=GPU_SHARE, on_disk=kept)
    if isinstance(pool, StreamedPool) and pool.stored is kept:
        return pool
    for row, step in enumerate(pool_steps):
        if kept:
            weights = kept.row(row).to(pool.device)
        else:
            trainer.seek(step)
            weights = _reported(trainer)
        pool.write(row, 0, weights[None])
    return pool


class StreamedPool(Pool):
    """A pool that is stored on the host or on disk, and worked on strip by strip on a device."""

    def __init__(self, stored: Pool, device: torch.device, allocate: Allocate) -> None:
        self.stored = stored
        self.allocate = allocate
        self.k = stored.k
        self.size = stored.size
        self.dtype = stored.dtype
        self.device = device

    def read(self, rows: slice, columns: slice) -> Tensor:
        # Contiguous, as from disk, so that the arithmetic is the same wherever it is stored.
        return self.stored.read(rows, columns).contiguous().to(self.device)

    def write(self, first_row: int, first_column: int, block: Tensor) -> None:
        self.stored.write(first_row, first_column, block.cpu())

    def empty(self, k: int) -> Pool:
        return self.allocate(k, self.size)

    def part(self, k: int, size: int) -> Pool:
        return StreamedPool(self.stored.part(k, size), self.device, self.allocate)


class Storage:
    """Finds the quickest place for a pool of one run, and for those that selectors make of it."""

    def __init__(self, trainer: Trainer) -> None:
        self.device = trainer.task.device
        self.dtype = trainer.layout.dtype
        self.room = trainer.room
        self.folder = trainer.snapshots.folder
        self.on_host: WeakSet[MemoryPool] = WeakSet()

    def bytes_of(self, k: int, size: int) -> int:
        """What a pool of k rows of that size takes."""
        return k * size * self.dtype.itemsize

    def allocate(
        self, k: int, size: int, gpu_share: float = 1.0, on_disk: Pool | None = None
    ) -> Pool:
        """A pool with nothing written yet, unless it falls back on the one that is `on_disk`."""
        needed = self.bytes_of(k, size)
        if self.device.type == "cuda" and needed <= gpu_share * self.room.free_on_gpu():
            matrix = torch.empty(k, size, dtype=self.dtype, device=self.device)
            return MemoryPool(matrix, self.allocate)
        if needed + sum(pool.matrix.nbytes for pool in self.on_host) <= self.room.host:
            stored = MemoryPool(torch.empty(k, size, dtype=self.dtype))
            self.on_host.add(stored)
        else:
            self.folder.mkdir(parents=True, exist_ok=True)
            stored = on_disk or DiskPool.temporary(self.folder, k, size, self.dtype)
        return StreamedPool(stored, self.device, self.allocate)


def discard_pool(trainer: Trainer, pool_steps: range) -> None:
    """Remove the pool of those steps from the cache, if it is there."""
    ranks.meet()
    if ranks.leading():
        path = _kept_file(trainer, pool_steps)
        path.unlink(missing_ok=True)
        path.with_suffix(".checksums").unlink(missing_ok=True)


def _kept_file(trainer: Trainer, pool_steps: range) -> Path:
    return trainer.snapshots.folder / f"{pool_steps.start}-{pool_steps[-1]}-{pool_steps.step}.pool"


def _reported(trainer: Trainer) -> Tensor:
    with trainer.reported_weights():
        return trainer.layout.read()


def planted(pool: Pool, share: float, bad: Tensor, rng: np.random.Generator) -> Pool:
    """A copy of the pool, with `bad` in place of that share of its checkpoints."""
    k = len(pool)
    copy = pool.empty(k)
    replaced = set(rng.choice(k, round(share * k), replace=False).tolist())
    for row in range(k):
        copy.write(row, 0, (bad if row in replaced else pool.row(row))[None])
    return copy


def _kept_pool(trainer: Trainer, pool_steps: range) -> Pool:
    """Rows are checksummed one by one, so a run that was stopped carries on where it was."""
    layout = trainer.layout
    folder = trainer.snapshots.folder
    folder.mkdir(parents=True, exist_ok=True)
    path = _kept_file(trainer, pool_steps)
    path.touch()
    row_bytes = layout.size * layout.dtype.itemsize
    require_disk(folder, len(pool_steps) * row_bytes - path.stat().st_size)
    pool = DiskPool(path.open("r+b"), folder, len(pool_steps), layout.size, layout.dtype)
    checksum_file = path.with_suffix(".checksums")
    checksums: dict[str, int] = json.loads(fetch(checksum_file) or "{}")

    def is_intact(row: int, step: int) -> bool:
        written = path.stat().st_size >= (row + 1) * row_bytes
        return written and checksums.get(str(step)) == zlib.crc32(pool.row(row).numpy().data)

    for row, step in enumerate(pool_steps):
        if ranks.agreed(ranks.leading() and is_intact(row, step)):
            continue
        trainer.seek(step)
        if ranks.leading():
            weights = _reported(trainer).cpu()
            pool.write(row, 0, weights[None])
            checksums[str(step)] = zlib.crc32(weights.numpy().data)
            store(checksum_file, json.dumps(checksums).encode())
    ranks.meet()
    return pool
