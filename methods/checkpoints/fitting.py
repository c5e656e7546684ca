"""What a selector sees of a user's model: the parameters that moved, as one real vector."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call

from ..core.batchnorm import batch_statistics
from ..core.layout import Layout
from ..core.objective import LossModule, Objective
from .adapters import Layer
from .binding import Binding
from .meter import GRADIENT
from .pooling import LayerSpan, as_real
from .series import Series, is_averaged

if TYPE_CHECKING:
    from .judge import Judge


class Space:
    """A real parameter is its own coordinates. For any other, coordinates stand in."""

    def __init__(self, binding: Binding, series: Series) -> None:
        self.binding, self.series = binding, series
        # All that can differ between two averages. Pieces of one tensor only load together.
        self.changing = (series.moved & binding.keys.keys()) | binding.pieces.keys()
        layers = [one for one in series.checkpoint(-1).lora_layers if one.down in binding.keys]
        factors = {name for layer in layers for name in (layer.down, layer.up)}
        self.changing |= factors
        self.spans = [LayerSpan(series, layer) for layer in layers]

        def fits(name: str) -> bool:
            plain = is_averaged(own := binding.tensors[name]) and own.layout == torch.strided
            return plain and name not in factors

        fit = list(filter(fits, binding.parameter_keys))
        self.names = [name for name in fit if name in self.changing]
        self.names = self.names if self.names or layers else fit  # when nothing moved at all
        self.coordinates = {name: binding.tensors[name] for name in self.names}
        self._complex = [name for name in self.names if binding.tensors[name].is_complex()]
        self.coordinates |= {n: as_real(binding.tensors[n].detach()).clone() for n in self._complex}
        like = next(binding.model.parameters())
        self.coordinates |= {name: like.new_zeros(shape) for name, shape in binding.pieces.items()}
        self.names += binding.pieces
        for span in self.spans:
            self.coordinates[span.layer.down] = torch.zeros(len(series), device=like.device)

    def stand_ins(self) -> dict[str, Tensor]:
        """By the model's keys, the parameters that are computed from coordinates."""
        tensors = {name: self.coordinates[name] for name in self.binding.pieces}
        tensors |= {name: torch.view_as_complex(self.coordinates[name]) for name in self._complex}
        for span in self.spans:
            tensors |= span.tensors(self.coordinates[span.layer.down])
        by_key = self.binding.for_model(tensors)
        return {key: tensor.to(self.binding.own[key]) for key, tensor in by_key.items()}

    def unpacked(self, weights: Tensor) -> tuple[dict[str, Tensor], dict[Layer, np.ndarray]]:
        """A vector as tensors by name, and as each LoRA layer's coefficients."""
        split = Layout(list(self.coordinates.values())).split(weights)
        parts = dict(zip(self.coordinates, split, strict=True))
        parts |= {name: torch.view_as_complex(parts[name].clone()) for name in self._complex}
        by_layer = {s.layer: s.coefficients(parts.pop(s.layer.down)).numpy() for s in self.spans}
        return {name: part.clone() for name, part in parts.items()}, by_layer


class SpaceObjective(Objective):
    """It works in the judge's own copy of the model. Batches count by their size."""

    def __init__(self, judge: "Judge", space: Space) -> None:
        self.judge, self.space = judge, space
        self._normalising = judge.binding.batchnorm_layers(space.changing)
        model = judge.binding.load({n: space.series.source(-1, n).read() for n in space.changing})
        super().__init__(model, self._loss_of, judge.batches, judge.validation)

    def _adopt(self, model: nn.Module) -> tuple[nn.Module, dict[str, Tensor]]:
        keys, coordinates = self.judge.binding.keys, self.space.coordinates
        model.requires_grad_(False)
        return model, {keys.get(n, n): tensor.requires_grad_() for n, tensor in coordinates.items()}

    def _shares(self, batches: Sequence[Any]) -> list[float]:
        return self.judge.shares(batches)

    def _loss_of(self, model: nn.Module, batch: Any) -> Tensor:
        if self.judge.loss is None:
            raise ValueError(
                "this method follows a gradient, so it needs a loss and not only a score"
            )
        return self._evaluate(self.judge.loss, batch)

    def _evaluate(self, function: Callable[[Any, Any], Any], batch: Any) -> Any:
        module = LossModule(self.model, lambda model, one: self.judge.call(function, model, one))
        stand_ins = {f"model.{key}": tensor for key, tensor in self.space.stand_ins().items()}
        with batch_statistics(self._normalising):
            return functional_call(module, stand_ins, (batch,)) if stand_ins else module(batch)

    def _differentiate(self, batch: Any, **options: bool) -> tuple[Tensor, Tensor]:
        with self.judge.meter.spending(GRADIENT):
            return super()._differentiate(batch, **options)

    def _stacked_gradient(self, weights: Tensor, batch: Any) -> Tensor:
        return torch.stack([self.gradient(row, batch) for row in weights])  # any model allows this

    @torch.no_grad()
    def _judged(self, weights: Tensor, batches: Sequence[Any]) -> float:
        """Lower is better."""
        if (score := self.judge.score) is None:
            return self.loss(weights, batches)
        self.layout.write(weights)
        self.evaluations += len(batches)
        values = np.array([float(self._evaluate(score, batch)) for batch in batches])
        return self.judge.sign * self.judge.mean(values, batches)

    def validation_loss(self, weights: Tensor) -> float:
        return self._judged(weights, self.validation)

    def scores(self, candidates: Tensor, trials: Sequence[int]) -> np.ndarray:
        self.trials += len(trials)
        batches = [[self.validation[trial % len(self.validation)]] for trial in trials]
        return -np.array(list(map(self._judged, candidates, batches)))
