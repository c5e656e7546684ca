"""One rank's share of a batch, made without reading the other ranks' examples."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Share:
    rank: int = 0
    ranks: int = 1

    def of(self, rows: Any) -> Any:
        """Its part of an array or a tensor, as `Tensor.chunk` cuts it."""
        size = -(-len(rows) // self.ranks)
        return rows[self.rank * size : (self.rank + 1) * size]

    def draws(self, rng: np.random.Generator, examples: int) -> Any:
        """A generator that gives its examples the augmentation that one process would."""
        return rng if self.ranks == 1 else _SharedDraws(self, rng, examples)


WHOLE = Share()


class _SharedDraws:
    """Draws for the whole batch, and keeps a share. `size` has the examples first."""

    def __init__(self, share: Share, rng: np.random.Generator, examples: int) -> None:
        self._share, self._rng, self._examples = share, rng, examples

    def random(self, size: Any) -> np.ndarray:
        return self._share.of(self._rng.random(self._whole(size)))

    def integers(self, high: int, size: Any) -> np.ndarray:
        return self._share.of(self._rng.integers(high, size=self._whole(size)))

    def _whole(self, size: Any) -> tuple[int, ...]:
        return self._examples, *np.atleast_1d(size)[1:]
