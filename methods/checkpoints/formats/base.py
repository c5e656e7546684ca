"""What a format has to offer, and the limits that all formats share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from ..tensors import Region

LARGEST_HEADER = 100_000_000  # bytes that say what a file holds; safetensors has the same limit
MOST_TENSORS = 200_000  # in one file
DEEPEST = 32  # containers within containers

Address = tuple[Any, ...]  # the keys that lead to a value


@dataclass(frozen=True)
class StoredFloat:
    """Where a pickle keeps a float, as eight big-endian bytes."""

    value: float
    path: Path
    offset: int
    archives: tuple[Region, ...]


@dataclass(frozen=True)
class Contents:
    """What a file holds.

    Attributes:
        tree: The object that was saved, with a `LazyTensor` or a tensor for each tensor.
        metadata: Texts that the container keeps beside it.
        floats: Where the floats of `tree` lie, by their `id`, so that a stale one can be replaced.
        resource: Anything that has to stay open for the tensors to be read.
    """

    tree: Any
    metadata: Mapping[str, str] = field(default_factory=dict)
    floats: Mapping[int, StoredFloat] = field(default_factory=dict)
    resource: Any = None


class Format(ABC):
    """A container of tensors.

    `suffixes` and `open` are required. If the tensors that `open` gives say where their bytes
    lie, that is all: an average is then written as a copy of the file with those bytes replaced.
    `files` is for a format of several files, and `rewrite` for tensors that change their shape.
    """

    suffixes: ClassVar[tuple[str, ...]] = ()  # by which its files are found in a folder

    def recognises(self, path: Path) -> bool:
        """Whether `path` is in this format, as far as its name and its listing tell."""
        return path.suffix.lower() in self.suffixes

    @abstractmethod
    def open(self, path: Path) -> Contents:
        """Read what the file holds, but for the tensors' elements. No pickled code may run."""

    def files(self, path: Path) -> list[Path]:
        """The files that it consists of."""
        return [path]

    def rewrite(
        self, path: Path | None, contents: Contents, changes: Mapping[Address, Any], output: Path
    ) -> None:
        """Write `contents` anew with `changes`, all in memory. `path` is where they came from."""
        raise ValueError(f"the tensors in {path} can't change their shape in that format")


class Refused(ValueError):
    """A file is whole, but holds what we won't read."""


@contextmanager
def parsing(path: Path) -> Iterator[None]:
    """A damaged file can make a reader fail in any way. This names the file instead."""
    try:
        yield
    except (Refused, PermissionError, FileNotFoundError):
        raise
    except Exception as error:
        raise ValueError(f"{path} is damaged, half-written or not a checkpoint") from error


def require_header_fits(path: Path, size: int) -> None:
    """Refuse a header past the limit, before it is read."""
    if size > LARGEST_HEADER:
        raise Refused(f"{path} has a header of {size:,} bytes; the limit is {LARGEST_HEADER:,}")


def require_count_fits(path: Path, count: int) -> None:
    """Refuse a number of tensors past the limit."""
    if count > MOST_TENSORS:
        raise Refused(f"{path} holds more than {MOST_TENSORS:,} tensors, which is the limit")
