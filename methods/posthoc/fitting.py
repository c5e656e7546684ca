"""The pool and the objective that a selector gets on saved checkpoints.

Both are over the parameters that moved, as one real vector.
"""

import tempfile
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call

from ..checkpoints.lora import Factors, Layer
from ..checkpoints.mean import chunks, factors_of
from ..checkpoints.series import SMALL_POOL, Series
from ..checkpoints.tensors import all_finite, is_averaged
from ..core.batchnorm import batch_statistics
from ..core.layout import Layout
from ..core.objective import LossModule, Objective
from ..core.pool import DiskPool, MemoryPool, Pool
from ..core.progress import progress
from .evaluator import GRADIENT, ModelEvaluator

NEGLIGIBLE = 1e-10  # of the largest eigenvalue of a layer's Gram matrix


class LayerSpan:
    """k coordinates for a LoRA layer, in which its updates B_i A_i keep their lengths and angles.

    A selector then does just what it would do on the full matrices, which are never formed.
    """

    def __init__(self, series: Series, layer: Layer) -> None:
        self.series = series
        self.layer = layer

    @cached_property
    def _factors(self) -> tuple[Tensor, Tensor]:
        """Every A and every B transposed, as (k, experts, rank, size)."""
        each = [factors_of(self.series, i, self.layer) for i in range(len(self.series))]
        return torch.stack([f.down for f in each]), torch.stack([f.up for f in each])

    @cached_property
    def _eigen(self) -> tuple[Tensor, Tensor]:
        downs, ups = (factor.double() for factor in self._factors)
        gram = []
        for down, up in zip(downs, ups, strict=True):
            gram.append(((downs @ down.mT) * (ups @ up.mT)).sum((1, 2, 3)))
        values, vectors = torch.linalg.eigh(torch.stack(gram))
        return torch.where(values > NEGLIGIBLE * values[-1], values, 0).sqrt(), vectors

    def row(self, index: int) -> Tensor:
        """The coordinates of one checkpoint's update."""
        lengths, vectors = self._eigen
        return vectors[index] * lengths

    def coefficients(self, coordinates: Tensor) -> Tensor:
        """The mix of the checkpoints' updates that lies at these coordinates."""
        lengths, vectors = self._eigen
        # In two steps, since a device without float64 can't convert on the way.
        on_cpu = coordinates.cpu().double()
        return vectors @ (on_cpu * torch.where(lengths > 0, 1 / lengths, 0))

    def tensors(self, coordinates: Tensor) -> dict[str, Tensor]:
        """The layer's factors at these coordinates, by name. It is differentiable."""
        downs, ups = self._factors
        ups = ups * self.coefficients(coordinates).to(ups)[:, None, None, None]
        down, up = (factor.transpose(0, 1).flatten(1, 2) for factor in (downs, ups))
        return self.layer.stored(Factors(down, up))


class DeferredPool:
    """Reads the checkpoints only when a selector asks for more than their number, and then once.

    A row has the tensors in `names`, with two columns per complex number, and then `spans`.
    """

    def __init__(
        self, series: Series, names: Sequence[str] | None, spans: Sequence[LayerSpan] = ()
    ) -> None:
        self._series = series
        self._names = names
        self._spans = spans
        self.k = len(series)

    def __len__(self) -> int:
        return self.k

    def __getattr__(self, name: str) -> Any:
        return getattr(self._filled, name)

    @cached_property
    def _filled(self) -> Pool:
        series = self._series
        newest = self._series.newest.tensors
        names = self._names
        if names is None:
            names = [name for name in series.shapes if is_averaged(newest[name])]
        sizes = [newest[name].size * (2 if newest[name].dtype.is_complex else 1) for name in names]
        *starts, end = accumulate(sizes, initial=0)
        is_double = any(newest[name].dtype in (torch.float64, torch.complex128) for name in names)
        dtype = torch.float64 if is_double else torch.float32
        pool = self._empty(end + self.k * len(self._spans), dtype)

        columns = sorted(zip(names, starts, strict=True), key=lambda c: newest[c[0]].position)
        with progress("reading the checkpoints", self.k) as advance:
            for index in range(self.k):
                for name, start in columns:
                    self._copy(index, name, pool, start)
                for number, span in enumerate(self._spans):
                    pool.write(index, end + number * self.k, span.row(index)[None])
                advance(1)
        return pool

    def _copy(self, index: int, name: str, pool: Pool, column: int) -> None:
        tensor = self._series.tensor(index, name)
        for span in chunks(tensor.size) if tensor.divisible else [None]:
            values = as_real(tensor.read(span)).reshape(1, -1)
            if not all_finite(values):
                self._series.require_finite(index, name)
            pool.write(index, column, values)
            column += values.numel()

    def _empty(self, size: int, dtype: torch.dtype) -> Pool:
        if self.k * size * dtype.itemsize > SMALL_POOL:
            return DiskPool.temporary(Path(tempfile.gettempdir()), self.k, size, dtype)
        newest = self._series.newest
        device = newest.tensors[newest.names[0]].read().device
        if device.type == "mps":  # it has no float64, which selectors need
            device = torch.device("cpu")
        return MemoryPool(torch.empty(self.k, size, dtype=dtype, device=device))


def as_real(tensor: Tensor) -> Tensor:
    """A complex tensor as pairs of real numbers. A real one stays as it is."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


class NeedsGradient(ValueError):
    """A selector follows a gradient, and the objective has only a score."""


class Space:
    """The coordinates that a selector moves.

    A real parameter is its own coordinates. For a complex one, a LoRA layer or the pieces of a
    rearranged tensor, coordinates stand in.

    Attributes:
        names: The tensors that the first part of a vector holds.
        spans: The LoRA layers that the rest of it holds.
        coordinates: The live tensors of both parts, in that order.
    """

    def __init__(self, evaluator: ModelEvaluator) -> None:
        self.loader = evaluator.loader
        series = evaluator.series
        live = self.loader.tensors
        layers = [layer for layer in series.newest.lora_layers if layer.down in live]
        factors = {name for layer in layers for name in (layer.down, layer.up)}
        self.spans = [LayerSpan(series, layer) for layer in layers]

        fit = []
        for name in self.loader.parameter_names:
            if is_averaged(live[name]) and live[name].layout == torch.strided:
                fit.append(name)
        fit = [name for name in fit if name not in factors]
        self.names = [name for name in fit if name in evaluator.changing]
        if not (self.names or layers):  # nothing moved at all
            self.names = fit

        self.coordinates = {name: live[name] for name in self.names}
        self._complex = [name for name in self.names if live[name].is_complex()]
        for name in self._complex:
            self.coordinates[name] = as_real(live[name].detach()).clone()
        like = next(self.loader.model.parameters())
        for name, shape in self.loader.pieces.items():
            self.coordinates[name] = like.new_zeros(shape)
            self.names.append(name)
        for span in self.spans:
            self.coordinates[span.layer.down] = torch.zeros(len(series), device=like.device)

    def stand_ins(self) -> dict[str, Tensor]:
        """The parameters that are computed from coordinates, by the model's keys."""
        tensors = {name: self.coordinates[name] for name in self.loader.pieces}
        tensors |= {name: torch.view_as_complex(self.coordinates[name]) for name in self._complex}
        for span in self.spans:
            tensors |= span.tensors(self.coordinates[span.layer.down])
        by_key = self.loader.by_key(tensors)
        return {key: tensor.to(self.loader.state[key]) for key, tensor in by_key.items()}

    def unpacked(self, weights: Tensor) -> tuple[dict[str, Tensor], dict[Layer, np.ndarray]]:
        """A vector as tensors by name, and as each LoRA layer's coefficients."""
        split = Layout(list(self.coordinates.values())).split(weights)
        parts = dict(zip(self.coordinates, split, strict=True))
        by_layer = {}
        for span in self.spans:
            by_layer[span.layer] = span.coefficients(parts.pop(span.layer.down)).numpy()
        tensors = {name: part.clone() for name, part in parts.items()}
        tensors |= {name: torch.view_as_complex(tensors[name]) for name in self._complex}
        return self.loader.with_ties(tensors), by_layer


class SpaceObjective(Objective):
    """The objective of a selector on saved checkpoints. It works in the evaluator's model."""

    def __init__(self, evaluator: ModelEvaluator, space: Space) -> None:
        self.evaluator = evaluator
        self.space = space
        self._normalising = evaluator.loader.batchnorm_layers(evaluator.changing)
        batches = evaluator.fitting
        validation = evaluator.validation
        if self._normalising:
            batches = evaluator.mixed_fitting
            validation = evaluator.mixed(validation)
        # Not every user's model can run under vmap.
        super().__init__(evaluator.loader.model, self._loss_of, batches, validation, stacks=False)

    @property
    def has_chosen(self) -> bool:
        """Whether the selector has measured anything on the validation batches."""
        return "validation" in vars(self)  # it is cached at its first use

    def _adopt(self, model: nn.Module) -> tuple[nn.Module, dict[str, Tensor]]:
        keys = self.evaluator.loader.keys
        coordinates = self.space.coordinates
        model.requires_grad_(False)
        return model, {
            keys.get(n) or n: tensor.requires_grad_() for n, tensor in coordinates.items()
        }

    def _shares(self, batches: Sequence[Any]) -> list[float]:
        sizes = self.evaluator.sizes(batches)
        return (sizes / sizes.mean()).tolist()

    def _loss_of(self, model: nn.Module, batch: Any) -> Tensor:
        if self.evaluator.spec.loss is None:
            raise NeedsGradient(
                "this method follows a gradient, so it needs a loss beside the score"
            )
        return self._evaluate(self.evaluator.spec.loss, batch)

    def _evaluate(self, function: Callable[[Any, Any], Any], batch: Any) -> Any:
        module = LossModule(self.model, lambda m, b: self.evaluator.call(function, m, b))
        stand_ins = {f"model.{key}": tensor for key, tensor in self.space.stand_ins().items()}
        with batch_statistics(self._normalising):
            return functional_call(module, stand_ins, (batch,)) if stand_ins else module(batch)

    def _differentiate(self, batch: Any, **options: bool) -> tuple[Tensor, Tensor]:
        with self.evaluator.meter.spending(GRADIENT):
            return super()._differentiate(batch, **options)

    @torch.no_grad()
    def _badness(self, weights: Tensor, batches: Sequence[Any]) -> float:
        """The loss, or the score with the sign that makes lower better."""
        score = self.evaluator.spec.score_function
        if score is None:
            return self.loss(weights, batches)
        self.layout.write(weights)
        self.evaluations += len(batches)
        values = np.array([float(self._evaluate(score, batch)) for batch in batches])
        return self.evaluator.sign * self.evaluator.mean(values, batches)
