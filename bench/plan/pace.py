"""How long a plan will take on this machine, from a few timed steps on made-up data."""

import copy
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from ...methods.core.batchnorm import batchnorm_layers
from ...methods.core.kinds import Averager, Selector
from ...methods.core.libraries import torch_threads
from ...tasks.base import Task
from ..engine.evaluation import build_objective
from ..engine.memory import fit_to_machine
from ..engine.trainer import initial_model
from ..spec.job import schedule_of
from ..spec.settings import Protocol
from .cells import Cell
from .demands import Demand, demand_of
from .footprint import fork_step, parameter_count, training_steps

LONG_ENOUGH = 0.1  # seconds. A smaller batch that takes this long stands for the whole one
MOST_REPEATS = 20
SCORED_AT_ONCE = 250  # examples, as tasks evaluate them
TIMED_POOL = (16, 2**20)  # larger than a CPU's cache


@dataclass
class Seconds:
    """The time of one job, by what it goes into."""

    training: float = 0
    selection: float = 0
    evaluation: float = 0

    @property
    def total(self) -> float:
        """All three together."""
        return self.training + self.selection + self.evaluation


class Pace:
    """The seconds of each kind of work on one task. Each is timed when it is first needed."""

    def __init__(self, stand_in: Task, protocol: Protocol) -> None:
        self.task = stand_in
        self.protocol = protocol
        self.model = initial_model(stand_in, 0)
        self.has_batchnorm = bool(batchnorm_layers(self.model))
        examples = max(stand_in.settings.batch_size, protocol.select_batch)
        fit_to_machine(stand_in, self.model, examples, jobs=1, on_gpu=1)
        self.objective = build_objective(stand_in, self.model, protocol, seed=0, step=0)

    @cached_property
    def step(self) -> float:
        """A step of training."""
        optimizer = self.task.build_optimizer(self.model.parameters())
        for group in optimizer.param_groups:
            group["lr"] = 0.0  # so that made-up data can't make it diverge
        self.model.train()
        size = self.task.settings.batch_size
        passes = self._on_a_batch(lambda batch: self.task.backpropagate(self.model, batch), size)
        return passes + self._timed(optimizer.step)

    @cached_property
    def gradient(self) -> float:
        """A selector's gradient on one batch."""
        weights = self.objective.layout.read()
        size = self.protocol.select_batch
        return self._on_a_batch(lambda batch: self.objective.gradient(weights, batch), size)

    @cached_property
    def example(self) -> float:
        """A forward pass of one example, in a large batch."""
        self.model.eval()
        size = min(SCORED_AT_ONCE, 4 * self.task.settings.batch_size)
        forward = torch.no_grad(lambda batch: self.task.loss_in_passes(self.model, batch))
        return self._on_a_batch(forward, size) / size

    @cached_property
    def simulation(self) -> float:
        """An evaluation's episodes."""
        return self.task.simulation_seconds(self.model.eval())

    @cached_property
    def row(self) -> float:
        """Reading one checkpoint of a pool, in a product with it."""
        layout = self.objective.layout
        pool = torch.ones(TIMED_POOL, dtype=layout.dtype, device=self.task.device)
        return self._timed(lambda: pool @ pool[0]) * layout.size / pool.numel()

    def selection(self, demand: Demand, select_batch: int) -> float:
        """A selection that does this work, on batches of that size."""
        seconds = demand.rows * self.row
        if demand.gradients:
            seconds += demand.gradients * self.gradient * select_batch / self.protocol.select_batch
        if demand.losses or demand.trials:
            episodes = getattr(self.task.settings, "episodes", 1)
            trial = self.simulation / episodes + self.task.settings.batch_size * self.example
            seconds += demand.losses * select_batch * self.example
            seconds += demand.trials * trial
        return seconds

    def evaluation(self, bn_batches: int) -> float:
        """Measuring one model, after recomputing any BatchNorm on that many batches."""
        examples = self.task.scored_examples or 0
        batches = 1 + (bn_batches if self.has_batchnorm else 0)  # one shows whether it blew up
        examples += batches * self.task.settings.batch_size
        return examples * self.example + self.simulation

    def _on_a_batch(self, work: Callable[[Any], Any], size: int) -> float:
        """A large batch of a large network could take minutes, or more memory than there is."""
        rng = np.random.default_rng(0)
        part = min(size, 2) if self.task.spreads else size
        earlier = 0, 0.0
        while True:
            seconds = self._timed(lambda n=part: work(self.task.sample("train", n, rng)))
            if part == size:
                return seconds
            if seconds > LONG_ENOUGH and earlier[0] and seconds > 2 * earlier[1]:
                per_example = (seconds - earlier[1]) / (part - earlier[0])
                return seconds + (size - part) * per_example
            earlier = part, seconds
            part = min(size, 4 * part)

    def _timed(self, work: Callable[[], Any]) -> float:
        """The least of a few tries. The first sets up kernels and states."""
        times = []
        while len(times) < 2 or (sum(times[1:]) < LONG_ENOUGH and len(times) < MOST_REPEATS):
            started = time.perf_counter()
            work()
            if self.task.device.type == "cuda":
                torch.cuda.synchronize()
            times.append(time.perf_counter() - started)
        return min(times)


class Timer:
    """Estimates jobs, and times each kind of network once."""

    def __init__(self) -> None:
        self.paces: dict[tuple[Any, ...], Pace | None] = {}

    def seconds(self, cells: list[Cell]) -> Seconds | None:
        """The time of the job with these cells, or None if its task has no stand-in."""
        with torch_threads(cells[0].item.protocol.threads):
            pace = self._pace(cells[0])
            if pace is None:
                return None
            seconds = Seconds(training=training_steps(cells) * pace.step)
            measured = set()
            for cell in cells:
                protocol = cell.item.protocol
                if isinstance(cell.method, Selector):
                    validation = max(1, protocol.validation_size // protocol.select_batch)
                    demand = demand_of(cell.method, protocol.k, validation)
                    seconds.selection += pace.selection(demand, protocol.select_batch)
                recomputes = (cell.method.batchnorm or protocol.batchnorm) == "recompute"
                bn_batches = protocol.bn_batches if recomputes else 0
                if (model := (_model_of(cell), bn_batches)) not in measured:
                    measured.add(model)
                    seconds.evaluation += pace.evaluation(bn_batches)
            return seconds

    def _pace(self, cell: Cell) -> Pace | None:
        task = cell.task
        header = cell.header
        evaluated = [getattr(task.settings, name) for name in sorted(task.evaluation_settings)]
        sizes = parameter_count(task), task.settings.batch_size
        kind = header["task"], header["device"], header["precision"], *sizes, *evaluated
        if kind not in self.paces:
            placed = copy.copy(task)
            placed.device = torch.device(header["device"])
            placed.precision = header["precision"]
            stand_in = placed.stand_in()
            self.paces[kind] = stand_in and Pace(stand_in, cell.item.protocol)
        return self.paces[kind]


def _model_of(cell: Cell) -> tuple[str, int] | str:
    """The same for cells whose models are known to be equal, which are evaluated once."""
    method = cell.method
    step = method.last_step(cell.item.step)
    averages = isinstance(method, Selector)
    if isinstance(method, Averager):
        averages = method.checkpoints_seen(schedule_of(cell.task), step, k=0) > 0
    if averages:
        return cell.item.key
    return (cell.item.run if step > fork_step(cell) else cell.plain_run), step
