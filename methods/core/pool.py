"""A pool: k checkpoints as the rows of one k x P matrix W, in memory or on disk."""

import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from torch import Tensor

BLOCK_ELEMENTS = 2**21  # how much of a pool is worked on at a time
MEMORY_BUDGET = 2**30


class Pool(ABC):
    """Rows are checkpoints, oldest first. Coefficients are NumPy arrays, and weights tensors."""

    k: int
    size: int
    dtype: torch.dtype
    device: torch.device

    @abstractmethod
    def read(self, rows: slice, columns: slice) -> Tensor: ...

    @abstractmethod
    def write(self, first_row: int, first_column: int, block: Tensor) -> None: ...

    @abstractmethod
    def empty(self, k: int) -> "Pool":
        """A new pool as wide as this one, kept in the same kind of place."""

    @abstractmethod
    def part(self, k: int, size: int) -> "Pool":
        """A view of the first `size` columns of the newest `k` rows."""

    def __len__(self) -> int:
        return self.k

    def row(self, index: int) -> Tensor:
        index = range(self.k)[index]
        return self.read(slice(index, index + 1), slice(0, self.size))[0]

    def blocks(self) -> Iterator[tuple[slice, Tensor]]:
        """W in strips of columns, so that memory doesn't grow with the pool."""
        width = max(1, BLOCK_ELEMENTS // self.k)
        for start in range(0, self.size, width):
            columns = slice(start, min(start + width, self.size))
            yield columns, self.read(slice(0, self.k), columns)

    def mix(self, coefficients: np.ndarray) -> Tensor:
        """c @ W, for one vector of coefficients or a stack of them."""
        c = self.as_tensor(coefficients)
        mixed = c.new_empty((*c.shape[:-1], self.size))
        for columns, block in self.blocks():
            mixed[..., columns] = c @ block
        return mixed

    def project(self, gradients: Tensor) -> np.ndarray:
        """W @ g: from the gradient at a mix, the gradient for all k coefficients."""
        g = gradients.to(self.device, self.dtype)
        return np.sum([as_array(g[..., columns] @ block.T) for columns, block in self.blocks()], 0)

    def exact_mix(self, coefficients: np.ndarray) -> Tensor:
        """c @ W, summed in float64 and rounded once. Reads only the rows that count."""
        total = torch.zeros(self.size, dtype=torch.float64, device=self.device)
        for index in np.flatnonzero(coefficients).tolist():
            total.add_(self.row(index), alpha=coefficients[index])
        return total.to(self.dtype)

    def as_tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device, self.dtype)


class MemoryPool(Pool):
    def __init__(self, matrix: Tensor) -> None:
        self.matrix = matrix
        self.k, self.size = matrix.shape
        self.dtype, self.device = matrix.dtype, matrix.device

    def read(self, rows: slice, columns: slice) -> Tensor:
        return self.matrix[rows, columns]

    def write(self, first_row: int, first_column: int, block: Tensor) -> None:
        height, width = block.shape
        self.matrix[first_row : first_row + height, first_column : first_column + width] = block

    def empty(self, k: int) -> Pool:
        return MemoryPool(self.matrix.new_empty((k, self.size)))

    def part(self, k: int, size: int) -> Pool:
        return MemoryPool(self.matrix[self.k - k :, :size])

    def mix(self, coefficients: np.ndarray) -> Tensor:
        return self.as_tensor(coefficients) @ self.matrix

    def project(self, gradients: Tensor) -> np.ndarray:
        return as_array(gradients.to(self.device, self.dtype) @ self.matrix.T)


class DiskPool(Pool):
    """Raw rows in a file. It is read, not mapped, because mapped pages count as memory."""

    def __init__(self, file: BinaryIO, folder: Path, k: int, size: int, dtype: torch.dtype) -> None:
        self.file, self.folder = file, folder
        self.k, self.size, self.dtype, self.device = k, size, dtype, torch.device("cpu")
        self._first_row, self._row_length = 0, size

    @classmethod
    def temporary(cls, folder: Path, k: int, size: int, dtype: torch.dtype) -> "DiskPool":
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
        try:
            for row, line in enumerate(block.to("cpu", self.dtype).contiguous().numpy(), first_row):
                self._seek(row, first_column)
                self.file.write(line)
            self.file.flush()
        except OSError as error:
            raise OSError(f"can't write a pool in {self.folder}: {error.strerror}") from error

    def empty(self, k: int) -> Pool:
        return DiskPool.temporary(self.folder, k, self.size, self.dtype)

    def part(self, k: int, size: int) -> Pool:
        view = DiskPool(self.file, self.folder, k, size, self.dtype)
        view._first_row, view._row_length = self._first_row + self.k - k, self._row_length
        return view


def as_array(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().numpy().astype(np.float64)


def require_disk(folder: Path, needed: int) -> None:
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise OSError(
            f"{needed / 1e9:.1f} GB of disk are needed, but {folder} has {free / 1e9:.1f}"
        )
