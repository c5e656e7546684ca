"""Behaviour cloning: fit a small policy to demonstrations, then run it in MuJoCo."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.func import functional_call, vmap

from ..base import OMIT_IF_DEFAULT, DataInfo, Evaluation, Settings, Split, Task
from ..presets import preset
from .originals import REFERENCE_RETURNS
from .physics import SIZES
from .policy import Policy
from .simulator import EPISODE_STEPS, Simulator, episode_returns
from .sources import FEWEST_TRANSITIONS, Source, open_source

HELD_OUT_ROWS = 20_000
NORMALISING_ROWS = 200_000
SEEDS_PER_RUN = 10**6
VALIDATION_SEEDS = 10**12  # above every test episode's seed


class CloningSettings(Settings):
    """The robot and its data, the policy's sizes, and the episodes that it is tested on."""

    robot: Literal["hopper", "walker2d", "halfcheetah"] = "hopper"
    level: Literal["medium", "medium-expert"] = "medium"
    transitions: int = Field(default=1_000_000, ge=FEWEST_TRANSITIONS)  # per level, where generated
    # The number of states in each input.
    context: Annotated[int, OMIT_IF_DEFAULT] = Field(default=1, ge=1, le=EPISODE_STEPS)
    width: PositiveInt = 128
    dropout: float = Field(default=0.1, ge=0, lt=1)
    steps: PositiveInt = 10_000
    weight_decay: NonNegativeFloat = 1e-4
    episodes: int = Field(default=20, gt=0, le=1000)
    horizon: PositiveInt = EPISODE_STEPS


class BehaviourCloning(Task[CloningSettings]):
    """Regresses actions on observations, and reports the return in the simulator."""

    settings_class = CloningSettings
    presets: ClassVar = {
        "paper": preset(k=1000, select_batch=256, validation_size=4096),
        "small": preset(
            CloningSettings(transitions=50_000, steps=3000, episodes=10),
            preset(k=300, max_iteration=300, select_batch=256, validation_size=1024),
        ),
        "smoke": preset(
            CloningSettings(transitions=500, steps=120, width=16, episodes=2, horizon=20),
            preset(k=100, max_iteration=10, select_batch=32, validation_size=32),
        ),
    }
    recipes: ClassVar = {
        "author": preset(CloningSettings(context=20, lr=1e-4, warmup=1.0, batch_size=128))
    }
    evaluation_settings = frozenset({"episodes", "horizon"})
    libraries = ("mujoco", "gymnasium")
    uses_gpu = False  # launching its tiny kernels would take longer than running them

    @cached_property
    def source(self) -> Source:
        """Where the demonstrations come from."""
        settings = self.settings
        return open_source(self.data, settings.robot, settings.level, settings.transitions)

    def describe_data(self) -> DataInfo:
        info = self.source.describe()
        if self.settings.context > 1:
            self.source.check_episodes()
        return info

    def downloads(self) -> dict[str, int]:
        return self.source.downloads()

    def preparations(self) -> dict[str, Callable[[], Any]]:
        return self.source.preparations()

    def load(self) -> None:
        if self.settings.context > 1:
            self.ages = np.concatenate([np.arange(n) for n in self.source.episode_lengths()])
        rows = self.source.read()
        # Whole stretches are held out, since neighbouring transitions are near copies.
        stretch = np.arange(len(rows)) * 100 // len(rows) % 20
        train = np.flatnonzero((stretch != 9) & (stretch != 19))
        validation = np.flatnonzero(stretch == 9)
        test = np.flatnonzero(stretch == 19)
        self.splits = {"train": train, "validation": validation}
        self.measured_rows = {
            "loss": _thinned(test, HELD_OUT_ROWS),
            "validation_loss": _thinned(validation, HELD_OUT_ROWS),
        }

        self.observation_size = SIZES[self.settings.robot][0]
        observations = rows[:, : self.observation_size]
        seen = observations[_thinned(train, NORMALISING_ROWS)].astype(np.float64)
        self.mean = seen.mean(axis=0)
        self.std = seen.std(axis=0) + 1e-3
        self.observations = (observations - self.mean.astype("f")) / self.std.astype("f")
        self.actions = rows[:, self.observation_size :].copy()

    def build_model(self) -> nn.Module:
        settings = self.settings
        observations, actions = SIZES[settings.robot]
        return Policy(settings.context * observations, actions, settings.width, settings.dropout)

    def sample(self, split: Split, size: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        rows = self.splits[split]
        return self._batch(rows[rng.integers(len(rows), size=size)])

    def _batch(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        back = np.arange(self.settings.context)[::-1]
        states = self.observations.take(rows[:, None] - back, axis=0, mode="clip")
        if len(back) > 1:
            states[back > self.ages[rows, None]] = 0  # before the episode's start
        inputs = states.reshape(len(rows), -1)
        actions = self.actions.take(rows, axis=0)
        return torch.from_numpy(inputs), torch.from_numpy(actions)

    def loss(self, model: nn.Module, batch: tuple[Tensor, Tensor]) -> Tensor:
        observations, actions = batch
        return nn.functional.mse_loss(model(observations), actions)

    def backpropagate(self, model: nn.Module, batch: tuple[Tensor, Tensor]) -> Tensor:
        if self.settings.clip or self.precision == "bfloat16" or not isinstance(model, Policy):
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
        stacked = {}
        for name in candidates[0]:
            stacked[name] = torch.stack([candidate[name] for candidate in candidates])
        policies = vmap(lambda parameters, seen: functional_call(model, parameters, (seen,)))
        seeds = [VALIDATION_SEEDS + trial for trial in trials]
        return self._returns(lambda seen: policies(stacked, seen), seeds).tolist()

    @cached_property
    def _simulators(self) -> dict[int, Simulator]:
        return {}

    def _returns(self, policy: Callable[[Tensor], Tensor], seeds: list[int]) -> np.ndarray:
        seen = np.zeros((len(seeds), self.settings.context * self.observation_size), np.float32)

        def act(observations: np.ndarray) -> np.ndarray:
            nonlocal seen
            normalised = ((observations - self.mean) / self.std).astype(np.float32)
            seen = np.concatenate([seen[:, self.observation_size :], normalised], axis=1)
            return policy(torch.from_numpy(seen)).numpy()

        if len(seeds) not in self._simulators:
            self._simulators[len(seeds)] = self.source.simulator(len(seeds))
        return episode_returns(self._simulators[len(seeds)], act, seeds, self.settings.horizon)


def _thinned(rows: np.ndarray, about: int) -> np.ndarray:
    return rows[:: max(1, len(rows) // about)]
