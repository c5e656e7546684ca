"""One rank's shard of a batch, made without reading the other ranks' examples."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Shard:
    """The part of every batch that one of `world_size` processes trains on."""

    rank: int = 0
    world_size: int = 1

    def of(self, rows: Any) -> Any:
        """This rank's rows of an array or a tensor, as `Tensor.chunk` cuts it."""
        size = math.ceil(len(rows) / self.world_size)
        return rows[self.rank * size : (self.rank + 1) * size]

    def of_batch(self, batch: Any) -> Any:
        """This rank's examples of a batch. To be split, a batch must be a tuple of tensors."""
        if self.world_size == 1:
            return batch
        return tuple(self.of(tensor) for tensor in batch)

    def draws(self, rng: np.random.Generator, examples: int) -> Any:
        """A generator that gives this rank's examples the augmentation that one process would."""
        return rng if self.world_size == 1 else _ShardedGenerator(self, rng, examples)


WHOLE = Shard()


class _ShardedGenerator:
    """Draws for the whole batch, and keeps one shard. `size` has the examples first."""

    def __init__(self, shard: Shard, rng: np.random.Generator, examples: int) -> None:
        self._shard = shard
        self._rng = rng
        self._examples = examples

    def random(self, size: Any) -> np.ndarray:
        return self._shard.of(self._rng.random(self._whole(size)))

    def integers(self, high: int, size: Any) -> np.ndarray:
        return self._shard.of(self._rng.integers(high, size=self._whole(size)))

    def _whole(self, size: Any) -> tuple[int, ...]:
        return self._examples, *np.atleast_1d(size)[1:]
