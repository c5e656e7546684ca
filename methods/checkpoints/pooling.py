"""A series of checkpoints as a pool."""

import tempfile
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..core.pool import MEMORY_BUDGET, DiskPool, MemoryPool, Pool
from .adapters import Layer
from .digests import Digests
from .progress import progress
from .series import Series, all_finite, is_averaged
from .stored import Stored
from .summing import chunks

NEGLIGIBLE = 1e-10  # of the largest eigenvalue of a layer's Gram matrix


class LayerSpan:
    """k coordinates for a LoRA layer, in which its updates B_i A_i keep their lengths and angles.

    A selector then does just what it would do on the full matrices, which are never formed.
    """

    def __init__(self, series: Series, layer: Layer) -> None:
        self.series, self.layer = series, layer

    @cached_property
    def factors(self) -> tuple[Tensor, Tensor]:
        return self.layer.stacked(self.series, range(len(self.series)))

    @cached_property
    def _eigen(self) -> tuple[Tensor, Tensor]:
        downs, ups = (factor.double() for factor in self.factors)
        rows = [((downs @ a.T) * (ups @ b.T)).sum((1, 2)) for a, b in zip(downs, ups, strict=True)]
        values, vectors = torch.linalg.eigh(torch.stack(rows))
        return torch.where(values > NEGLIGIBLE * values[-1], values, 0).sqrt(), vectors

    def row(self, index: int) -> Tensor:
        lengths, vectors = self._eigen
        return vectors[index] * lengths

    def coefficients(self, coordinates: Tensor) -> Tensor:
        """Of the checkpoints' updates."""
        lengths, vectors = self._eigen
        return vectors @ (coordinates.to(lengths) * torch.where(lengths > 0, 1 / lengths, 0))

    def tensors(self, coordinates: Tensor) -> dict[str, Tensor]:
        downs, ups = self.factors
        ups = ups * self.coefficients(coordinates).to(ups)[:, None, None]
        return self.layer.shaped(self.series, downs.flatten(0, 1), ups.flatten(0, 1))


class DeferredPool:
    """Reads the checkpoints only when a selector asks for more than their number, and then once.

    A row has the tensors named by `keys`, with two columns per complex number, and then `spans`.
    """

    def __init__(
        self,
        series: Series,
        keys: Sequence[str] | None,
        budget: float = MEMORY_BUDGET,
        spans: Sequence[LayerSpan] = (),
    ) -> None:
        self._series, self._keys, self._budget, self._spans = series, keys, budget, spans
        self.k = len(series)

    def __len__(self) -> int:
        return self.k

    def __getattr__(self, name: str) -> Any:
        return getattr(self.filled, name)

    @cached_property
    def filled(self) -> Pool:
        series, newest = self._series, self._series.checkpoint(-1).tensors
        names = self._keys
        if names is None:
            names = [name for name in series.shapes if is_averaged(newest[name])]
        sizes = [newest[name].size * (1 + newest[name].dtype.is_complex) for name in names]
        *starts, end = accumulate(sizes, initial=0)
        double = any(newest[name].dtype in (torch.float64, torch.complex128) for name in names)
        pool = self._empty(
            end + self.k * len(self._spans), torch.float64 if double else torch.float32
        )

        columns = sorted(zip(names, starts, strict=True), key=lambda one: newest[one[0]].position)
        with progress("reading the checkpoints", self.k * end) as advance:
            for index in range(self.k):
                for name, start in columns:
                    self._copy(index, name, pool, start)
                    advance(newest[name].size)
                for number, span in enumerate(self._spans):
                    pool.write(index, end + number * self.k, span.row(index)[None])
        return pool

    def _copy(self, index: int, name: str, pool: Pool, start: int) -> None:
        series, source = self._series, self._series.source(index, name)
        column = start
        for span in chunks(source.size) if source.divisible else [None]:
            values = as_real(source.read(span, series.digests)).reshape(1, -1)
            if not all_finite(values):
                series.require_finite(index, {name: source.read()})
            pool.write(index, column, values)
            column += values.numel()
        if not source.dtype.is_complex:
            series.hold(index, name, _InPool(pool, index, start, source.shape))

    def _empty(self, size: int, dtype: torch.dtype) -> Pool:
        if self.k * size * dtype.itemsize > self._budget:
            return DiskPool.temporary(Path(tempfile.gettempdir()), self.k, size, dtype)
        newest = self._series.checkpoint(-1)
        device = newest.tensors[newest.names[0]].device
        return MemoryPool(torch.empty(self.k, size, dtype=dtype, device=device))


class _InPool(Stored):
    def __init__(self, pool: Pool, row: int, start: int, shape: tuple[int, ...]) -> None:
        self.pool, self.rows, self.start = pool, slice(row, row + 1), start
        self.shape, self.dtype = shape, pool.dtype

    @property
    def divisible(self) -> bool:
        return True

    def whole(self, digests: Digests | None = None) -> Tensor:
        return self.read(slice(None)).view(self.shape)

    def read(self, span: slice | None = None, digests: Digests | None = None) -> Tensor:
        if span is None:
            return self.whole()
        first, last, _ = span.indices(self.size)
        return self.pool.read(self.rows, slice(self.start + first, self.start + last))[0]


def as_real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
