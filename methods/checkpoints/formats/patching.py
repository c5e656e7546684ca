"""Writes a copy of a file in which the tensors' bytes are replaced.

All else in it stays as it was, even objects that were never unpickled, and no more than a piece of
a tensor is in memory.
"""

import math
import shutil
import struct
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from torch import Tensor

from ..digests import BLOCK, Digests
from ..tensors import InFile, LazyTensor, Span
from .archives import Archive
from .base import StoredFloat
from .safetensors_file import Safetensors


class PatchedCopy:
    """Call `put` for every piece of `tensors`, and then `finish`. Several files give a folder."""

    def __init__(
        self,
        files: Sequence[Path],
        tensors: Iterable[LazyTensor],
        output: Path,
        digests: Digests | None,
    ) -> None:
        self.output = output
        self.is_folder = len(files) > 1
        self.segments: dict[Path, list[InFile]] = defaultdict(list)
        for tensor in tensors:
            for segment in tensor.segments or ():
                self.segments[segment.path].append(segment)
        self.changed: list[InFile | StoredFloat] = []

        if self.is_folder:
            output.mkdir(parents=True, exist_ok=True)
            for file in set(files) - self.segments.keys():
                shutil.copyfile(file, self._copy_of(file))
        for file, segments in self.segments.items():
            segments.sort(key=lambda segment: segment.offset)
            _copy_around(segments, self._copy_of(file))
            self.changed += segments

        # Only bytes that are final, and arrive in order, can be hashed on their way out.
        self.digests = digests if Safetensors().recognises(files[0]) else None
        self.hashed_to = self.changed[0].offset if self.changed else 0

    def _copy_of(self, file: Path) -> Path:
        return self.output / file.name if self.is_folder else self.output

    def put(self, tensor: LazyTensor, span: Span, values: Tensor) -> None:
        """Replace a span of one of the tensors."""
        for file, offset, data in tensor.encode(span, values):
            self._write(file, offset, data)
            if self.digests and offset == self.hashed_to:
                self.digests.saw(self.output, offset, data)
                self.hashed_to += len(data)

    def void(self, number: StoredFloat) -> None:
        """Replace a float by NaN."""
        self._write(number.path, number.offset, struct.pack(">d", math.nan))
        self.changed.append(number)

    def _write(self, file: Path, offset: int, data: bytes | memoryview) -> None:
        with self._copy_of(file).open("r+b") as copy:
            copy.seek(offset)
            copy.write(data)

    def finish(self) -> None:
        """Renew the checksums of the archives, the inner ones first."""
        offsets = defaultdict(list)
        for place in self.changed:
            for depth, region in enumerate(place.archives):
                offsets[depth, place.path, region].append(place.offset)
        for (_, file, region), changed in sorted(offsets.items()):
            with self._copy_of(file).open("r+b") as copy:
                Archive(copy, region).renew_checksums(sorted(changed))


def _copy_around(segments: list[InFile], output: Path) -> None:
    """Copy all of their file but these sorted segments."""
    path = segments[0].path
    gap_starts = [0, *(segment.end for segment in segments)]
    gap_ends = [*(segment.offset for segment in segments), path.stat().st_size]
    with path.open("rb") as original, output.open("wb") as copy:
        for start, end in zip(gap_starts, gap_ends, strict=True):
            original.seek(start)
            copy.seek(start)
            for position in range(start, end, BLOCK):
                copy.write(original.read(min(BLOCK, end - position)))
