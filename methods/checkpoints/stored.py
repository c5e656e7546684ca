"""A tensor that is read when it is wanted, whole or a span of its elements at a time."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from torch import Tensor

from .digests import Digests


class Stored(ABC):
    shape: tuple[int, ...]
    dtype: torch.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def place(self) -> Hashable:
        """The same for tensors that are tied."""
        return id(self)

    @property
    def divisible(self) -> bool:
        """Whether a span can be read without the rest."""
        return False

    @property
    def position(self) -> tuple[str, int]:
        """Sorts tensors into the order that is quickest to read."""
        return "", 0

    @property
    def device(self) -> torch.device:
        return torch.device("cpu")

    @abstractmethod
    def whole(self, digests: Digests | None = None) -> Tensor: ...

    def read(self, span: slice | None = None, digests: Digests | None = None) -> Tensor:
        """The tensor, or a span of it as a vector. The caller must not change it."""
        return self.whole(digests) if span is None else self.whole(digests).reshape(-1)[span]


class Held(Stored):
    """In memory."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = (tensor.to_dense() if tensor.is_mkldnn else tensor).detach()
        self.shape, self.dtype = tuple(tensor.shape), tensor.dtype

    @property
    def place(self) -> Hashable:
        if self.tensor.layout != torch.strided or not self.size:
            return id(self)
        return self.tensor.data_ptr(), self.shape, self.tensor.stride(), self.dtype

    @property
    def divisible(self) -> bool:
        return self.tensor.layout == torch.strided and self.tensor.is_contiguous()

    @property
    def device(self) -> torch.device:
        return self.tensor.device

    def whole(self, digests: Digests | None = None) -> Tensor:
        return self.tensor


class Fetched(Stored):
    """Wherever a function gets it from."""

    def __init__(
        self, shape: tuple[int, ...], dtype: torch.dtype, fetch: Callable[[], Tensor]
    ) -> None:
        self.shape, self.dtype, self.fetch = shape, dtype, fetch

    def whole(self, digests: Digests | None = None) -> Tensor:
        return self.fetch()


@dataclass(frozen=True)
class InFile(Stored):
    """Raw elements without gaps. They are read, not mapped, since mapped pages count as memory."""

    path: Path
    offset: int
    shape: tuple[int, ...]
    dtype: torch.dtype
    order: tuple[int, ...]  # the dimensions, from the one that varies slowest in the file

    @property
    def place(self) -> Hashable:
        return self if self.size else id(self)

    @cached_property
    def divisible(self) -> bool:  # pyright: ignore[reportIncompatibleMethodOverride]
        long = [dimension for dimension in self.order if self.shape[dimension] > 1]
        return long == sorted(long)

    @property
    def position(self) -> tuple[str, int]:
        return str(self.path), self.offset

    @property
    def end(self) -> int:
        return self.offset + self.size * self.dtype.itemsize

    def whole(self, digests: Digests | None = None) -> Tensor:
        flat = self._elements(0, self.size, digests)
        if self.divisible:
            return flat.view(self.shape)
        back = [self.order.index(dimension) for dimension in range(len(self.shape))]
        return flat.view([self.shape[dimension] for dimension in self.order]).permute(back)

    def read(self, span: slice | None = None, digests: Digests | None = None) -> Tensor:
        if span is None or not self.divisible:
            return super().read(span, digests)
        return self._elements(*span.indices(self.size)[:2], digests)

    def _elements(self, start: int, stop: int, digests: Digests | None) -> Tensor:
        if start == stop:
            return torch.empty(0, dtype=self.dtype)
        # The aligned blocks of torch.empty would fragment the heap.
        raw = np.empty((stop - start) * self.dtype.itemsize, np.uint8)
        offset, data = self.offset + start * self.dtype.itemsize, raw.data
        with self.path.open("rb") as file:
            file.seek(offset)
            if file.readinto(data) != len(data):
                raise ValueError(f"{self.path} is damaged or half-written")
        if digests:
            digests.saw(self.path, offset, data)
        return torch.from_numpy(raw).view(self.dtype)

    def overwrite(
        self, copy: BinaryIO, span: slice | None, values: Tensor
    ) -> tuple[int, memoryview]:
        """Put `values` in this tensor's place in a copy of its file. Returns what went where."""
        flat = values.permute(self.order).reshape(-1) if span is None else values
        offset = self.offset + (span.start if span else 0) * self.dtype.itemsize
        data = _bytes_of(flat.to("cpu", self.dtype).resolve_conj().contiguous())
        copy.seek(offset)
        copy.write(data)
        return offset, data


def _bytes_of(flat: Tensor) -> memoryview:
    return flat.as_strided(flat.shape, (1,)).view(torch.uint8).numpy().data


def as_stored(tensor: Tensor | Stored) -> Stored:
    return tensor if isinstance(tensor, Stored) else Held(tensor)
