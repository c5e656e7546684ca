"""A series of checkpoints as the pool that selectors work on."""

import tempfile
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..checkpoints.lora import Factors, Layer
from ..checkpoints.mean import chunks, factors_of
from ..checkpoints.series import SMALL_POOL, Series
from ..checkpoints.tensors import all_finite, is_averaged
from ..core.pool import DiskPool, MemoryPool, Pool
from ..core.progress import progress

NEGLIGIBLE = 1e-10  # of the largest eigenvalue of a layer's Gram matrix


class LayerSpan:
    """k coordinates for a LoRA layer, in which its updates B_i A_i keep their lengths and angles.

    A selector then does just what it would do on the full matrices, which are never formed.
    """

    def __init__(self, series: Series, layer: Layer) -> None:
        self.series = series
        self.layer = layer

    @cached_property
    def _factors(self) -> tuple[Tensor, Tensor]:
        """Every A and every B transposed, as (k, experts, rank, size)."""
        each = [factors_of(self.series, i, self.layer) for i in range(len(self.series))]
        return torch.stack([f.down for f in each]), torch.stack([f.up for f in each])

    @cached_property
    def _eigen(self) -> tuple[Tensor, Tensor]:
        downs, ups = (factor.double() for factor in self._factors)
        gram = []
        for down, up in zip(downs, ups, strict=True):
            gram.append(((downs @ down.mT) * (ups @ up.mT)).sum((1, 2, 3)))
        values, vectors = torch.linalg.eigh(torch.stack(gram))
        return torch.where(values > NEGLIGIBLE * values[-1], values, 0).sqrt(), vectors

    def row(self, index: int) -> Tensor:
        """The coordinates of one checkpoint's update."""
        lengths, vectors = self._eigen
        return vectors[index] * lengths

    def coefficients(self, coordinates: Tensor) -> Tensor:
        """The mix of the checkpoints' updates that lies at these coordinates."""
        lengths, vectors = self._eigen
        # In two steps, since a device without float64 can't convert on the way.
        on_cpu = coordinates.cpu().double()
        return vectors @ (on_cpu * torch.where(lengths > 0, 1 / lengths, 0))

    def tensors(self, coordinates: Tensor) -> dict[str, Tensor]:
        """The layer's factors at these coordinates, by name. It is differentiable."""
        downs, ups = self._factors
        ups = ups * self.coefficients(coordinates).to(ups)[:, None, None, None]
        down, up = (factor.transpose(0, 1).flatten(1, 2) for factor in (downs, ups))
        return self.layer.stored(Factors(down, up))


class DeferredPool:
    """Reads the checkpoints only when a selector asks for more than their number, and then once.

    A row has the tensors in `names`, with two columns per complex number, and then `spans`.
    """

    def __init__(
        self, series: Series, names: Sequence[str] | None, spans: Sequence[LayerSpan] = ()
    ) -> None:
        self._series = series
        self._names = names
        self._spans = spans
        self.k = len(series)

    def __len__(self) -> int:
        return self.k

    def __getattr__(self, name: str) -> Any:
        return getattr(self._filled, name)

    @cached_property
    def _filled(self) -> Pool:
        series = self._series
        newest = self._series.newest.tensors
        names = self._names
        if names is None:
            names = [name for name in series.shapes if is_averaged(newest[name])]
        sizes = [newest[name].size * (2 if newest[name].dtype.is_complex else 1) for name in names]
        *starts, end = accumulate(sizes, initial=0)
        is_double = any(newest[name].dtype in (torch.float64, torch.complex128) for name in names)
        dtype = torch.float64 if is_double else torch.float32
        pool = self._empty(end + self.k * len(self._spans), dtype)

        columns = sorted(zip(names, starts, strict=True), key=lambda c: newest[c[0]].position)
        with progress("reading the checkpoints", self.k) as advance:
            for index in range(self.k):
                for name, start in columns:
                    self._copy(index, name, pool, start)
                for number, span in enumerate(self._spans):
                    pool.write(index, end + number * self.k, span.row(index)[None])
                advance(1)
        return pool

    def _copy(self, index: int, name: str, pool: Pool, column: int) -> None:
        tensor = self._series.tensor(index, name)
        for span in chunks(tensor.size) if tensor.divisible else [None]:
            values = as_real(tensor.read(span)).reshape(1, -1)
            if not all_finite(values):
                self._series.require_finite(index, name)
            pool.write(index, column, values)
            column += values.numel()

    def _empty(self, size: int, dtype: torch.dtype) -> Pool:
        if self.k * size * dtype.itemsize > SMALL_POOL:
            return DiskPool.temporary(Path(tempfile.gettempdir()), self.k, size, dtype)
        newest = self._series.newest
        device = newest.tensors[newest.names[0]].device
        if device.type == "mps":  # it has no float64, which selectors need
            device = torch.device("cpu")
        return MemoryPool(torch.empty(self.k, size, dtype=dtype, device=device))


def as_real(tensor: Tensor) -> Tensor:
    """A complex tensor as pairs of real numbers. A real one stays as it is."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
