"""Files of `torch.save`, under any name."""

import argparse
import copy
import datetime
import io
import math
import pathlib
import pickle
import re
import struct
import zipfile
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch

from ..tensors import InFile, Region
from .archives import SIGNATURE, Archive, Part
from .base import (
    LARGEST_HEADER,
    Address,
    Contents,
    Format,
    Refused,
    StoredFloat,
    parsing,
    require_count_fits,
    require_header_fits,
)
from .unpickling import CodeInPickle, SafeUnpickler

STORAGES = {
    f"torch.{name}": dtype for dtype, name in torch.storage._dtype_to_storage_type_map().items()
}
STORAGES["torch.storage.UntypedStorage"] = torch.uint8
NUMPY_BUILDERS: dict[str, Any] = {
    "scalar": np.float64(0).__reduce__()[0],
    "_reconstruct": np.zeros(0).__reduce__()[0],
}
# Plain containers of settings and scores, which trainers save beside the weights.
HARMLESS: list[Any] = [
    argparse.Namespace,
    datetime.timedelta,
    pathlib.PosixPath,
    (pathlib.PosixPath, "pathlib._local.PosixPath"),
    np.ndarray,
    np.dtype,
    *(type(np.dtype(code)) for code in "?bBhiIlLefd"),
    *NUMPY_BUILDERS.values(),
    *((builder, f"numpy.core.multiarray.{name}") for name, builder in NUMPY_BUILDERS.items()),
]
SHARDS = "distributed shards; consolidate each checkpoint into one state dict first"


class NotPlain(Refused):
    """A tensor is sparse, quantised, compressed or otherwise more than a run of elements."""


class TorchFile(Format):
    """A pickle that points to its tensors' elements, in a zip archive or in the older form."""

    suffixes = (".pt", ".pth", ".bin", ".ckpt", ".tar")

    def recognises(self, path: Path) -> bool:
        return True

    def open(self, path: Path) -> Contents:
        try:
            with parsing(path), path.open("rb") as file:
                if file.read(len(SIGNATURE)) == SIGNATURE:
                    return open_archive(path, file, [(0, path.stat().st_size)])
                return _open_legacy(path, file)
        except NotPlain:
            return Contents(load_whole(path))

    def rewrite(
        self, path: Path | None, contents: Contents, changes: Mapping[Address, Any], output: Path
    ) -> None:
        tree = load_whole(path) if path else contents.tree
        with output.open("wb") as file:
            torch.save(_replaced(tree, changes), file)


def open_archive(path: Path, file: IO[bytes], regions: list[Region]) -> Contents:
    """What `torch.save` wrote into `regions[0]` of a file. The others are archives around that."""
    archive = Archive(file, regions[0])
    members = {member.filename.partition("/")[2]: member for member in archive.zip.infolist()}
    if "constants.pkl" in members:
        raise CodeInPickle(path, "TorchScript module")
    require_count_fits(path, len(members))
    require_header_fits(path, members["data.pkl"].file_size)
    if any(member.compress_type for member in members.values()):
        raise NotPlain(f"{path} holds compressed tensors")
    if "byteorder" in members and archive.read(members["byteorder"]) != b"little":
        raise NotPlain(f"{path} holds big-endian tensors")

    def storage_region(key: str) -> Region:
        return archive.region_of(members[f"data/{key}"])

    pickled = members["data.pkl"]
    stream = io.BytesIO(archive.read(pickled))
    unpickler = LazyUnpickler(stream, path, storage_region, tuple(regions))
    return unpickler.contents(archive.region_of(pickled)[0])


def _open_legacy(path: Path, file: IO[bytes]) -> Contents:
    """Three pickles of preamble, the object, its storages' keys, and then each storage."""
    size = path.stat().st_size
    stream = io.BufferedReader(Part(file, (0, min(size, LARGEST_HEADER))))
    magic, _, system = (SafeUnpickler(stream, path, {}).load() for _ in range(3))
    if magic != torch.serialization.MAGIC_NUMBER:
        raise pickle.UnpicklingError("it doesn't start as torch's files do")
    if not system["little_endian"]:
        raise NotPlain(f"{path} holds big-endian tensors")

    # A first pass finds each storage's dtype, without which the next storage can't be found.
    beginning = stream.tell()
    survey = LazyUnpickler(stream, path, lambda key: (0, size), ())
    survey.load()
    keys = SafeUnpickler(stream, path, {}).load()
    regions = {}
    position = stream.tell()
    for key in keys:
        file.seek(position)
        (count,) = struct.unpack("<Q", file.read(8))
        position = file.tell() + count * survey.dtypes[key].itemsize
        regions[key] = file.tell(), position
    if position > size:
        raise EOFError
    stream.seek(beginning)
    return LazyUnpickler(stream, path, regions.__getitem__, ()).contents(0)


class LazyUnpickler(SafeUnpickler):
    """Gives an `InFile` for each tensor. `storage_region` says where a storage lies, by its key."""

    def __init__(
        self,
        stream: IO[bytes],
        path: Path,
        storage_region: Callable[[str], Region],
        archives: tuple[Region, ...],
    ) -> None:
        known = {
            "torch._utils._rebuild_tensor_v2": self._tensor,
            "torch._utils._rebuild_tensor_v3": self._typed_tensor,
            "torch._utils._rebuild_parameter": lambda data, *_: data,
            "torch._utils._rebuild_parameter_with_state": lambda data, *_: data,
        }
        super().__init__(stream, path, known | STORAGES)
        self.storage_region = storage_region
        self.archives = archives
        self.dtypes: dict[str, torch.dtype] = {}
        self.tensor_count = 0

    def contents(self, stream_start: int) -> Contents:
        """Unpickle the stream, which starts at that offset of the file."""
        tree = self.load()
        floats = {}
        for value, offset in self.float_offsets:
            floats[id(value)] = StoredFloat(
                value, self.source, stream_start + offset, self.archives
            )
        return Contents(tree, floats=floats)

    def find_class(self, module: str, name: str) -> Any:
        rebuilds = module.startswith("torch") and name.startswith("_rebuild")
        if rebuilds and f"{module}.{name}" not in self.known:
            raise NotPlain(f"{self.source} holds a tensor that needs {name}")
        return super().find_class(module, name)

    def persistent_load(self, pid: Any) -> Any:
        kind, dtype, key, *_ = pid
        if kind == "module":  # the older form notes each module's class and source
            return dtype
        if kind != "storage" or not isinstance(dtype, torch.dtype):
            raise NotPlain(f"{self.source} holds an unknown kind of storage")
        self.dtypes[key] = dtype
        return _Storage(self.storage_region(key), dtype)

    def _typed_tensor(self, storage: "_Storage", *arguments: Any) -> InFile:
        typed = _Storage(storage.region, dtype=arguments[5])
        return self._tensor(typed, *arguments[:5], *arguments[6:])

    def _tensor(
        self, storage: "_Storage", first: int, shape: Any, strides: Any, *more: Any
    ) -> InFile:
        self.tensor_count += 1
        require_count_fits(self.source, self.tensor_count)
        numbers = [first, *shape, *strides]
        if not isinstance(storage, _Storage) or not all(type(n) is int and n >= 0 for n in numbers):
            raise pickle.UnpicklingError("a tensor has no valid place")

        order = sorted(range(len(shape)), key=lambda dimension: -strides[dimension])
        without_gaps = all(
            shape[dimension] == 1 or strides[dimension] == math.prod(shape[d] for d in order[i:])
            for i, dimension in enumerate(order, 1)
        )
        is_conjugated = any(more[2:])
        if is_conjugated or not (without_gaps or 0 in shape):
            raise NotPlain(f"{self.source} holds a view of a tensor")
        offset = storage.region[0] + first * storage.dtype.itemsize
        tensor = InFile(self.source, offset, (*shape,), storage.dtype, (*order,), self.archives)
        if tensor.size and tensor.end > storage.region[1]:
            raise EOFError("a tensor goes beyond its storage")
        return tensor


class _Storage:
    def __init__(self, region: Region, dtype: torch.dtype) -> None:
        if not isinstance(dtype, torch.dtype):
            raise pickle.UnpicklingError("a storage has no dtype")
        self.region = region
        self.dtype = dtype


def load_whole(path: Path) -> Any:
    """Use torch's own restricted loader, which builds any kind of tensor but few other objects."""
    try:
        with torch.serialization.safe_globals(HARMLESS):
            return torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except Exception as error:  # a damaged file can fail in any way
        pickled = re.search(r"GLOBAL (\S+)", str(error))
        if "torch.distributed" in str(error):
            raise Refused(f"{path} holds {SHARDS}") from error
        if isinstance(error, pickle.UnpicklingError) and pickled:
            raise CodeInPickle(path, pickled[1]) from error
        raise ValueError(f"{path} is damaged, half-written or not a checkpoint") from error


def _replaced(tree: Any, changes: Mapping[Address, Any]) -> Any:
    if () in changes:
        return changes[()]
    by_key = defaultdict(dict)
    for (key, *rest), value in changes.items():
        by_key[key][tuple(rest)] = value
    # A copy keeps the class, and the versions that modules note on a state dict.
    new = list(tree) if isinstance(tree, tuple) else copy.copy(tree)
    for key, inner in by_key.items():
        new[key] = _replaced(tree[key], inner)
    return tuple(new) if isinstance(tree, tuple) else new
