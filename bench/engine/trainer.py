"""The one training loop."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from statistics import fmean
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from ...methods.core.kinds import Averager, Observation, Rule
from ...methods.core.layout import Layout
from ...tasks.base import Task
from ...tasks.storage import digest
from ..spec.job import schedule_of
from . import ranks
from .batches import Batches
from .clock import seconds
from .code_versions import version_of
from .heartbeat import HEARTBEAT, STEP
from .snapshots import Snapshots

CURVE_POINTS = 40
RATE_SHARE = "rate_share"  # in a parameter group: its rate over the schedule's


class Trainer:
    """One trajectory, which can be brought to any step.

    Batches and dropout are functions of the seed and the step. So a run that resumes, forks or
    replays is the same run bit for bit, whatever was evaluated in between.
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
        self.task, self.seed, self.rule, self.plain = task, seed, rule or Rule(), plain
        self.averagers = averagers = averagers | starting_averagers(self.rule)
        self.schedule = schedule_of(task)
        self.fork_step = self.rule.fork_step(self.schedule)
        self.collected = {key: one.collected_steps(self.schedule) for key, one in averagers.items()}
        self.snapshots = Snapshots(run, task.device)
        self.kept_steps: set[int] = set()
        self.furthest = self.fork_step if plain else 0  # a fork's earlier steps are the plain run's
        self.snapshot_interval = float(os.environ.get("SEWA_SNAPSHOT_SECONDS", 120))
        self._restart()

    def _restart(self) -> None:
        self.model = initial_model(self.task, self.seed)
        self.shared_model = ranks.synchronised(self.model)
        if self.compiled:
            self.shared_model = cast(nn.Module, torch.compile(self.shared_model))
        self.layout = Layout.of(self.model)
        self.optimizer = self.task.build_optimizer(self.model.parameters())
        note_rate_shares(self.optimizer, self.schedule.peak_learning_rate)
        self.step, self.seconds = 0, 0.0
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
            due = keep or time.monotonic() - self.saved_at > self.snapshot_interval
            if due and ranks.leading():
                self.seconds += seconds(self.task.device) - started
                self.snapshots.save(self._state(), keep)
                started, self.saved_at = seconds(self.task.device), time.monotonic()
        self.seconds += seconds(self.task.device) - started

    def _train_step(self) -> None:
        if self.step >= self.fork_step and not self.forked:
            for key in starting_averagers(self.rule).keys() & self.means.keys():
                self.layout.write(self.averagers[key].mean_in(self.means[key]))
            self._fork()
        self.step += 1
        task, device = self.task, self.task.device
        rate = self.schedule.learning_rate(self.step)
        if self.forked:
            rate = self.rule.learning_rate(self.step, self.schedule)
        for group in self.optimizer.param_groups:
            group["lr"] = rate * group.get(RATE_SHARE, 1.0)

        seed_torch(self.seed, self.step * ranks.count() + ranks.own(), device)
        batch = self.batches.at(self.step)
        loss = task.backpropagate(self.shared_model, batch)
        self.optimizer.step()
        self._log(ranks.mean(loss))
        self._collect()

    def _fork(self) -> None:
        rate = self.schedule.peak_learning_rate
        for group in self.optimizer.param_groups:  # the same, whether or not the run resumed
            group["lr"] = rate * group.get(RATE_SHARE, 1.0)
        self.optimizer, self.forked = self.rule.optimizer(self.optimizer, self.schedule), True
        note_rate_shares(self.optimizer, rate)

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
        due = [key for key, steps in self.collected.items() if self.step in steps]
        if not due:
            return
        weights = self.layout.read().double()
        for key in due:
            count = self.collected[key].index(self.step)
            seen = Observation(weights, self.step, count, self.schedule, self._validation_loss)
            self.means[key] = self.averagers[key].updated(self.means.get(key), seen)

    @torch.no_grad()
    def _validation_loss(self, batches: int) -> float:
        size = self.task.settings.batch_size
        self.model.eval()
        some = self.task.validation_batches(batches * size, size)
        loss = fmean(float(self.task.loss(self.model, batch)) for batch in some)
        self.model.train()
        return loss

    @contextmanager
    def reported_weights(self) -> Iterator[None]:
        with self.rule.reported_weights(self.optimizer) if self.forked else nullcontext():
            yield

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
        candidates = [(step, path, self.snapshots) for step, path in self.snapshots.newest_first()]
        if self.plain:
            shared = self.plain.snapshots
            candidates += [
                (*one, shared) for one in shared.newest_first() if one[0] <= self.fork_step
            ]
        for step, path, snapshots in sorted(candidates, key=lambda one: -one[0]):
            if not self.step < step <= latest or not (state := snapshots.load(path)):
                continue
            started = {key for key, steps in self.collected.items() if steps and steps[0] <= step}
            if started <= state["means"].keys():
                self._load(state, started)
                return

    def _load(self, state: dict[str, Any], means: set[str]) -> None:
        self.step, self.seconds, self.curve = state["step"], state["seconds"], state["curve"]
        self.loss_sum = state["loss_sum"].to(self.task.device)
        own = {key: state["means"][key] for key in means}
        self.means = tree_map_only(Tensor, lambda tensor: tensor.to(self.task.device), own)
        self.model.load_state_dict(state["model"])
        if self.step > self.fork_step and not self.forked:
            self._fork()
        self.optimizer.load_state_dict(state["optimizer"])


def starting_averagers(rule: Rule) -> dict[str, Averager]:
    """The one that a fork starts from, if any. Forks that start alike share its key."""
    if (start := rule.starting_average()) is None:
        return {}
    return {digest(type(start).__name__, asdict(start), version_of(type(start))): start}


def note_rate_shares(optimizer: torch.optim.Optimizer, rate: float) -> None:
    """Groups that differ in their rates keep their ratios to `rate`, all along the schedule."""
    groups = optimizer.param_groups
    if len({float(group["lr"]) for group in groups}) > 1:
        for group in groups:
            group.setdefault(RATE_SHARE, float(group["lr"]) / rate)


def initial_model(task: Task, seed: int) -> nn.Module:
    seed_torch(seed, 0, task.device)
    return task.build_model().to(task.device)


def seed_torch(seed: int, step: int, device: torch.device) -> None:
    value = (seed * 2_654_435_761 + step) % 2**32  # the CPU generator ignores higher bits
    torch.default_generator.manual_seed(value)
    if device.type == "cuda":
        torch.cuda.manual_seed(value)
