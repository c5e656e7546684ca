"""The weighted mean of checkpoints, computed a piece of a tensor at a time."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from ..core.libraries import CORES, torch_threads
from ..core.progress import progress
from . import lora
from .digests import Digests
from .series import Series
from .state_dicts import STATISTICS
from .tensors import InMemory, LazyTensor, Span, all_finite, is_averaged, same_values
from .torch_state import has_no_valid_mean, singular_vectors, spectral_norms

CHUNK = 2**18  # elements at a time; the allocator reuses pieces this small, without page faults
WORTH_A_THREAD = 2**15
NEAR_ENOUGH = 0.05  # of the mean update, within which an adapter keeps its rank

Rank = int | Literal["exact"] | None
Piece = tuple[str, Span, Tensor]  # a tensor's name, and the values of a span of it


@dataclass(eq=False)
class Mean:
    """sum_i c_i w_i, computed when it is asked for. It has the newest's dtypes and ties.

    Attributes:
        series: The checkpoints w_i.
        coefficients: The c_i.
        given: The tensors that are no plain mean, by the names of their owners.
        fills_versions: Whether a file's further versions of the model, such as an EMA, get this
            model too. Otherwise each is averaged from its own inputs.
        is_altered: Whether a method or a measurement has set some of its tensors.
        adapter_config: peft's config, if it differs from the newest's.
        notes: What the user should know about it.
    """

    series: Series
    coefficients: np.ndarray
    given: dict[str, Tensor] = field(default_factory=dict)
    fills_versions: bool = False
    is_altered: bool = False
    adapter_config: dict[str, Any] | None = None
    notes: list[str] = field(default_factory=list)

    @cached_property
    def used(self) -> list[int]:
        """The positions of the checkpoints that count."""
        return np.flatnonzero(self.coefficients).tolist()

    @cached_property
    def copied_from(self) -> int:
        """Whose values stand where there is no mean: the newest's, unless only another counts."""
        first, *others = self.used
        return first if not others and first in self.series.ingredients else len(self.series) - 1

    @cached_property
    def incomplete(self) -> set[str]:
        """The further parts that some checkpoint lacks, or has in other shapes. They are copied."""
        series = self.series
        return {
            part
            for name, part in series.newest.parts.items()
            for index in self.used
            if series.find(index, name) is None and not (series.has_base and index == 0)
        }

    def give(self, tensors: Mapping[str, Tensor]) -> None:
        """Set tensors outright."""
        for name, tensor in tensors.items():
            dtype = self.series.newest.tensors[name].dtype
            self.given[self.series.owners[name]] = tensor.detach().cpu().to(dtype)

    def shape(self, name: str) -> tuple[int, ...]:
        """A tensor's shape, which for a LoRA factor may not be the newest's."""
        given = self.given.get(self.series.owners[name])
        return self.series.newest.tensors[name].shape if given is None else tuple(given.shape)

    @torch.no_grad()
    def tensors(
        self, names: Iterable[str], reused: Mapping[str, Tensor] | None = None
    ) -> dict[str, Tensor]:
        """Compute whole tensors. Large ones are written over those in `reused`, to save memory."""
        owners = {name: self.series.owners[name] for name in names}
        made = {}
        for name, span, piece in self.pieces(set(owners.values())):
            if span is None:
                made[name] = piece
                continue
            if not span.start:
                old = (reused or {}).get(name)
                fits = old is not None and old.is_contiguous() and old.shape == self.shape(name)
                made[name] = old if fits else piece.new_empty(self.shape(name))
            made[name].view(-1)[span] = piece
        return {name: made[owner] for name, owner in owners.items()}

    def pieces(self, names: Collection[str], whole: Collection[str] = ()) -> Iterator[Piece]:
        """Compute tensors piece by piece, but for those in `whole`. `names` are their owners."""
        newest = self.series.newest.tensors
        streamed = []
        for name in names:
            stack = self.series.stack(name)
            if name in self.given:
                yield name, None, self.given[name]
            elif stack and np.count_nonzero(c := self._coefficients_of(name)) > 1:
                last, offsets = stack
                mean = torch.tensordot(torch.from_numpy(c).to(offsets), offsets, dims=1)
                yield name, None, mean.add_(last).to(newest[name].dtype)
            else:
                streamed.append(name)
        # In the order of the newest checkpoint's files, so that each is read from start to end.
        yield from self._streamed(sorted(streamed, key=lambda n: (newest[n].position, n)), whole)

    def _streamed(self, names: list[str], whole: Collection[str]) -> Iterator[Piece]:
        series = self.series
        newest = self.series.newest.tensors

        def plan() -> Iterator[tuple[str, Span, np.ndarray, list[LazyTensor]]]:
            for name in names:
                c = self._coefficients_of(name)
                inputs = [series.tensor(index, name) for index in np.flatnonzero(c).tolist()]
                spans: list[Span] = [None]
                is_large = newest[name].size > CHUNK
                if is_large and name not in whole and all(t.divisible for t in inputs):
                    spans = [*chunks(newest[name].size)]
                for span in spans:
                    yield name, span, c[c != 0], inputs

        wanted = ((tensor, span) for _, span, _, inputs in plan() for tensor in inputs)
        from_files = any(not isinstance(newest[name], InMemory) for name in names)
        with (
            # torch's idle threads spin, which takes the cores from those that read and hash.
            torch_threads(1) if from_files else nullcontext(),
            ThreadPoolExecutor(CORES) as threads,
            progress("averaging", sum(newest[name].size for name in names)) as advance,
        ):
            parts = _read_ahead(wanted, threads, len(self.used), series.digests)
            for name, span, c, _ in plan():
                total = _weighted_sum(parts, c)
                if is_averaged(total) and not all_finite(total):
                    total = self._despite_infinities(name, span)
                advance(total.numel())
                yield name, span, total.to(newest[name].dtype)

    def _coefficients_of(self, name: str) -> np.ndarray:
        series = self.series
        newest = series.newest
        c = self.coefficients
        is_copied = newest.parts.get(name) in self.incomplete if name in newest.parts else False
        is_float = is_averaged(newest.tensors[name])
        if is_copied or not is_float or has_no_valid_mean(name, newest.tensors):
            only = np.zeros(len(series))
            only[-1 if is_copied else self.copied_from] = 1
            return only
        if series.has_base and c[0] and series.find(0, name) is None:  # such as a new head
            c = np.append(0, c[1:]) / c[1:].sum()
        if name.endswith(STATISTICS) and c.min() < 0:  # no negative variances
            c = c.clip(0) / c.clip(0).sum()
        return c

    def _despite_infinities(self, name: str, span: Span) -> Tensor:
        """Only now is it worth looking for the cause. A constant mask may have them."""
        if not has_no_valid_mean(name, self.series.newest.tensors):
            for index in np.flatnonzero(self._coefficients_of(name)).tolist():
                self.series.require_finite(index, name)
        return self.series.tensor(self.copied_from, name).read(span).clone()


def mean_of(
    series: Series,
    coefficients: np.ndarray,
    lora_rank: Rank = None,
    fitted: Mapping[str, Tensor] | None = None,
    by_layer: Mapping[lora.Layer, np.ndarray] | None = None,
) -> Mean:
    """Make a mean, and work out all that doesn't average linearly.

    A method may have `fitted` some tensors itself, or chosen coefficients `by_layer` for LoRA.
    """
    newest = series.newest
    mean = Mean(series, coefficients, fills_versions=bool(series.weight_set))
    mean.give(fitted or {})
    mean.is_altered = bool(fitted)
    names = {name for name in newest.tensors if newest.parts.get(name) not in mean.incomplete}
    layers = [layer for layer in newest.lora_layers if layer.down in names]
    _merge_adapters(mean, layers, lora_rank, by_layer or {})
    for u, v, weight in spectral_norms(names):
        before = {name: series.tensor(mean.copied_from, name).read() for name in (weight, u, v)}
        after = mean.tensors([weight])[weight]
        vectors = before[u], before[v]
        if not same_values(after, before[weight]):
            vectors = singular_vectors(after, before[weight], *vectors)
        mean.give({u: vectors[0].clone(), v: vectors[1].clone()})
    return mean


def factors_of(series: Series, index: int, layer: lora.Layer) -> lora.Factors:
    """Read one checkpoint's factors of a LoRA layer."""
    a, b = (series.tensor(index, name).read() for name in (layer.down, layer.up))
    if not (all_finite(a) and all_finite(b)):
        raise ValueError(f"{series.name(index)}: {layer.module} holds NaN or infinite values")
    factors = layer.factors(a, b)
    alpha = f"{layer.prefix}alpha"
    if alpha not in series.newest.tensors:
        return factors
    # kohya scales each update by its file's own alpha, and the output gets the newest's.
    scale = series.tensor(index, alpha).read().item() / series.newest.tensors[alpha].read().item()
    return lora.Factors(factors.down, factors.up * scale)


def _merge_adapters(
    mean: Mean, layers: list[lora.Layer], rank: Rank, by_layer: Mapping[lora.Layer, np.ndarray]
) -> None:
    series = mean.series
    config = series.newest.adapter_config
    if rank is not None and not (layers and lora.can_change_rank(config)):
        raise ValueError(
            "a LoRA rank needs adapters with an adapter_config.json whose initialisation left "
            "the base model alone"
        )
    free = [
        layer for layer in layers if lora.can_change_rank(config) and layer.down in series.shapes
    ]

    def merge(rank_of_free: Rank) -> tuple[dict[lora.Layer, int], float]:
        """Set the factors, and return their ranks and their distance from the mean update."""
        ranks = {}
        lost = whole = 0.0
        for layer in layers:
            c = by_layer.get(layer, mean.coefficients)
            if series.has_base and series.find(0, layer.down) is None:
                c = np.append(0, c[1:])
            c = lora.worth_their_rank(c, series.newest.tensors[layer.down].dtype)
            used = np.flatnonzero(c).tolist() or [len(series) - 1]
            inputs = [factors_of(series, index, layer) for index in used]
            wanted = (rank_of_free if layer in free else None) or layer.rank
            factors, *squares = lora.mean_update(
                inputs, c[used], None if wanted == "exact" else wanted
            )
            mean.give(layer.stored(factors))
            if (alpha := f"{layer.prefix}alpha") in series.newest.tensors:
                mean.give({alpha: series.newest.tensors[alpha].read()})
            lost += squares[0]
            whole += squares[1]
            ranks[layer] = factors.down.shape[1]
        return ranks, float(np.sqrt(lost / whole)) if lost else 0.0

    ranks, distance = merge(rank)
    reason = ""
    if rank is None and free and distance > NEAR_ENOUGH:
        reason = f", since the inputs' rank would be {distance:.1%} away from it"
        ranks, distance = merge("exact")
    if any(layer.rank != new_rank for layer, new_rank in ranks.items()):
        mean.adapter_config = lora.config_at_ranks(config, {layer: ranks[layer] for layer in free})
    if distance:
        mean.notes.append(
            f"LoRA: the nearest adapter of rank {max(ranks.values())}, which is "
            f"{distance:.1%} away from the mean update"
        )
    elif layers and len(mean.used) > 1:
        highest = max(ranks.values())
        mean.notes.append(f"LoRA: the exact mean of the updates, at rank {highest}{reason}")


def chunks(size: int) -> Iterator[slice]:
    """The spans in which a tensor of that many elements is worked on."""
    return (slice(start, min(start + CHUNK, size)) for start in range(0, size, CHUNK))


def _read_ahead(
    wanted: Iterable[tuple[LazyTensor, Span]],
    threads: ThreadPoolExecutor,
    files: int,
    digests: Digests | None,
) -> Iterator[Tensor]:
    """Files are read and hashed side by side, but no file by two threads at once."""
    ahead = min(4 * CORES, files)
    waiting: deque[Future[Tensor] | Tensor] = deque()

    def oldest() -> Tensor:
        part = waiting.popleft()
        return part if isinstance(part, Tensor) else part.result()

    for tensor, span in wanted:
        if tensor.size >= WORTH_A_THREAD and not isinstance(tensor, InMemory):
            waiting.append(threads.submit(tensor.read, span, digests))
        else:
            waiting.append(tensor.read(span, digests))
        is_small = span is not None or tensor.size <= CHUNK
        while len(waiting) >= (ahead if is_small else 1):
            yield oldest()
    while waiting:
        yield oldest()


def _weighted_sum(parts: Iterator[Tensor], c: np.ndarray) -> Tensor:
    """Sum the next len(c) parts. c adds up to 1, so values that never change stay as they are."""
    first = next(parts)
    if not is_averaged(first):
        return first.clone()
    if first.layout != torch.strided:
        return _sparse_sum([first, *(next(parts) for _ in c[1:])], c)
    wide = torch.promote_types(first.dtype, torch.float32)
    total = first.to(wide, copy=True, memory_format=torch.contiguous_format)
    if c.min() > 0:
        for share in (c / c.cumsum())[1:].tolist():
            total.lerp_(next(parts).to(total), share)
        return total
    moved = torch.zeros_like(total)
    for weight in c[1:].tolist():
        moved.add_(next(parts).to(total) - total, alpha=weight)
    return moved.add_(total)


def _sparse_sum(parts: list[Tensor], c: np.ndarray) -> Tensor:
    like = parts[-1]
    if all(same_values(part, like) for part in parts):
        return like.clone()
    wide = torch.promote_types(like.dtype, torch.float32)
    terms = [part.to_sparse_coo().to(wide) * w for part, w in zip(parts, c.tolist(), strict=True)]
    is_blocked = like.layout in (torch.sparse_bsr, torch.sparse_bsc)
    block = like.values().shape[1:3] if is_blocked else None
    return reduce(torch.add, terms).coalesce().to_sparse(layout=like.layout, blocksize=block)
