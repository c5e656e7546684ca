"""Reads tensors in pieces, and adds those up."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from .digests import CORES, Digests
from .series import is_averaged, same_values
from .stored import InFile, Stored

CHUNK = 2**18  # elements at a time; the allocator reuses pieces this small, without page faults
WORTH_A_THREAD = 2**15

Span = slice | None  # None is the whole tensor, in its shape


def read_ahead(
    wanted: Iterable[tuple[Stored, Span]],
    threads: ThreadPoolExecutor,
    files: int,
    digests: Digests | None,
) -> Iterator[Tensor]:
    """Files are read and hashed side by side, but no file by two threads at once."""
    ahead = min(4 * CORES, files)
    waiting: deque[Future[Tensor] | Tensor] = deque()

    def oldest() -> Tensor:
        one = waiting.popleft()
        return one if isinstance(one, Tensor) else one.result()

    for source, span in wanted:
        large = isinstance(source, InFile) and source.size >= WORTH_A_THREAD
        waiting.append(
            threads.submit(source.read, span, digests) if large else source.read(span, digests)
        )
        while len(waiting) >= (ahead if span or source.size <= CHUNK else min(ahead, 2)):
            yield oldest()
    while waiting:
        yield oldest()


def chunks(size: int) -> Iterator[slice]:
    return (slice(start, min(start + CHUNK, size)) for start in range(0, size, CHUNK))


@contextmanager
def one_torch_thread() -> Iterator[None]:
    """torch's idle threads spin, which takes the cores from those that read and hash."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def weighted_sum(parts: Iterator[Tensor], c: np.ndarray) -> Tensor:
    """Of the next len(c) parts. If c sums to 1, values that never change stay exactly the same."""
    first = next(parts)
    if not is_averaged(first):
        return first.clone()
    if first.layout != torch.strided:
        return _sparse_sum([first, *(next(parts) for _ in c[1:])], c)
    wide = torch.promote_types(first.dtype, torch.float32)
    total = first.to(wide, copy=True, memory_format=torch.contiguous_format)
    sums_to_one = abs(c.sum() - 1) < 1e-5
    if sums_to_one and c.min() > 0:
        for share in (c / c.cumsum())[1:].tolist():
            total.lerp_(next(parts).to(total), share)
        return total
    moved = torch.zeros_like(total)
    for weight in c[1:].tolist():
        moved.add_(next(parts).to(total) - total, alpha=weight)
    return moved.add_(total, alpha=1 if sums_to_one else float(c.sum()))


def _sparse_sum(parts: list[Tensor], c: np.ndarray) -> Tensor:
    like = parts[-1]
    if all(same_values(part, like) for part in parts):
        return like.clone()
    wide = torch.promote_types(like.dtype, torch.float32)
    first, *others = (
        p.to_sparse_coo().to(wide) * w for p, w in zip(parts, c.tolist(), strict=True)
    )
    blocked = like.layout in (torch.sparse_bsr, torch.sparse_bsc)
    block = like.values().shape[1:3] if blocked else None
    return (
        reduce(torch.add, others, first).coalesce().to_sparse(layout=like.layout, blocksize=block)
    )
