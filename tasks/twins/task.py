"""The two settings of SeWA's Table 1: a convex loss at a constant step, and a network at c / t."""

from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import PositiveInt, model_validator
from torch import Tensor, nn
from torch.func import grad, jacrev, vmap

from ..base import DataInfo, Evaluation, Settings, Split, Task
from ..presets import Preset, preset
from .learners import LogisticLearners, NetworkLearners

Batch = tuple[Split, Tensor]


class TwinSettings(Settings):
    """A recipe, with the size of the data set and the number of its neighbours."""

    n: PositiveInt = 200  # training examples
    twins: PositiveInt = 50
    batch_size: PositiveInt = 1
    optimizer: Literal["sgd", "adamw"] = "sgd"

    @model_validator(mode="after")
    def _each_twin_replaces_an_example(self) -> Self:
        if self.twins > self.n:
            raise ValueError(f"twins = {self.twins} is more than the n = {self.n} examples")
        return self


def presets(lr: float) -> dict[str, Preset]:
    """The presets of a twin task that learns at this rate."""
    shared = preset(TwinSettings(lr=lr, momentum=0.0), K=10, select_batch=64, validation_size=64)
    return {
        "paper": preset(shared, TwinSettings(steps=1000), k=200),
        "small": preset(shared, TwinSettings(steps=1000), k=200, max_iteration=100),
        "smoke": preset(shared, TwinSettings(steps=60, twins=10), k=50, max_iteration=3),
    }


class Twins(Task[TwinSettings]):
    """The base of the twin tasks. Selectors see the loss on S alone: the proofs use one mask."""

    settings_class = TwinSettings
    uses_gpu = False

    def describe_data(self) -> DataInfo:
        note = "points on the unit sphere with noisy labels, drawn for each seed"
        return DataInfo("sphere", "synthetic-sphere", "synthetic", note)

    def load(self) -> None:
        """The learners draw their own data."""

    def stand_in(self) -> Self | None:
        return self.loaded_copy(None)

    def sample(self, split: Split, size: int, rng: np.random.Generator) -> Batch:
        return split, torch.from_numpy(rng.integers(self.settings.n, size=size))

    def loss(self, model: Any, batch: Batch) -> Tensor:
        split, rows = batch
        examples = model.examples if split == "train" else model.validation
        return model.losses(model.weights[0], examples[rows]).mean()

    def training_loss(self, model: Any, batch: Batch) -> Tensor:
        """A sum, so that each learner takes the step that it would take alone."""
        return model.losses(model.weights, model.examples_by_learner(batch[1])).mean(dim=0).sum()

    def evaluate(self, model: Any, seed: int) -> Evaluation:
        original = model.weights[0]
        twins = model.weights[1:]
        left_out = model.examples[: len(twins)]
        # In expectation this is test loss minus training loss, with far less noise.
        gap = (model.losses(twins, left_out) - model.losses(original, left_out)).mean()
        metrics = {
            "loss": model.losses(original, model.test).mean(),
            "validation_loss": model.losses(original, model.validation).mean(),
            "gap": gap,
            "divergence": (twins - original).norm(dim=1).mean(),
        }
        return Evaluation({name: float(value) for name, value in metrics.items()})


class ConvexTwins(Twins):
    """Logistic regression at a constant rate. It also reports Hardt et al.'s bound for SGD."""

    presets: ClassVar = presets(lr=0.1)

    def build_model(self) -> nn.Module:
        return LogisticLearners(self.settings.n, self.settings.twins)

    def evaluate(self, model: Any, seed: int) -> Evaluation:
        settings = self.settings
        hardt = 2 * settings.lr * settings.steps / settings.n  # 2 alpha L^2 T / n, with L = 1
        return Evaluation(super().evaluate(model, seed).metrics | {"sgd_bound": hardt})


class NetworkTwins(Twins):
    """A small network at the rate c / t. It also reports c times the loss's smoothness."""

    presets: ClassVar = presets(lr=1.0)  # lr is c

    def describe_data(self) -> DataInfo:
        settings = self.settings
        if settings.schedule != "constant" or settings.warmup or settings.drops:
            raise ValueError("twins-network learns at lr / t, with no schedule, warmup or drops")
        return super().describe_data()

    def build_model(self) -> nn.Module:
        return NetworkLearners(self.settings.n, self.settings.twins)

    def learning_rate(self, step: int) -> float:
        return self.settings.lr / step

    def evaluate(self, model: Any, seed: int) -> Evaluation:
        hessians = vmap(jacrev(grad(model.losses)), (None, 0))(model.weights[0], model.examples[:8])
        beta = float(torch.linalg.eigvalsh(hessians).abs().max())
        return Evaluation(
            super().evaluate(model, seed).metrics | {"c_beta": self.settings.lr * beta}
        )
