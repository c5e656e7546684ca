"""Behaviour cloning: fit a small policy to demonstrations, then run it in MuJoCo."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.func import functional_call, vmap

from ..base import DataInfo, Evaluation, Settings, Split, Task
from .originals import REFERENCE_RETURNS
from .physics import SIZES
from .policy import Policy
from .simulator import EPISODE_STEPS, Simulator, episode_returns
from .sources import FEWEST_TRANSITIONS, Source, open_source

HELD_OUT_ROWS = 20_000
SEEDS_PER_RUN = 10**6
VALIDATION_SEEDS = 10**12  # above every test episode's seed


class CloningSettings(Settings):
    robot: Literal["hopper", "walker2d", "halfcheetah"]
    level: Literal["medium", "medium-expert"]
    transitions: int = Field(1_000_000, ge=FEWEST_TRANSITIONS)  # per level, where generated
    width: PositiveInt = 128
    dropout: float = Field(0.1, ge=0, lt=1)
    steps: PositiveInt = 10_000
    weight_decay: NonNegativeFloat = 1e-4
    episodes: int = Field(20, gt=0, le=1000)
    horizon: PositiveInt = EPISODE_STEPS


class BehaviourCloning(Task[CloningSettings]):
    settings_class = CloningSettings
    presets: ClassVar = {
        "paper": {"k": 1000, "select_batch": 256, "validation_size": 4096},
        "small": {
            **{"transitions": 50_000, "steps": 3000, "episodes": 10},
            **{"k": 300, "max_iteration": 300, "select_batch": 256, "validation_size": 1024},
        },
        "smoke": {
            **{"transitions": 500, "steps": 120, "width": 16, "episodes": 2, "horizon": 20},
            **{"k": 100, "max_iteration": 10, "select_batch": 32, "validation_size": 32},
        },
    }
    evaluation_settings = frozenset({"episodes", "horizon"})
    libraries = ("mujoco", "gymnasium")
    uses_gpu = False  # launching its tiny kernels would take longer than running them

    @cached_property
    def source(self) -> Source:
        settings = self.settings
        return open_source(self.data, settings.robot, settings.level, settings.transitions)

    def describe_data(self) -> DataInfo:
        return self.source.describe()

    def preparations(self) -> dict[str, Callable[[], Any]]:
        return self.source.preparations()

    def load(self) -> None:
        rows = self.source.read()
        # Whole stretches are held out, since neighbouring transitions are near copies.
        stretch = np.arange(len(rows)) * 100 // len(rows) % 20
        train = np.flatnonzero((stretch != 9) & (stretch != 19))
        validation, test = np.flatnonzero(stretch == 9), np.flatnonzero(stretch == 19)
        self.splits = {"train": train, "validation": validation}
        self.measured_rows = {
            metric: part[:: max(1, len(part) // HELD_OUT_ROWS)]
            for metric, part in {"loss": test, "validation_loss": validation}.items()
        }

        self.observation_size = SIZES[self.settings.robot][0]
        observations = rows[:, : self.observation_size]
        seen = observations[train[:: max(1, len(train) // 200_000)]].astype(np.float64)
        self.mean, self.std = seen.mean(axis=0), seen.std(axis=0) + 1e-3
        self.observations = (observations - self.mean.astype("f")) / self.std.astype("f")
        self.actions = rows[:, self.observation_size :].copy()

    def build_model(self) -> nn.Module:
        return Policy(*SIZES[self.settings.robot], self.settings.width, self.settings.dropout)

    def sample(self, split: Split, size: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        rows = self.splits[split]
        return self._batch(rows[rng.integers(len(rows), size=size)])

    def _batch(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        arrays = self.observations.take(rows, axis=0), self.actions.take(rows, axis=0)
        return torch.from_numpy(arrays[0]), torch.from_numpy(arrays[1])

    def loss(self, model: nn.Module, batch: tuple[Tensor, Tensor]) -> Tensor:
        observations, actions = batch
        return nn.functional.mse_loss(model(observations), actions)

    def backpropagate(self, model: nn.Module, batch: tuple[Tensor, Tensor]) -> Tensor:
        if self.settings.clip or not isinstance(model, Policy):
            return super().backpropagate(model, batch)
        return model.backpropagate(*batch, model.dropout_masks(len(batch[0])))

    def evaluate(self, model: nn.Module, seed: int) -> Evaluation:
        seeds = [seed * SEEDS_PER_RUN + episode for episode in range(self.settings.episodes)]
        returns = self._returns(model, seeds)
        random, expert = REFERENCE_RETURNS[self.settings.robot]
        metrics = {
            "return": returns.mean(),
            "score": 100 * (returns.mean() - random) / (expert - random),
        }
        for name, rows in self.measured_rows.items():
            metrics[name] = float(self.loss(model, self._batch(rows)))
        return Evaluation(metrics, returns.tolist())

    def trial_scores(
        self, model: nn.Module, candidates: Sequence[dict[str, Tensor]], trials: Sequence[int]
    ) -> list[float]:
        stacked = {name: torch.stack([one[name] for one in candidates]) for name in candidates[0]}
        policies = vmap(lambda parameters, seen: functional_call(model, parameters, (seen,)))
        seeds = [VALIDATION_SEEDS + trial for trial in trials]
        return self._returns(lambda seen: policies(stacked, seen), seeds).tolist()

    @cached_property
    def _simulators(self) -> dict[int, Simulator]:
        return {}

    def _returns(self, policy: Callable[[Tensor], Tensor], seeds: list[int]) -> np.ndarray:
        def act(observations: np.ndarray) -> np.ndarray:
            normalised = ((observations - self.mean) / self.std).astype(np.float32)
            return policy(torch.from_numpy(normalised)).numpy()

        if len(seeds) not in self._simulators:
            self._simulators[len(seeds)] = self.source.simulator(len(seeds))
        return episode_returns(self._simulators[len(seeds)], act, seeds, self.settings.horizon)
