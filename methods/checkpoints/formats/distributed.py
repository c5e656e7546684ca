"""torch's distributed checkpoints (DCP).

`.metadata` is a pickle that lists each tensor's chunks. A chunk is a small file of `torch.save`
within one of the `.distcp` files, so it is read and replaced like any other.
"""

import io
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..digests import Digests
from ..tensors import InFile, LazyTensor, Region, Span
from .base import (
    DEEPEST,
    Contents,
    Format,
    Refused,
    parsing,
    require_count_fits,
    require_header_fits,
)
from .torch_file import open_archive
from .unpickling import SafeUnpickler

METADATA = ".metadata"
SHARD_SUFFIX = ".distcp"
COUNTERS = ("step", "global_step", "epoch")  # the only values besides tensors that are read


class Distributed(Format):
    """A folder with `.metadata`. What is no tensor or counter appears as None."""

    def recognises(self, path: Path) -> bool:
        return (path / METADATA).is_file()

    def files(self, path: Path) -> list[Path]:
        return [path / METADATA, *sorted(path.glob(f"*{SHARD_SUFFIX}"))]

    def open(self, path: Path) -> Contents:
        index = path / METADATA
        require_header_fits(index, index.stat().st_size)
        with parsing(index):
            stream = io.BytesIO(index.read_bytes())
            metadata = SafeUnpickler(stream, index, {"torch.Size": tuple}).load()
            require_count_fits(index, len(metadata.state_dict_metadata))
            records = _records(path, metadata.storage_data)
            nesting = getattr(metadata, "planner_data", None) or {}
            tree: dict[str, Any] = {}
            for key, entry in metadata.state_dict_metadata.items():
                *parents, last = map(str, nesting.get(key, [key]))
                if len(parents) >= DEEPEST:
                    raise Refused(f"{index} nests deeper than the limit of {DEEPEST}")
                branch = tree
                for parent in parents:
                    branch = branch.setdefault(parent, {})
                branch[last] = _value(last, entry, records[key])
        return Contents(tree)


@dataclass(frozen=True)
class Record:
    """Where one chunk, or one value that is no tensor, lies."""

    path: Path
    region: Region

    def load(self) -> Any:
        """What `torch.save` wrote there."""
        with parsing(self.path), self.path.open("rb") as file:
            return open_archive(self.path, file, [self.region]).tree


Records = dict[tuple[int, ...], Record]  # by the index of a chunk's first element


def _records(folder: Path, storage_data: dict[Any, Any]) -> dict[str, Records]:
    records = defaultdict(dict)
    shards = {path.name for path in folder.glob(f"*{SHARD_SUFFIX}")}
    for index, place in storage_data.items():
        if place.relative_path not in shards:
            raise Refused(f"{folder} lacks its shard {place.relative_path}")
        if getattr(place, "transform_descriptors", None):
            raise Refused(f"{folder} holds compressed shards; save it without extensions")
        region = place.offset, place.offset + place.length
        corner = tuple(getattr(index, "offset", None) or ())
        records[index.fqn][corner] = Record(folder / place.relative_path, region)
    return records


def _value(name: str, entry: Any, records: Records) -> Any:
    if not hasattr(entry, "chunks"):
        return records[()].load() if name.rpartition(".")[2] in COUNTERS else None
    chunks = []
    for chunk in sorted(entry.chunks, key=lambda chunk: chunk.offsets):
        corner = tuple(chunk.offsets)
        sizes = tuple(chunk.sizes)
        if 0 not in sizes:
            chunks.append(Chunk(corner, sizes, records[corner]))
    return Chunked(tuple(entry.size), entry.properties.state[0], chunks)


@dataclass(frozen=True)
class Chunk:
    """A box of a tensor, from the index `corner` and of the shape `sizes`."""

    corner: tuple[int, ...]
    sizes: tuple[int, ...]
    record: Record

    @property
    def box(self) -> tuple[slice, ...]:
        """Its slice of the whole tensor."""
        return tuple(slice(i, i + n) for i, n in zip(self.corner, self.sizes, strict=True))


class Chunked(LazyTensor):
    """A tensor whose chunks were saved by several ranks."""

    def __init__(self, shape: tuple[int, ...], dtype: torch.dtype, chunks: list[Chunk]) -> None:
        self.shape = shape
        self.dtype = dtype
        self.chunks = chunks
        ends = [
            side.stop - length
            for chunk in chunks
            for side, length in zip(chunk.box, shape, strict=True)
        ]
        numbers = [*shape, *(n for chunk in chunks for n in chunk.corner + chunk.sizes)]
        is_valid = all(type(n) is int and n >= 0 for n in numbers) and max(ends, default=0) <= 0
        if not is_valid or not isinstance(dtype, torch.dtype):
            raise ValueError("a tensor has no valid shape or dtype")
        if sum(math.prod(chunk.sizes) for chunk in chunks) != self.size:
            raise ValueError("a tensor's chunks don't add up to it")

    @cached_property
    def segments(self) -> list[InFile]:  # pyright: ignore[reportIncompatibleMethodOverride]
        segments = []
        for chunk in self.chunks:
            segment = chunk.record.load()
            if not isinstance(segment, InFile) or segment.size != math.prod(chunk.sizes):
                raise ValueError(f"{chunk.record.path} is damaged or half-written")
            segments.append(segment)
        return segments

    @cached_property
    def divisible(self) -> bool:  # pyright: ignore[reportIncompatibleMethodOverride]
        whole_rows = all(chunk.sizes[1:] == self.shape[1:] for chunk in self.chunks)
        return whole_rows and all(segment.divisible for segment in self.segments)

    def whole(self, digests: Digests | None = None) -> Tensor:
        segments = self.segments
        tensor = torch.empty(self.shape, dtype=self.dtype)
        for chunk, segment in zip(self.chunks, segments, strict=True):
            tensor[chunk.box] = segment.whole(digests).reshape(chunk.sizes)
        return tensor

    def read(self, span: Span = None, digests: Digests | None = None) -> Tensor:
        if span is None or not self.divisible or not self.size:
            return super().read(span, digests)
        return torch.cat([segment.read(part, digests) for segment, part in self._overlaps(span)])

    def encode(self, span: Span, values: Tensor) -> Iterator[tuple[Path, int, memoryview]]:
        if span is None:
            for chunk, segment in zip(self.chunks, self.segments, strict=True):
                yield from segment.encode(None, values[chunk.box].reshape(segment.shape))
            return
        done = 0
        for segment, part in self._overlaps(span):
            count = part.stop - part.start
            yield from segment.encode(part, values[done : done + count])
            done += count

    def _overlaps(self, span: slice) -> Iterator[tuple[InFile, slice]]:
        """The chunks that a span touches, each with the span of its own that is meant."""
        start, stop, _ = span.indices(self.size)
        first = 0
        for segment in self.segments:
            if first < stop and start < first + segment.size:
                yield segment, slice(max(0, start - first), min(segment.size, stop - first))
            first += segment.size
