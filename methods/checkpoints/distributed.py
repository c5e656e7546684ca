"""torch's distributed checkpoints (DCP), through its own reader and writer, in one process."""

import dataclasses
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from torch import Tensor
from torch.distributed.checkpoint import filesystem, metadata

from .stored import Fetched
from .unpickling import CodeInPickle, InertUnpickler

RECORDS = [*filter(dataclasses.is_dataclass, vars(metadata).values()), filesystem._StorageInfo]
KNOWN: dict[str, Any] = {f"{kind.__module__}.{kind.__name__}": kind for kind in RECORDS}  # pyright: ignore[reportAttributeAccessIssue]
KNOWN |= {
    "torch.Size": torch.Size,
    "torch.serialization._get_layout": torch.serialization._get_layout,
    "torch.distributed.checkpoint.metadata._MEM_FORMAT_ENCODING": metadata._MEM_FORMAT_ENCODING,
}


class _Reader(dcp.FileSystemReader):
    """torch unpickles `.metadata` with no restriction, and anew for each load."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        try:
            with (folder / ".metadata").open("rb") as file:
                self.metadata = InertUnpickler(file, folder, KNOWN).load()
            shards = {place.relative_path for place in self.metadata.storage_data.values()}
        except CodeInPickle:
            raise
        except Exception as error:  # a damaged file can fail in any way
            raise ValueError(f"{folder / '.metadata'} is damaged or half-written") from error
        for shard in sorted(shards):
            if Path(shard).name != shard or not (folder / shard).is_file():
                raise ValueError(f"{folder} lacks its shard {shard}")

    def read_metadata(self, *args: Any, **kwargs: Any) -> metadata.Metadata:
        return self.metadata

    def tensor(self, key: str) -> Tensor:
        entry = self.metadata.state_dict_metadata[key]
        state = {key: torch.empty(entry.size, dtype=entry.properties.dtype)}
        try:
            with _alone():
                dcp.load(state, storage_reader=self, no_dist=True)
        except dcp.CheckpointException as error:
            raise ValueError(f"{self.path} is damaged or half-written, at {key}") from error
        return state[key]


def open_distributed(folder: Path) -> dict[Any, Any]:
    """The nested dicts that were saved. What is no tensor is pickled, and shows as None."""
    reader, tree = _Reader(folder), {}
    for key, entry in reader.metadata.state_dict_metadata.items():
        *parents, last = (reader.metadata.planner_data or {}).get(key, (key,))
        branch = tree
        for parent in parents:
            branch = branch.setdefault(str(parent), {})
        branch[str(last)] = None
        if isinstance(entry, metadata.TensorStorageMetadata):
            fetch = partial(reader.tensor, key)
            branch[str(last)] = Fetched(tuple(entry.size), entry.properties.dtype, fetch)
    return tree


def write_distributed(tensors: Mapping[tuple[str, ...], Tensor], folder: Path) -> None:
    tree = {}
    for (*parents, last), tensor in tensors.items():
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[last] = tensor
    try:
        with _alone():
            dcp.save(tree, checkpoint_id=folder, no_dist=True)
    except dcp.CheckpointException as error:
        raise OSError(f"can't write {folder}: {next(iter(error.failures.values()))[0]}") from error


@contextmanager
def _alone() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "torch.distributed is (disabled|unavailable)")
        yield
