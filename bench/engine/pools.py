"""Collects the checkpoints of a training run into a pool."""

import json
import zlib

import numpy as np
import torch

from ...methods.core.pool import DiskPool, MemoryPool, Pool, require_disk
from ...tasks.storage import fetch, store
from . import ranks
from .trainer import Trainer

GPU_SHARE = 0.4  # of the free device memory; a selector may need a second pool as large


def collect_pool(trainer: Trainer, pool_steps: range, budget_bytes: float) -> Pool:
    """The run's weights at those steps: on the GPU, in memory, or beyond the budget on disk.

    Consecutive steps are cheap to replay, so only pools with a stride stay in the cache.
    """
    layout = trainer.layout
    device = trainer.task.device
    k = len(pool_steps)
    needed = k * layout.size * layout.dtype.itemsize
    if device.type == "cuda" and needed > GPU_SHARE * torch.cuda.mem_get_info()[0]:
        device = torch.device("cpu")
    fits = device.type == "cuda" or needed <= budget_bytes
    trainer.snapshots.folder.mkdir(parents=True, exist_ok=True)

    if pool_steps.step > 1:
        kept = _kept_pool(trainer, pool_steps)
        if not fits:
            return kept
        return MemoryPool(kept.read(slice(0, k), slice(0, layout.size)).to(device))
    if fits:
        pool: Pool = MemoryPool(torch.empty(k, layout.size, dtype=layout.dtype, device=device))
    else:
        pool = DiskPool.temporary(trainer.snapshots.folder, k, layout.size, layout.dtype)
    for row, step in enumerate(pool_steps):
        trainer.seek(step)
        pool.write(row, 0, _reported(trainer)[None])
    return pool


def _reported(trainer: Trainer) -> torch.Tensor:
    with trainer.reported_weights():
        return trainer.layout.read()


def planted(pool: Pool, share: float, bad: torch.Tensor, rng: np.random.Generator) -> Pool:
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
    path = folder / f"{pool_steps.start}-{pool_steps[-1]}-{pool_steps.step}.pool"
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
