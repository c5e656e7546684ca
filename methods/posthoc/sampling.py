"""Draws users' batches from all over their data, and cuts them up or deals them out afresh."""

import heapq
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree
from torch.utils.data import DataLoader

from ..core.progress import progress

STREAM_FACTOR = 50  # a stream of unknown length is read for up to this many times the sample


@dataclass(frozen=True)
class Sample:
    """Some of the user's batches."""

    batches: list[Any]  # in the order of the data
    found: int  # how many there were to draw from
    is_cut: bool = False  # whether a stream went on beyond those

    def __str__(self) -> str:
        if self.is_cut:
            return f"{len(self.batches):,} of the first {self.found:,} batches of a stream"
        if len(self.batches) < self.found:
            return f"{len(self.batches):,} of {self.found:,} batches"
        return f"all {self.found:,} batches"


def spread_order(count: int, rng: np.random.Generator) -> list[int]:
    """A random order of positions, in which every start is spread evenly over them."""
    if count < 2:
        return list(range(count))
    middle = (count + int(rng.integers(2))) // 2
    halves = [spread_order(middle, rng), [middle + i for i in spread_order(count - middle, rng)]]
    if rng.integers(2):
        halves.reverse()
    return [i for pair in itertools.zip_longest(*halves) for i in pair if i is not None]


def sample(batches: Any, most: int, rng: np.random.Generator) -> Sample:
    """Draw up to `most` batches from a list, a DataLoader or any other iterable."""
    with torch.random.fork_rng(devices=()):  # a loader may shuffle and augment
        torch.default_generator.manual_seed(int(rng.integers(2**32)))
        if type(batches) is DataLoader and _has_indices(batches):
            drawn = _from_loader(batches, most, rng)
        elif isinstance(batches, Sequence | torch.Tensor | np.ndarray):
            drawn = Sample([batches[i] for i in _positions(len(batches), most, rng)], len(batches))
        else:
            drawn = _from_stream(batches, most, rng)
    if not drawn.batches:
        raise ValueError("the objective's batches are empty")
    return drawn


def spread(batches: Sequence[Any], rng: np.random.Generator) -> list[Any]:
    """Put batches in an order of which every start is spread over all of them."""
    return [batches[i] for i in spread_order(len(batches), rng)]


def _positions(count: int, most: int, rng: np.random.Generator) -> list[int]:
    """A random position in each of `most` equal stretches."""
    if count <= most:
        return list(range(count))
    borders = np.arange(most + 1) * count // most
    return rng.integers(borders[:-1], borders[1:]).tolist()


def _has_indices(loader: DataLoader[Any]) -> bool:
    is_stream = isinstance(loader.dataset, torch.utils.data.IterableDataset)
    samplers = loader.sampler, loader.batch_sampler
    return not is_stream and all(hasattr(sampler, "__len__") for sampler in samplers)


def _from_loader(loader: DataLoader[Any], most: int, rng: np.random.Generator) -> Sample:
    """Only the batches that are drawn get loaded."""
    indices = list(loader.batch_sampler or ())
    drawn = DataLoader(
        loader.dataset,
        batch_sampler=[indices[i] for i in _positions(len(indices), most, rng)],
        collate_fn=loader.collate_fn,
        num_workers=loader.num_workers,
        worker_init_fn=loader.worker_init_fn,
    )
    return Sample(list(drawn), len(indices))


def _from_stream(batches: Iterable[Any], most: int, rng: np.random.Generator) -> Sample:
    """Each batch gets a random key, and the least keys stay."""
    try:
        length = len(batches)  # pyright: ignore[reportArgumentType]
    except TypeError:
        length = None
    limit = STREAM_FACTOR * most if length is None else length
    kept: list[tuple[float, int, Any]] = []
    found = 0
    with progress("drawing batches", length) as advance:
        for batch in itertools.islice(batches, limit):
            heapq.heappush(kept, (rng.random(), found, batch))
            if len(kept) > most:
                heapq.heappop(kept)
            found += 1
            advance(1)
    in_order = [batch for _, _, batch in sorted(kept, key=lambda entry: entry[1])]
    return Sample(in_order, found, is_cut=length is None and found == limit)


def mixed(batches: list[Any], size: int, rng: np.random.Generator) -> list[Any]:
    """Deal examples out afresh, `size` to a batch, since BatchNorm goes wrong on one class alone.

    Batches that aren't made of like tensors with one row per example stay as they are.
    """
    if not all(map(_has_rows, batches)):
        return batches
    flattened = [pytree.tree_flatten(batch) for batch in batches]
    first, structure = flattened[0]
    for leaves, its_structure in flattened:
        shapes = [tensor.shape[1:] for tensor in leaves]
        if its_structure != structure or shapes != [tensor.shape[1:] for tensor in first]:
            return batches

    examples = sum(len(leaves[0]) for leaves, _ in flattened)
    order = torch.from_numpy(rng.permutation(examples))
    columns = []
    for tensors in zip(*(leaves for leaves, _ in flattened), strict=True):
        columns.append(torch.cat(tensors)[order.to(tensors[0].device)])
    return pieces_of(pytree.tree_unflatten(columns, structure), max(1, round(examples / size)))


def pieces_of(batch: Any, most: int) -> list[Any]:
    """Cut a batch into up to `most` smaller ones, if it has one row per example."""
    if not _has_rows(batch):
        return [batch]
    leaves, structure = pytree.tree_flatten(batch)
    columns = [leaf.tensor_split(min(most, len(leaf))) for leaf in leaves]
    return [pytree.tree_unflatten(piece, structure) for piece in zip(*columns, strict=True)]


def _has_rows(batch: Any) -> bool:
    leaves = pytree.tree_leaves(batch)
    are_tensors = all(torch.is_tensor(leaf) and leaf.ndim and len(leaf) for leaf in leaves)
    return are_tensors and len({len(leaf) for leaf in leaves}) == 1


def examples_in(batch: Any) -> int:
    """The length of a batch's first tensor, array or list of texts, or 1 if it has none."""
    return _length(batch) or 1


def _length(value: Any) -> int | None:
    if hasattr(value, "shape"):
        return value.shape[0] if len(value.shape) else None
    if isinstance(value, list) and value and all(isinstance(item, str) for item in value):
        return len(value)
    if isinstance(value, list | tuple):
        return next(filter(None, map(_length, value)), None)
    if isinstance(value, Mapping):
        return _length(tuple(value.values()))
    return _length([v for v in getattr(value, "__dict__", {}).values() if torch.is_tensor(v)])


def on_device(batch: Any, device: torch.device | None) -> Any:
    """A batch with all that can move on `device`."""
    if device is None:
        return batch
    return pytree.tree_map(lambda leaf: leaf.to(device) if hasattr(leaf, "to") else leaf, batch)
