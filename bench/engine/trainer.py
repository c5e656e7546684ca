"""The one training loop."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from ...methods.core.kinds import RATE_RATIO, Averager, Observation, Rule
from ...methods.core.layout import Layout, shapes_in_order
from ...methods.core.rounding import round_in_place
from ...tasks.base import Evaluation, Task
from ...tasks.storage import digest
from ..spec.job import schedule_of
from . import ranks
from .batches import Batches
from .clock import seconds
from .code_versions import version_of
from .heartbeat import HEARTBEAT, STEP
from .memory import Room
from .snapshots import Snapshots

CURVE_POINTS = 40
WEIGHT_GRID = 2.0**-22  # in float64. It is about as fine as float32 is for a weight of 2


class Trainer:
    """One trajectory, which can be brought to any step.

    Batches and dropout are functions of the seed and the step. So a run that resumes, forks or
    replays is the same run bit for bit, whatever was evaluated in between.

    Args:
        task: What to train, with its data loaded.
        seed: It fixes the initial weights, the batches and dropout.
        run: The key under which the cache holds its snapshots.
        averagers: Those that watch it, by key.
        rule: What changes training from its fork on. None is the plain run.
        plain: The plain run's trainer, whose snapshots serve up to the fork.
        compiled: Whether to train through `torch.compile`.

    Attributes:
        kept_steps: Those whose states stay in the cache, for later commands.
        return_steps: Those that this job will come back to, or resume from if it is killed. The
            nearest state before each stays in the cache until they change.
        saved_steps: Further steps whose states are saved, for as long as `return_steps` need them.
        room: The memory that its pools may take.
        evaluations: What its models have scored, and in how many seconds, by their digests.
    """

    def __init__(
        self,
        task: Task,
        seed: int,
        run: str,
        averagers: dict[str, Averager],
        rule: Rule | None = None,
        plain: "Trainer | None" = None,
        compiled: bool = False,
    ) -> None:
        self.compiled = compiled
        self.batches = Batches(task, seed, ahead=task.prefetches and task.device.type == "cuda")
        self.task = task
        self.seed = seed
        self.rule = rule or Rule()
        self.plain = plain
        self.averagers = averagers | starting_averagers(self.rule)
        self.schedule = schedule_of(task)
        self.fork_step = self.rule.fork_step(self.schedule)
        self.collected = {
            key: averager.collected_steps(self.schedule) for key, averager in self.averagers.items()
        }
        self.snapshots = Snapshots(run, task.device)
        self.kept_steps: set[int] = set()
        self.return_steps: set[int] = set()
        self.saved_steps: set[int] = set()
        self.room = plain.room if plain else Room()
        self.evaluations: dict[str, tuple[Evaluation, float]] = {}
        self.furthest = self.fork_step if plain else 0  # a fork's earlier steps are the plain run's
        self.snapshot_interval = float(os.environ.get("SEWA_SNAPSHOT_SECONDS", 120))
        self._restart()

    def _restart(self) -> None:
        self.model = initial_model(self.task, self.seed)
        self.training_model = ranks.synchronised(self.model)
        if self.compiled:
            self.training_model = cast(nn.Module, torch.compile(self.training_model))
        self.layout = Layout.of(self.model)
        self.shapes = shapes_in_order(self.model)
        self.rounded = list(self.model.parameters()) if self.task.dtype == torch.float64 else []
        self.optimizer = self.task.build_optimizer(self.model.parameters())
        note_rate_ratios(self.optimizer, self.schedule.peak_learning_rate)
        self.step = 0
        self.seconds = 0.0
        self.curve: list[tuple[int, float]] = []
        self.loss_sum = torch.zeros((), device=self.task.device)
        self.means: dict[str, Any] = {}  # each averager's state
        self.forked = False
        self.saved_at = time.monotonic()

    def seek(self, step: int) -> None:
        """Bring the run to `step`, from the nearest state that is in memory or saved."""
        if not 0 <= step - self.step <= 1:
            if step < self.step:
                self._restart()
            ranks.meet()  # so that all ranks find the same snapshots
            self._restore(step)
            ranks.meet()
        HEARTBEAT.resumed(max(0, self.step - self.furthest))
        self.furthest = max(self.furthest, step)
        self.model.train()
        started = seconds(self.task.device)
        while self.step < step:
            with HEARTBEAT.timing(STEP):
                self._train_step()
            keep = self.step in self.kept_steps
            is_due = time.monotonic() - self.saved_at > self.snapshot_interval
            if (keep or is_due or self.step in self.saved_steps) and ranks.leading():
                self.seconds += seconds(self.task.device) - started
                self.snapshots.save(self._state(), keep, self.return_steps)
                started = seconds(self.task.device)
                self.saved_at = time.monotonic()
        self.seconds += seconds(self.task.device) - started

    def _train_step(self) -> None:
        if self.step >= self.fork_step and not self.forked:
            for key in starting_averagers(self.rule).keys() & self.means.keys():
                self.layout.write(self.averagers[key].mean_in(self.means[key]))
            self._fork()
        self.step += 1
        if self.forked:
            self._set_rate(self.rule.learning_rate(self.step, self.schedule))
        else:
            self._set_rate(self.schedule.learning_rate(self.step))

        seed_torch(self.seed, self.step * ranks.world_size() + ranks.rank(), self.task.device)
        batch = self.batches.at(self.step)
        loss = self.task.backpropagate(self.training_model, batch)
        self.optimizer.step()
        self._round_weights()
        self._log(ranks.mean(loss))
        self._collect()

    def _round_weights(self) -> None:
        for parameter in self.rounded:
            weights = parameter.detach()
            # On small tensors, NumPy takes a fraction of torch's time.
            round_in_place(weights.numpy() if weights.is_cpu else weights, WEIGHT_GRID)

    def _set_rate(self, rate: float) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = rate * group.get(RATE_RATIO, 1.0)

    def _fork(self) -> None:
        """Hand the optimizer to the rule."""
        peak = self.schedule.peak_learning_rate
        self._set_rate(peak)  # so the rule finds the same, whether or not the run resumed
        plain = self.optimizer
        self.optimizer = self.rule.optimizer(plain, self.schedule)
        if self.rounded and self.optimizer is not plain:  # a wrapper may feed back what it sees
            plain.register_step_post_hook(lambda *_: self._round_weights())
        self.forked = True
        note_rate_ratios(self.optimizer, peak)

    def _log(self, loss: Tensor) -> None:
        self.loss_sum += loss
        period = max(1, self.schedule.steps // CURVE_POINTS)
        if self.step % period == 0:
            mean = float(self.loss_sum) / period
            if not math.isfinite(mean):
                raise FloatingPointError(f"training diverged by step {self.step}")
            self.curve.append((self.step, mean))
            self.loss_sum.zero_()

    def _collect(self) -> None:
        """Show the weights to the averagers that collect this step."""
        due = [key for key, steps in self.collected.items() if self.step in steps]
        if not due:
            return
        weights = self.layout.read().double()
        for key in due:
            seen = Observation(
                weights=weights,
                step=self.step,
                count=self.collected[key].index(self.step),
                schedule=self.schedule,
                validation_loss=self._validation_loss,
                shapes=self.shapes,
            )
            self.means[key] = self.averagers[key].updated(self.means.get(key), seen)

    @torch.no_grad()
    def _validation_loss(self, batches: int) -> float:
        size = self.task.settings.batch_size
        self.model.eval()
        validation = self.task.validation_batches(batches * size, size)
        loss = fmean(float(self.task.loss(self.model, batch)) for batch in validation)
        self.model.train()
        return loss

    @contextmanager
    def reported_weights(self) -> Iterator[None]:
        """Within the block, the model holds the weights that the rule wants to be measured."""
        with self.rule.reported_weights(self.optimizer) if self.forked else nullcontext():
            yield

    def model_to_evaluate(self) -> nn.Module:
        """A second model with the reported weights, in eval mode. Each call overwrites it."""
        model = (self.plain or self).spare.reset()
        with self.reported_weights():
            model.load_state_dict(self.model.state_dict())
        return model

    @cached_property
    def spare(self) -> "SpareModel":
        """What `model_to_evaluate` fills. Forks use their plain run's."""
        return SpareModel(self.task, self.seed)

    def _state(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "seconds": self.seconds,
            "curve": self.curve,
            "loss_sum": self.loss_sum,
            "means": self.means,
            "model": self.model.state_dict(),
            "optimizer": self.optimizer.state_dict(),
        }

    def _restore(self, latest: int) -> None:
        """Load the newest usable snapshot that lies ahead, and not beyond step `latest`."""
        for step, path in self._saved_states():
            if not self.step < step <= latest:
                continue
            state = self.snapshots.load(path)
            started = {key for key, steps in self.collected.items() if steps and steps[0] <= step}
            if state and started <= state["means"].keys():  # it must hold every mean begun by then
                self._load(state, started)
                return

    def _saved_states(self) -> list[tuple[int, Path]]:
        """This run's, and the plain run's up to the fork, newest first."""
        saved = self.snapshots.newest_first()
        if self.plain:
            for step, path in self.plain.snapshots.newest_first():
                if step <= self.fork_step:
                    saved.append((step, path))
        return sorted(saved, key=lambda entry: -entry[0])

    def _load(self, state: dict[str, Any], averager_keys: set[str]) -> None:
        self.step = state["step"]
        self.seconds = state["seconds"]
        self.curve = state["curve"]
        self.loss_sum = state["loss_sum"].to(self.task.device)
        means = {key: state["means"][key] for key in averager_keys}
        self.means = tree_map_only(Tensor, lambda tensor: tensor.to(self.task.device), means)
        self.model.load_state_dict(state["model"])
        if self.step > self.fork_step and not self.forked:
            self._fork()
        self.optimizer.load_state_dict(state["optimizer"])


class SpareModel:
    """Serves as a newly built model again and again, since drawing its weights is slow."""

    def __init__(self, task: Task, seed: int) -> None:
        self.task = task
        self.seed = seed
        self.model = initial_model(task, seed)
        self.random_state = torch.get_rng_state()
        self.buffers = [buffer.clone() for buffer in self.model.buffers()]

    def reset(self) -> nn.Module:
        """The model, with its buffers and torch's generators as building it left them."""
        seed_torch(self.seed, 0, self.task.device)
        torch.set_rng_state(self.random_state)
        for buffer, initial in zip(self.model.buffers(), self.buffers, strict=True):
            buffer.copy_(initial)
        return self.model.eval()


def starting_averagers(rule: Rule) -> dict[str, Averager]:
    """The averager that a fork starts from, if any, under a key that such forks have in common."""
    start = rule.starting_average()
    if start is None:
        return {}
    return {digest(type(start).__name__, asdict(start), version_of(type(start))): start}


def note_rate_ratios(optimizer: torch.optim.Optimizer, rate: float) -> None:
    """If the groups' rates differ, note each one's ratio to `rate`, for the schedule to keep."""
    groups = optimizer.param_groups
    if len({float(group["lr"]) for group in groups}) > 1:
        for group in groups:
            group.setdefault(RATE_RATIO, float(group["lr"]) / rate)


def initial_model(task: Task, seed: int) -> nn.Module:
    """The untrained model of that seed, on the task's device."""
    seed_torch(seed, 0, task.device)
    return task.build_model().to(task.device)


def seed_torch(seed: int, step: int, device: torch.device) -> None:
    """Seed torch's generators for one step of one run. Step 0 draws the initial weights."""
    value = (seed * 2_654_435_761 + step) % 2**32  # the CPU generator ignores higher bits
    torch.default_generator.manual_seed(value)
    if device.type == "cuda":
        torch.cuda.manual_seed(value)
