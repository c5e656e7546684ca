"""Zip archives at any place in a file: where their members lie, and their checksums."""

import io
import struct
import zipfile
import zlib
from bisect import bisect_left
from collections.abc import Sequence
from typing import IO, Any

from ..digests import BLOCK
from ..tensors import Region

SIGNATURE = b"PK\x03\x04"
LOCAL_HEADER = 30  # the size of each header, without names
CENTRAL_HEADER = 46
LOCAL_CRC = 14  # this and the next two are offsets within those
CENTRAL_CRC = 16
CENTRAL_LENGTHS = 28
HAS_DESCRIPTOR = 0x08  # a flag: the checksum follows the member's data


class Part(io.RawIOBase):
    """A region of an open file, as a file of its own."""

    def __init__(self, file: IO[bytes], region: Region) -> None:
        self.file = file
        (self.start, self.end) = region
        self.position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origin = (0, self.position, self.end - self.start)[whence]
        if origin + offset < 0:
            raise OSError("that is before the start")
        self.position = origin + offset
        return self.position

    def readinto(self, buffer: Any) -> int:
        self.file.seek(self.start + self.position)
        data = self.file.read(max(0, min(len(buffer), self.end - self.start - self.position)))
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)


class Archive:
    """The zip archive in a region of an open file."""

    def __init__(self, file: IO[bytes], region: Region) -> None:
        self.file = file
        self.region = region
        self.zip = zipfile.ZipFile(Part(file, region))

    def region_of(self, member: zipfile.ZipInfo) -> Region:
        """Where an uncompressed member's bytes lie in the file."""
        header = self.region[0] + member.header_offset
        self.file.seek(header + LOCAL_HEADER - 4)
        start = header + LOCAL_HEADER + sum(struct.unpack("<HH", self.file.read(4)))
        if start + member.file_size > self.region[1]:
            raise EOFError(f"{member.filename} goes beyond its archive")
        return start, start + member.file_size

    def read(self, member: zipfile.ZipInfo) -> bytes:
        """An uncompressed member, unchecked, since torch can save without checksums."""
        start, end = self.region_of(member)
        self.file.seek(start)
        return self.file.read(end - start)

    def renew_checksums(self, changed: Sequence[int]) -> None:
        """Make the archive valid again after bytes at these sorted offsets were replaced."""
        entry = self.region[0] + self.zip.start_dir
        for member in self.zip.infolist():
            start, end = self.region_of(member)
            if bisect_left(changed, start) < bisect_left(changed, end):
                local = self.region[0] + member.header_offset + LOCAL_CRC
                if member.flag_bits & HAS_DESCRIPTOR:
                    local = end + len(SIGNATURE)
                checksum = struct.pack("<I", self._checksum(start, end))
                for place in (local, entry + CENTRAL_CRC):
                    self.file.seek(place)
                    self.file.write(checksum)
            self.file.seek(entry + CENTRAL_LENGTHS)
            entry += CENTRAL_HEADER + sum(struct.unpack("<HHH", self.file.read(6)))

    def _checksum(self, start: int, end: int) -> int:
        checksum = 0
        self.file.seek(start)
        for position in range(start, end, BLOCK):
            checksum = zlib.crc32(self.file.read(min(BLOCK, end - position)), checksum)
        return checksum
