"""Finds the tensors in a file of `torch.save`, so that they can be read and replaced one by one."""

import math
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, Any

import torch

from .digests import BLOCK
from .stored import InFile
from .unpickling import CodeInPickle, InertUnpickler, load_torch_file

STORAGES = {
    f"torch.{name}": dtype for dtype, name in torch.storage._dtype_to_storage_type_map().items()
}
STORAGES["torch.storage.UntypedStorage"] = torch.uint8
LEGACY_MAGIC = torch.serialization.MAGIC_NUMBER
LOCAL_HEADER, CENTRAL_HEADER, HAS_DESCRIPTOR = 30, 46, 0x08  # of the zip format


class _NotPlain(Exception):
    """Sparse, quantised, compressed or otherwise more than a run of elements in the file."""


def open_torch_file(path: Path) -> Any:
    """What was saved, with an `InFile` for each tensor if all are plain, and else loaded."""
    try:
        with path.open("rb") as file:
            zipped = file.read(4) == b"PK\x03\x04"
            return _open_zip(path, file) if zipped else _open_legacy(path, file)
    except _NotPlain:
        return load_torch_file(path)
    except (CodeInPickle, PermissionError):
        raise
    except Exception as error:  # a damaged file can fail in any way
        raise ValueError(f"{path} is damaged, half-written or not a checkpoint") from error


class _Locator(InertUnpickler):
    def __init__(self, file: IO[bytes], path: Path, start_of: Callable[[str], int]) -> None:
        known = {
            "torch._utils._rebuild_tensor_v2": self._tensor,
            "torch._utils._rebuild_tensor_v3": self._typed_tensor,
            "torch._utils._rebuild_parameter": lambda data, *_: data,
        }
        super().__init__(file, path, known | STORAGES)
        self.start_of, self.dtypes = start_of, {}

    def find_class(self, module: str, name: str, /) -> Any:
        rebuilds = module.startswith("torch") and name.startswith("_rebuild")
        if rebuilds and f"{module}.{name}" not in self.known:
            raise _NotPlain
        return super().find_class(module, name)

    def persistent_load(self, pid: Any, /) -> Any:
        kind, dtype, key, *_ = pid
        if kind != "storage" or not isinstance(dtype, torch.dtype):
            raise _NotPlain
        self.dtypes[key] = dtype
        return self.start_of(key), dtype

    def _typed_tensor(self, storage: Any, *arguments: Any) -> InFile:
        return self._tensor((storage[0], arguments[5]), *arguments[:5], *arguments[6:])

    def _tensor(self, storage: Any, first: int, shape: Any, strides: Any, *more: Any) -> InFile:
        start, dtype = storage
        order = sorted(range(len(shape)), key=lambda dimension: -strides[dimension])
        without_gaps = all(
            shape[dimension] == 1 or strides[dimension] == math.prod(shape[d] for d in order[i:])
            for i, dimension in enumerate(order, 1)
        )
        if any(more[2:]) or not (without_gaps or 0 in shape):  # `more` may say "conjugated"
            raise _NotPlain
        return InFile(self.source, start + first * dtype.itemsize, (*shape,), dtype, (*order,))


def _open_zip(path: Path, file: IO[bytes]) -> Any:
    archive = zipfile.ZipFile(file)
    members = {member.filename.partition("/")[2]: member for member in archive.infolist()}
    if "constants.pkl" in members:
        raise CodeInPickle(path, "TorchScript module")
    if "byteorder" in members and archive.read(members["byteorder"]) != b"little":
        raise _NotPlain
    if any(member.compress_type for member in members.values()):
        raise _NotPlain
    with archive.open(members["data.pkl"]) as pickled:
        return _Locator(pickled, path, lambda key: _start(file, members[f"data/{key}"])).load()


def _start(file: IO[bytes], member: zipfile.ZipInfo) -> int:
    file.seek(member.header_offset + LOCAL_HEADER - 4)
    return member.header_offset + LOCAL_HEADER + sum(struct.unpack("<HH", file.read(4)))


def _open_legacy(path: Path, file: IO[bytes]) -> Any:
    """Three pickles of preamble, the object, its storages' keys, and then each storage."""
    file.seek(0)
    magic, _, system = (InertUnpickler(file, path, {}).load() for _ in range(3))
    if magic != LEGACY_MAGIC or not system["little_endian"]:
        raise _NotPlain
    beginning, survey, starts = file.tell(), _Locator(file, path, lambda key: 0), {}
    survey.load()
    for key in InertUnpickler(file, path, {}).load():
        (count,) = struct.unpack("<q", file.read(8))
        starts[key] = file.tell()
        file.seek(count * survey.dtypes[key].itemsize, 1)
    if file.tell() > path.stat().st_size:
        raise EOFError
    file.seek(beginning)
    return _Locator(file, path, starts.__getitem__).load()


def renew_crcs(path: Path, changed: Iterable[int]) -> None:
    """Make a zip archive valid again after the bytes at these offsets were overwritten."""
    with path.open("r+b") as file:
        if file.read(4) != b"PK\x03\x04":
            return
        archive, offsets = zipfile.ZipFile(file), sorted(changed)
        entry = archive.start_dir
        for member in archive.infolist():
            start = _start(file, member)
            end = start + member.file_size
            if any(start <= offset < end for offset in offsets):
                file.seek(start)
                crc = 0
                while block := file.read(min(BLOCK, end - file.tell())):
                    crc = zlib.crc32(block, crc)
                local = end + 4 if member.flag_bits & HAS_DESCRIPTOR else member.header_offset + 14
                for place in (local, entry + 16):
                    file.seek(place)
                    file.write(struct.pack("<I", crc))
            file.seek(entry + 28)
            entry += CENTRAL_HEADER + sum(struct.unpack("<HHH", file.read(6)))
