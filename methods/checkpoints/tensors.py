"""Tensors that are read when they are wanted, whole or a span of their elements at a time."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from .digests import Digests

Span = slice | None  # of the flattened elements; None is the whole tensor, in its shape
Region = tuple[int, int]  # the first byte of a part of a file, and the one after its last


class LazyTensor(ABC):
    """A tensor of a checkpoint. `whole` is required, and the other hooks are optional."""

    shape: tuple[int, ...]
    dtype: torch.dtype

    @property
    def size(self) -> int:
        """The number of its elements."""
        return math.prod(self.shape)

    @property
    def identity(self) -> Hashable:
        """A value that is the same for tensors that are tied."""
        return id(self)

    @property
    def divisible(self) -> bool:
        """Whether a span can be read without the rest."""
        return False

    @property
    def position(self) -> tuple[str, int]:
        """A key that sorts tensors into the order that is quickest to read."""
        segments = self.segments
        return (str(segments[0].path), segments[0].offset) if segments else ("", 0)

    @property
    def segments(self) -> "list[InFile] | None":
        """Where its bytes lie, if they can be replaced in a copy of their files."""
        return None

    @abstractmethod
    def whole(self, digests: Digests | None = None) -> Tensor:
        """Read all of it, and report the bytes to `digests`."""

    def read(self, span: Span = None, digests: Digests | None = None) -> Tensor:
        """The tensor, or a span of it as a vector. The caller must not change it."""
        tensor = self.whole(digests)
        return tensor if span is None else tensor.reshape(-1)[span]

    def encode(self, span: Span, values: Tensor) -> Iterator[tuple[Path, int, memoryview]]:
        """The bytes that would store `values` in that span, each with its file and offset."""
        raise NotImplementedError


class InMemory(LazyTensor):
    """A tensor that is loaded already."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = (tensor.to_dense() if tensor.is_mkldnn else tensor).detach()
        self.shape = tuple(tensor.shape)
        self.dtype = tensor.dtype

    @property
    def identity(self) -> Hashable:
        if self.tensor.layout != torch.strided or not self.size:
            return id(self)
        return self.tensor.data_ptr(), self.shape, self.tensor.stride(), self.dtype

    @property
    def divisible(self) -> bool:
        return self.tensor.layout == torch.strided and self.tensor.is_contiguous()

    def whole(self, digests: Digests | None = None) -> Tensor:
        return self.tensor


@dataclass(frozen=True)
class InFile(LazyTensor):
    """Raw elements without gaps. They are read, not mapped, since mapped pages count as memory."""

    path: Path
    offset: int
    shape: tuple[int, ...]
    dtype: torch.dtype
    order: tuple[int, ...]  # its dimensions, from the one that varies slowest in the file
    archives: tuple[Region, ...] = ()  # the zips around it, from the innermost; each has a checksum

    @property
    def identity(self) -> Hashable:
        return self if self.size else id(self)

    @cached_property
    def divisible(self) -> bool:  # pyright: ignore[reportIncompatibleMethodOverride]
        long = [dimension for dimension in self.order if self.shape[dimension] > 1]
        return long == sorted(long)

    @property
    def segments(self) -> "list[InFile]":
        return [self]

    @property
    def end(self) -> int:
        """The offset after its last byte."""
        return self.offset + self.size * self.dtype.itemsize

    def whole(self, digests: Digests | None = None) -> Tensor:
        flat = self._elements(0, self.size, digests)
        if self.divisible:
            return flat.view(self.shape)
        back = [self.order.index(dimension) for dimension in range(len(self.shape))]
        return flat.view([self.shape[dimension] for dimension in self.order]).permute(back)

    def read(self, span: Span = None, digests: Digests | None = None) -> Tensor:
        if span is None or not self.divisible:
            return super().read(span, digests)
        start, stop, _ = span.indices(self.size)
        return self._elements(start, stop, digests)

    def _elements(self, start: int, stop: int, digests: Digests | None) -> Tensor:
        if start == stop:
            return torch.empty(0, dtype=self.dtype)
        # The aligned blocks of torch.empty would fragment the heap.
        raw = np.empty((stop - start) * self.dtype.itemsize, np.uint8)
        offset = self.offset + start * self.dtype.itemsize
        try:
            with self.path.open("rb") as file:
                file.seek(offset)
                count = file.readinto(raw.data)
        except FileNotFoundError:
            raise changed_meanwhile(self.path) from None
        if count != len(raw):
            raise ValueError(f"{self.path} is damaged or half-written")
        if digests:
            digests.saw(self.path, offset, raw.data)
        return torch.from_numpy(raw).view(self.dtype)

    def encode(self, span: Span, values: Tensor) -> Iterator[tuple[Path, int, memoryview]]:
        offset = self.offset
        if span is None:
            values = values.permute(self.order).reshape(-1)
        else:
            offset += span.start * self.dtype.itemsize
        flat = values.cpu().to(self.dtype).resolve_conj().contiguous()
        yield self.path, offset, flat.as_strided(flat.shape, (1,)).view(torch.uint8).numpy().data


def changed_meanwhile(path: Path | str) -> ValueError:
    """The error for an input that a trainer has rotated away."""
    return ValueError(
        f"{path} was removed or replaced while it was in use. If training is still going, copy "
        "the checkpoints first, or leave the oldest out with -k"
    )


def as_lazy(tensor: Tensor | LazyTensor) -> LazyTensor:
    """Either kind of tensor as a lazy one."""
    return tensor if isinstance(tensor, LazyTensor) else InMemory(tensor)


def is_averaged(tensor: Tensor | LazyTensor) -> bool:
    """Whether it has a mean. Integers and booleans come from the newest checkpoint instead."""
    return tensor.dtype.is_floating_point or tensor.dtype.is_complex


def all_finite(tensor: Tensor) -> bool:
    """Whether it holds no NaN and no infinity."""
    if tensor.layout != torch.strided:
        tensor = tensor.to_sparse_coo().coalesce().values()
    return bool(tensor.sum().isfinite() or tensor.isfinite().all())  # the sum is much quicker


def same_values(first: Tensor, second: Tensor) -> bool:
    """Whether they are equal in the dtype of the second."""
    if first.layout == second.layout == torch.strided:
        return torch.equal(first.to(second), second)
    return not (first.to_sparse_coo() - second.to_sparse_coo()).coalesce().values().any()
