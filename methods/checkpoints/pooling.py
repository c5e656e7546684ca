"""A series of checkpoints as a pool."""

import tempfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from ..core.layout import Layout
from ..core.pool import MEMORY_BUDGET, DiskPool, MemoryPool, Pool
from .series import Series


class DeferredPool:
    """Reads the checkpoints only when a selector asks for more than their number."""

    def __init__(
        self, series: Series, keys: Sequence[str] | None, budget: float = MEMORY_BUDGET
    ) -> None:
        self._series, self._keys, self._budget = series, keys, budget
        self.k = len(series)

    def __len__(self) -> int:
        return self.k

    def __getattr__(self, name: str) -> Any:
        return getattr(self._pool, name)

    @cached_property
    def _pool(self) -> Pool:
        newest = self._row(-1)
        shape = (self.k, len(newest))
        if self.k * newest.nbytes <= self._budget:
            pool: Pool = MemoryPool(newest.new_empty(shape))
        else:
            pool = DiskPool.temporary(Path(tempfile.gettempdir()), *shape, newest.dtype)
        for index in range(self.k):
            pool.write(index, 0, self._row(index)[None])
        return pool

    def _row(self, index: int) -> torch.Tensor:
        tensors = self._series.tensors(index)
        keys = self._keys or [
            key for key in self._series.shapes if tensors[key].is_floating_point()
        ]
        self._series.require_finite(index, {key: tensors[key] for key in keys})
        return Layout([tensors[key] for key in keys]).read()
