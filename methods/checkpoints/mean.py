"""The weighted mean of checkpoints, computed a piece of a tensor at a time."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .adapters import Layer, can_change_rank, config_at_ranks, mean_update
from .digests import CORES
from .parts import State
from .progress import progress
from .series import Series, all_finite, is_averaged, same_values
from .stored import InFile, Stored
from .summing import CHUNK as CHUNK
from .summing import Span, chunks, one_torch_thread, read_ahead, weighted_sum
from .torch_state import STATISTICS, is_of_the_newest, singular_vectors, spectral_norms


@dataclass(eq=False)
class Mean:
    """sum_i c_i w_i, computed when it is asked for. It has the newest's dtypes and ties."""

    series: Series
    coefficients: np.ndarray
    given: dict[str, Tensor] = field(default_factory=dict)  # those that are no plain mean
    adapter_config: dict[str, Any] | None = None  # if it differs from the newest's
    notes: list[str] = field(default_factory=list)

    @cached_property
    def used(self) -> list[int]:
        return np.flatnonzero(self.coefficients).tolist()

    @cached_property
    def incomplete(self) -> set[str]:
        """The further parts that some checkpoint lacks, or has in other shapes."""
        newest = self.series.checkpoint(-1).tensors
        return {
            name.rpartition("/")[0]
            for index in self.used
            for name in newest.keys() - self.series.shapes.keys()
            if getattr(self.series.checkpoint(index).tensors.get(name), "shape", None)
            != newest[name].shape
        }

    def give(self, tensors: Mapping[str, Tensor]) -> None:
        newest = self.series.checkpoint(-1).tensors
        for name, tensor in tensors.items():
            self.given[self.series.owners[name]] = tensor.detach().to("cpu", newest[name].dtype)

    def shape(self, name: str) -> tuple[int, ...]:
        own = self.given.get(self.series.owners[name], self.series.checkpoint(-1).tensors[name])
        return tuple(own.shape)

    @torch.no_grad()
    def tensors(
        self, names: Iterable[str], reused: Mapping[str, Tensor] | None = None
    ) -> dict[str, Tensor]:
        """Large ones are written over those in `reused`, since fresh memory is slow to get."""
        owners, made = {name: self.series.owners[name] for name in names}, {}
        for name, span, piece in self.pieces(dict.fromkeys(owners.values())):
            if span is None:
                made[name] = piece
                continue
            if not span.start:
                old = (reused or {}).get(name)
                fits = old is not None and old.is_contiguous() and old.shape == self.shape(name)
                made[name] = old if fits else piece.new_empty(self.shape(name))
            made[name].view(-1)[span] = piece
        return {name: made[owner] for name, owner in owners.items()}

    def state(self) -> State:
        return self.series.checkpoint(-1).state(self.tensors(self.series.shapes))

    def pieces(
        self, names: Collection[str], whole: Collection[str] = ()
    ) -> Iterator[tuple[str, Span, Tensor]]:
        """In the order of the newest checkpoint's files, so that each is read from start to end."""
        newest = self.series.checkpoint(-1).tensors
        yield from ((name, None, self.given[name]) for name in names if name in self.given)
        names = sorted(set(names) - set(self.given), key=lambda name: (newest[name].position, name))

        def plan() -> Iterator[tuple[str, Span, np.ndarray, list[Stored]]]:
            for name in names:
                c = self._coefficients_of(name)
                sources = [self.series.source(i, name) for i in np.flatnonzero(c).tolist()]
                size = newest[name].size
                spans: list[Span] = [None]
                if size > CHUNK and name not in whole and all(one.divisible for one in sources):
                    spans = [*chunks(size)]
                yield from ((name, span, c[c != 0], sources) for span in spans)

        wanted = ((source, span) for _, span, _, sources in plan() for source in sources)
        from_files = any(isinstance(self.series.source(-1, name), InFile) for name in names)
        with (
            one_torch_thread() if from_files else nullcontext(),
            ThreadPoolExecutor(CORES) as threads,
            progress("averaging", sum(newest[name].size for name in names)) as advance,
        ):
            parts = read_ahead(wanted, threads, len(self.used), self.series.digests)
            for name, span, c, _ in plan():
                total = weighted_sum(parts, c)
                if is_averaged(total) and not all_finite(total):
                    total = self._despite_infinities(name, span)
                advance(total.numel())
                yield name, span, total.to(newest[name].dtype)

    def _coefficients_of(self, name: str) -> np.ndarray:
        newest = self.series.checkpoint(-1).tensors
        copied = "/" in name and name.rpartition("/")[0] in self.incomplete
        if copied or not is_averaged(newest[name]) or is_of_the_newest(name, newest):
            return np.append(np.zeros(len(self.series) - 1), 1)
        if name.endswith(STATISTICS) and self.coefficients.min() < 0:  # no negative variances
            return self.coefficients.clip(0) / self.coefficients.clip(0).sum()
        return self.coefficients

    def _despite_infinities(self, name: str, span: Span) -> Tensor:
        """Only now is it worth looking for the cause. A constant mask may have them."""
        if not is_of_the_newest(name, self.series.checkpoint(-1).tensors):
            for index in np.flatnonzero(self._coefficients_of(name)).tolist():
                self.series.require_finite(index, {name: self.series.source(index, name).read()})
        return self.series.source(-1, name).read(span).clone()


def mean_of(
    series: Series,
    coefficients: np.ndarray,
    lora_rank: int | None = None,
    fitted: Mapping[str, Tensor] | None = None,
    by_layer: Mapping[Layer, np.ndarray] | None = None,
) -> Mean:
    """With all that doesn't average linearly worked out.

    `fitted` are tensors that a method has set itself, and `by_layer` its coefficients for LoRA.
    """
    mean, newest = Mean(series, coefficients), series.checkpoint(-1).tensors
    mean.give(fitted or {})
    names = {name for name in newest if name.rpartition("/")[0] not in mean.incomplete}
    layers = [layer for layer in series.checkpoint(-1).lora_layers if layer.down in names]
    _merge_adapters(mean, layers, lora_rank, by_layer or {})
    for u, v, weight in spectral_norms(names):
        before = {name: newest[name].read() for name in (weight, u, v)}
        after = mean.tensors([weight])[weight]
        vectors = before[u], before[v]
        if not same_values(after, before[weight]):
            vectors = singular_vectors(after, before[weight], *vectors)
        mean.give({u: vectors[0].clone(), v: vectors[1].clone()})
    return mean


def _merge_adapters(
    mean: Mean, layers: list[Layer], rank: int | None, by_layer: Mapping[Layer, np.ndarray]
) -> None:
    series, config = mean.series, mean.series.checkpoint(-1).adapter_config
    if rank is not None and not (layers and can_change_rank(config) and rank > 0):
        raise ValueError(
            "a LoRA rank must be positive, and needs adapters with an adapter_config.json "
            "whose initialisation left the base model alone"
        )
    free = [one for one in layers if can_change_rank(config) and one.down in series.shapes]
    before, squares = {layer: mean.shape(layer.down)[0] for layer in layers}, np.zeros(2)
    with progress("merging adapters", len(layers)) as advance:
        for layer in layers:
            c = by_layer.get(layer, mean.coefficients)
            factors, lost = mean_update(series, layer, c, rank if layer in free else before[layer])
            mean.give(factors)
            squares += lost
            advance(1)
    ranks = {layer: mean.shape(layer.down)[0] for layer in layers}
    if ranks != before:
        mean.adapter_config = config_at_ranks(config, {layer: ranks[layer] for layer in free})
    if squares[0]:
        mean.notes.append(
            f"LoRA: the nearest adapter of rank {max(ranks.values())}, which is "
            f"{np.sqrt(squares[0] / squares[1]):.1%} away from the mean update"
        )
    elif layers:
        mean.notes.append(f"LoRA: the exact mean of the updates, at rank {max(ranks.values())}")


def weighted_mean(series: Series, coefficients: np.ndarray) -> State:
    """It has the newest checkpoint's keys, dtypes and ties."""
    return mean_of(series, coefficients).state()
