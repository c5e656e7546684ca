"""What a selector sees of a user's model: the parameters that moved, as one real vector."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call

from ..checkpoints.lora import Layer
from ..checkpoints.tensors import is_averaged
from ..core.batchnorm import batch_statistics
from ..core.layout import Layout
from ..core.objective import LossModule, Objective
from .evaluator import GRADIENT, ModelEvaluator
from .pooling import LayerSpan, as_real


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
        super().__init__(evaluator.loader.model, self._loss_of, batches, validation)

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

    def _stacked_gradient(self, weights: Tensor, batch: Any) -> Tensor:
        return torch.stack([self.gradient(row, batch) for row in weights])  # any model allows this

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

    def validation_loss(self, weights: Tensor) -> float:
        return self._badness(weights, self.validation)

    def scores(self, candidates: Tensor, trials: Sequence[int]) -> np.ndarray:
        self.trials += len(trials)
        batches = [[self.validation[trial % len(self.validation)]] for trial in trials]
        return -np.array(list(map(self._badness, candidates, batches)))
