"""Behaviour cloning: fit a small policy to demonstrations, then run it in MuJoCo."""

import time
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from ..base import OMIT_IF_DEFAULT, DataInfo, Evaluation, Gradient, Settings, Split, Task
from ..presets import preset
from .adamw import LeanAdamW
from .grids import ACTION_GRID, on_grid
from .originals import REFERENCE_RETURNS
from .physics import SIZES
from .policy import Policy, predict
from .simulator import EPISODE_STEPS, Simulator, episode_returns
from .sources import FEWEST_TRANSITIONS, Source, open_source

HELD_OUT_ROWS = 20_000
NORMALISING_ROWS = 200_000
TIMED_STEPS = 20  # of an episode, in which an untrained robot seldom falls
ROWS_A_PASS = 512  # when the held-out loss is measured; these fit the CPU's cache
SEEDS_PER_RUN = 10**6
VALIDATION_SEEDS = 10**12  # above every test episode's seed
PAPER = preset(k=1000, select_batch=256, validation_size=4096)

Actor = Callable[[np.ndarray], np.ndarray]  # gives the actions for rows of inputs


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
        "paper": PAPER,
        "medium": PAPER,  # two cores finish it, so it can join the other tasks at that scale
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
    exact = True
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

    def stand_in(self) -> Self | None:
        task = self.loaded_copy("builtin", level="medium", transitions=FEWEST_TRANSITIONS)
        task.scored_examples = 2 * min(HELD_OUT_ROWS, self.settings.transitions // 20)
        return task

    def simulation_seconds(self, model: nn.Module) -> float:
        """It takes every episode to last until the horizon."""
        seeds = list(range(self.settings.episodes))
        self._returns(_on_arrays(model), seeds, horizon=1)  # it builds the simulator
        started = time.perf_counter()
        self._returns(_on_arrays(model), seeds, horizon=TIMED_STEPS)
        return (time.perf_counter() - started) * self.settings.horizon / TIMED_STEPS

    def load(self) -> None:
        if self.settings.context > 1:
            self.ages = np.concatenate([np.arange(n) for n in self.source.episode_lengths()])
        self.rows = self.source.read()
        # Whole stretches are held out, since neighbouring transitions are near copies.
        stretches = np.array_split(np.arange(len(self.rows)), 100)
        validation = np.concatenate(stretches[9::20])
        test = np.concatenate(stretches[19::20])
        train = np.concatenate([part for i, part in enumerate(stretches) if i % 10 != 9])
        self.splits = {"train": train, "validation": validation}
        self.measured_rows = {
            "loss": _thinned(test, HELD_OUT_ROWS),
            "validation_loss": _thinned(validation, HELD_OUT_ROWS),
        }

        self.observation_size = SIZES[self.settings.robot][0]
        seen = self.rows[_thinned(train, NORMALISING_ROWS), : self.observation_size]
        self.mean = seen.mean(axis=0, dtype=np.float64)
        self.std = seen.std(axis=0, dtype=np.float64) + 1e-3
        self.real = np.float64 if self.dtype == torch.float64 else np.float32

    def build_model(self) -> nn.Module:
        settings = self.settings
        observations, actions = SIZES[settings.robot]
        policy = Policy(settings.context * observations, actions, settings.width, settings.dropout)
        return policy.to(self.dtype)

    def build_optimizer(self, parameters: Iterable[nn.Parameter]) -> torch.optim.Optimizer:
        recipe = self.settings
        if recipe.optimizer != "adamw":
            return super().build_optimizer(parameters)
        return LeanAdamW(parameters, lr=recipe.lr, weight_decay=recipe.weight_decay, fused=True)

    def sample(self, split: Split, size: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        rows = self.splits[split]
        inputs, actions = self._examples(rows[rng.integers(len(rows), size=size)])
        return torch.from_numpy(inputs), torch.from_numpy(actions)

    def _examples(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The inputs of these rows, each the last `context` states, and their actions."""
        back = np.arange(self.settings.context - 1, -1, -1)
        history = self.rows.take(rows[:, None] - back, axis=0, mode="clip")
        states = self._normalised(history[:, :, : self.observation_size])
        if len(back) > 1:
            states[back > self.ages[rows, None]] = 0  # before the episode's start
        actions = history[:, -1, self.observation_size :].astype(self.real)
        return states.reshape(len(rows), -1), actions

    def _normalised(self, observations: np.ndarray) -> np.ndarray:
        return ((observations - self.mean) / self.std).astype(self.real, copy=False)

    def loss(self, model: nn.Module, batch: tuple[Tensor, Tensor]) -> Tensor:
        observations, actions = batch
        return nn.functional.mse_loss(model(observations), actions)

    def backpropagate(self, model: nn.Module, batch: tuple[Tensor, Tensor]) -> Tensor:
        if self.precision == "bfloat16" or not isinstance(model, Policy):
            return super().backpropagate(model, batch)
        loss = model.backpropagate(*batch, model.dropout_masks(len(batch[0])))
        if self.settings.clip:
            nn.utils.clip_grad_norm_(model.parameters(), self.settings.clip)
        return loss

    def direct_gradient(self, model: nn.Module) -> Gradient | None:
        return model.gradient_at if isinstance(model, Policy) else None

    def evaluate(self, model: nn.Module, seed: int) -> Evaluation:
        policy = _on_arrays(model)
        seeds = [seed * SEEDS_PER_RUN + episode for episode in range(self.settings.episodes)]
        returns = self._returns(policy, seeds)
        random, expert = REFERENCE_RETURNS[self.settings.robot]
        metrics = {
            "return": returns.mean(),
            "score": 100 * (returns.mean() - random) / (expert - random),
        }
        for name, rows in self.measured_rows.items():
            metrics[name] = self._mean_squared_error(policy, rows)
        return Evaluation(metrics, returns.tolist())

    def _mean_squared_error(self, policy: Actor, rows: np.ndarray) -> float:
        total = 0.0
        for start in range(0, len(rows), ROWS_A_PASS):
            inputs, actions = self._examples(rows[start : start + ROWS_A_PASS])
            total += float(np.square(policy(inputs) - actions).mean(axis=1).sum())
        return total / len(rows)

    def trial_scores(
        self, model: nn.Module, candidates: Sequence[dict[str, Tensor]], trials: Sequence[int]
    ) -> list[float]:
        policies = [[tensor.numpy() for tensor in named.values()] for named in candidates]

        def each_by_its_policy(seen: np.ndarray) -> np.ndarray:
            return np.array([predict(*pair) for pair in zip(policies, seen, strict=True)])

        seeds = [VALIDATION_SEEDS + trial for trial in trials]
        return self._returns(each_by_its_policy, seeds).tolist()

    @cached_property
    def _simulators(self) -> dict[int, Simulator]:
        return {}

    def _returns(self, policy: Actor, seeds: list[int], horizon: int = 0) -> np.ndarray:
        seen = np.zeros((len(seeds), self.settings.context * self.observation_size), self.real)

        def act(observations: np.ndarray) -> np.ndarray:
            nonlocal seen
            earlier = seen[:, self.observation_size :]
            seen = np.concatenate([earlier, self._normalised(observations)], axis=1)
            return on_grid(policy(seen), ACTION_GRID)

        if len(seeds) not in self._simulators:
            self._simulators[len(seeds)] = self.source.simulator(len(seeds))
        simulator = self._simulators[len(seeds)]
        return episode_returns(simulator, act, seeds, horizon or self.settings.horizon)


def _on_arrays(model: nn.Module) -> Actor:
    if isinstance(model, Policy):
        return partial(predict, model.arrays())
    return lambda inputs: model(torch.from_numpy(inputs)).detach().numpy()


def _thinned(rows: np.ndarray, about: int) -> np.ndarray:
    return rows[:: max(1, len(rows) // about)]
