"""A pool: k checkpoints as the rows of one k x P matrix W, in memory or on disk."""

import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from torch import Tensor

BLOCK_ELEMENTS = 2**21  # how much of a pool is worked on at a time

Allocate = Callable[[int, int], "Pool"]  # makes a pool of k rows of that size


class Pool(ABC):
    """k checkpoints as the rows of a matrix W, oldest first.

    Coefficients are NumPy arrays, and weights are tensors. `len(pool)` is k. A kind of storage
    implements four hooks, all required: `read`, `write`, `empty` and `part`.

    Attributes:
        size: The number of weights in each checkpoint.
        dtype: The type of the tensors that it returns, which are on its `device`.
    """

    k: int
    size: int
    dtype: torch.dtype
    device: torch.device

    @abstractmethod
    def read(self, rows: slice, columns: slice) -> Tensor:
        """Read a block of W, by slices with a start and a stop. It must not be changed."""

    @abstractmethod
    def write(self, first_row: int, first_column: int, block: Tensor) -> None:
        """Write a matrix into W. A selector may only write into what it made with `empty`."""

    @abstractmethod
    def empty(self, k: int) -> "Pool":
        """Make an unwritten pool of k rows, of this width and on this device."""

    @abstractmethod
    def part(self, k: int, size: int) -> "Pool":
        """Return a view of the newest k rows and the first `size` columns."""

    def __len__(self) -> int:
        return self.k

    def row(self, index: int) -> Tensor:
        """Read one checkpoint, where -1 is the newest. Don't change it."""
        index = range(self.k)[index]  # as in a list: negative from the end, or an IndexError
        return self.read(slice(index, index + 1), slice(0, self.size))[0]

    def blocks(self) -> Iterator[tuple[slice, Tensor]]:
        """Yield W in strips of all k rows, each after its columns, so that memory stays small."""
        width = max(1, BLOCK_ELEMENTS // self.k)
        for start in range(0, self.size, width):
            columns = slice(start, min(start + width, self.size))
            yield columns, self.read(slice(0, self.k), columns)

    def mix(self, coefficients: np.ndarray) -> Tensor:
        """Return c @ W, for a vector c of k coefficients or a stack of such vectors."""
        c = self.as_tensor(coefficients)
        mixed = c.new_empty((*c.shape[:-1], self.size))
        for columns, block in self.blocks():
            mixed[..., columns] = c @ block
        return mixed

    def project(self, gradients: Tensor) -> np.ndarray:
        """Return W @ g, which turns the gradient g at a mix into that for its coefficients.

        g is as long as a row, or is a stack of such vectors.
        """
        g = gradients.to(self.device, self.dtype)
        parts = [as_array(g[..., columns] @ block.T) for columns, block in self.blocks()]
        return np.sum(parts, axis=0)

    def exact_mix(self, coefficients: np.ndarray) -> Tensor:
        """Return c @ W, summed in float64 and rounded once. It reads only the rows that count."""
        total = torch.zeros(self.size, dtype=torch.float64, device=self.device)
        for index in np.flatnonzero(coefficients).tolist():
            total.add_(self.row(index), alpha=coefficients[index])
        return total.to(self.dtype)

    def as_tensor(self, array: np.ndarray) -> Tensor:
        """Convert an array to a tensor of the pool's type, on its device."""
        return torch.from_numpy(array).to(self.device, self.dtype)


class MemoryPool(Pool):
    """A pool that is one tensor, on any device. `allocate` takes the place of its `empty`."""

    def __init__(self, matrix: Tensor, allocate: Allocate | None = None) -> None:
        self.matrix = matrix
        self.allocate = allocate
        self.k, self.size = matrix.shape
        self.dtype = matrix.dtype
        self.device = matrix.device

    def read(self, rows: slice, columns: slice) -> Tensor:
        return self.matrix[rows, columns]

    def write(self, first_row: int, first_column: int, block: Tensor) -> None:
        height, width = block.shape
        self.matrix[first_row : first_row + height, first_column : first_column + width] = block

    def empty(self, k: int) -> Pool:
        if self.allocate:
            return self.allocate(k, self.size)
        return MemoryPool(self.matrix.new_empty((k, self.size)))

    def part(self, k: int, size: int) -> Pool:
        return MemoryPool(self.matrix[self.k - k :, :size], self.allocate)

    def mix(self, coefficients: np.ndarray) -> Tensor:
        return product(self.as_tensor(coefficients), self.matrix)

    def project(self, gradients: Tensor) -> np.ndarray:
        return as_array(product(gradients.to(self.device, self.dtype), self.matrix.T))


class DiskPool(Pool):
    """Raw rows in a file. It is read, not mapped, because mapped pages count as memory."""

    def __init__(self, file: BinaryIO, folder: Path, k: int, size: int, dtype: torch.dtype) -> None:
        self.file = file
        self.folder = folder
        self.k = k
        self.size = size
        self.dtype = dtype
        self.device = torch.device("cpu")
        # Where it lies in the file. A `part` starts later, and is narrower than the file's rows.
        self._first_row = 0
        self._row_length = size

    @classmethod
    def temporary(cls, folder: Path, k: int, size: int, dtype: torch.dtype) -> "DiskPool":
        """A pool in an unnamed file in `folder`, which goes away with the pool."""
        require_disk(folder, k * size * dtype.itemsize)
        return cls(tempfile.TemporaryFile(dir=folder), folder, k, size, dtype)

    def _seek(self, row: int, column: int) -> None:
        self.file.seek(((self._first_row + row) * self._row_length + column) * self.dtype.itemsize)

    def read(self, rows: slice, columns: slice) -> Tensor:
        block = torch.empty(rows.stop - rows.start, columns.stop - columns.start, dtype=self.dtype)
        for row, line in enumerate(block.numpy(), rows.start):
            self._seek(row, columns.start)
            if self.file.readinto(line) != line.nbytes:  # pyright: ignore[reportAttributeAccessIssue]
                raise OSError(f"the pool in {self.folder} is cut short")
        return block

    def write(self, first_row: int, first_column: int, block: Tensor) -> None:
        lines = block.to("cpu", self.dtype).contiguous().numpy()
        try:
            for row, line in enumerate(lines, first_row):
                self._seek(row, first_column)
                self.file.write(line)
            self.file.flush()
        except OSError as error:
            raise OSError(f"can't write a pool in {self.folder}: {error.strerror}") from error

    def empty(self, k: int) -> Pool:
        return DiskPool.temporary(self.folder, k, self.size, self.dtype)

    def part(self, k: int, size: int) -> Pool:
        view = DiskPool(self.file, self.folder, k, size, self.dtype)
        view._first_row = self._first_row + self.k - k
        view._row_length = self._row_length
        return view


def product(left: Tensor, right: Tensor) -> Tensor:
    """left @ right. In float64, whose last bits are free, NumPy's quicker kernels serve a CPU."""
    if right.is_cpu and right.dtype == torch.float64:
        return torch.from_numpy(left.numpy() @ right.numpy())
    return left @ right


def as_array(tensor: Tensor) -> np.ndarray:
    """A tensor as a NumPy array of float64."""
    return tensor.cpu().numpy().astype(np.float64)


def require_disk(folder: Path, needed: int) -> None:
    """Raise OSError unless that many bytes are free in a folder."""
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise OSError(
            f"{needed / 1e9:.1f} GB of disk are needed, but {folder} has {free / 1e9:.1f}"
        )
