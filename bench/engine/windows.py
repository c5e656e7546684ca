"""Collects a window of checkpoints from a training run into a pool."""

import json
import zlib

import numpy as np
import torch

from ...methods.core.pool import DiskPool, MemoryPool, Pool, require_disk
from ...tasks.storage import fetch, store
from . import ranks
from .trainer import Trainer

GPU_SHARE = 0.4  # of the free device memory; a selector may need a second pool as large


def collect_pool(trainer: Trainer, window: range, budget_bytes: float) -> Pool:
    """Consecutive steps are cheap to replay, so only pools with a stride stay in the cache."""
    layout, device, k = trainer.layout, trainer.task.device, len(window)
    needed = k * layout.size * layout.dtype.itemsize
    if device.type == "cuda" and needed > GPU_SHARE * torch.cuda.mem_get_info()[0]:
        device = torch.device("cpu")
    fits = device.type == "cuda" or needed <= budget_bytes
    trainer.snapshots.folder.mkdir(parents=True, exist_ok=True)

    if window.step > 1:
        kept = _kept_pool(trainer, window)
        if not fits:
            return kept
        return MemoryPool(kept.read(slice(0, k), slice(0, layout.size)).to(device))
    if fits:
        pool: Pool = MemoryPool(torch.empty(k, layout.size, dtype=layout.dtype, device=device))
    else:
        pool = DiskPool.temporary(trainer.snapshots.folder, k, layout.size, layout.dtype)
    for row, step in enumerate(window):
        trainer.seek(step)
        pool.write(row, 0, _reported(trainer)[None])
    return pool


def _reported(trainer: Trainer) -> torch.Tensor:
    with trainer.reported_weights():
        return trainer.layout.read()


def planted(pool: Pool, share: float, bad: torch.Tensor, rng: np.random.Generator) -> Pool:
    """A copy of the pool, with `bad` in place of that share of its checkpoints."""
    copy, k = pool.empty(len(pool)), len(pool)
    replaced = set(rng.choice(k, round(share * k), replace=False).tolist())
    for row in range(k):
        copy.write(row, 0, (bad if row in replaced else pool.row(row))[None])
    return copy


def _kept_pool(trainer: Trainer, window: range) -> Pool:
    """Rows are checksummed one by one, so a run that was stopped carries on in mid-window."""
    layout, folder = trainer.layout, trainer.snapshots.folder
    path = folder / f"{window.start}-{window[-1]}-{window.step}.pool"
    path.touch()
    row_bytes = layout.size * layout.dtype.itemsize
    require_disk(folder, len(window) * row_bytes - path.stat().st_size)
    pool = DiskPool(path.open("r+b"), folder, len(window), layout.size, layout.dtype)
    checksum_file = path.with_suffix(".checksums")
    checksums: dict[str, int] = json.loads(fetch(checksum_file) or "{}")

    def whole(row: int, step: int) -> bool:
        written = path.stat().st_size >= (row + 1) * row_bytes
        return written and checksums.get(str(step)) == zlib.crc32(pool.row(row).numpy().data)

    for row, step in enumerate(window):
        if ranks.agreed(ranks.leading() and whole(row, step)):
            continue
        trainer.seek(step)
        if ranks.leading():
            weights = _reported(trainer).cpu()
            pool.write(row, 0, weights[None])
            checksums[str(step)] = zlib.crc32(weights.numpy().data)
            store(checksum_file, json.dumps(checksums).encode())
    ranks.meet()
    return pool
