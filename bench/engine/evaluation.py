"""From a trained run to one method's weights, and from those to its numbers."""

import itertools
import math
import platform
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...methods.core.batchnorm import batchnorm_layers, recompute_batchnorm
from ...methods.core.kinds import Averager, Method, Selection, Selector, run_selector
from ...methods.core.layout import Layout
from ...methods.core.objective import Objective
from ...methods.core.pool import Pool
from ...methods.sgd import SGD
from ...tasks.base import Task
from ...tasks.shares import WHOLE, Share
from ...tasks.storage import digest
from ..records.record import LARGEST_RESULT
from ..spec.job import Item
from ..spec.settings import Protocol
from . import ranks
from .clock import seconds
from .landscape import Plane, sharpness
from .trainer import Trainer, initial_model
from .windows import planted

OBJECTIVE_STREAM, METHOD_STREAM, BATCHNORM_STREAM, LANDSCAPE_STREAM = 2, 3, 4, 5
PLANTING_STREAM, SANITY_STREAM = 6, 7
FORWARD_PASSES_A_STEP = 3  # a backward pass costs about two

Keep = Callable[[nn.Module], None]

_installed = cache(version)


def averager_key(item: Item) -> str:
    return digest(item.method, item.settings, item.version)


def averagers_of(item: Item, method: Method) -> dict[str, Averager]:
    return {averager_key(item): method} if isinstance(method, Averager) else {}


@dataclass
class Stop:
    """A run at a step that is reported, as a method sees it. It notes what the method did."""

    item: Item
    trainer: Trainer
    model: nn.Module
    pool: Pool | None
    outcome: dict[str, Any] = field(default_factory=dict)
    cost: dict[str, float] = field(default_factory=dict)

    def running_mean(self) -> Tensor | None:
        if (state := self.trainer.means.get(key := averager_key(self.item))) is None:
            return None
        averager = self.trainer.averagers[key]
        if details := dict(averager.details(state)):
            self.cost["loss_evaluations"] = details.pop("loss_evaluations", 0)
            self.outcome["details"] = details
        return averager.mean_in(state)

    def selected_by(self, selector: Selector) -> Tensor | None:
        task, seed, item, pool = self.trainer.task, self.trainer.seed, self.item, self.pool
        assert pool is not None
        if share := item.protocol.planted:
            untrained = Layout.of(initial_model(task, seed)).read()
            pool = planted(pool, share, untrained, np.random.default_rng([PLANTING_STREAM, seed]))
        spread = selector.spreads
        objective = build_objective(task, self.model, item.protocol, seed, item.step, spread)
        rng = np.random.default_rng([METHOD_STREAM, seed, item.step])
        started = seconds(task.device)
        steps = np.array(item.protocol.window(item.step), float)
        parameters = pool.part(len(pool), objective.layout.size)
        selection = run_selector(selector, steps, parameters, objective, rng)
        if not ranks.leading():
            return None
        weights = selected_weights(selection, pool)
        self.cost["select_seconds"] = seconds(task.device) - started
        self.cost |= {"loss_evaluations": objective.evaluations, "trials": objective.trials}
        self.outcome["details"] = selection.details
        if len(selection.indices) < len(pool):
            self.outcome["selected"] = [
                item.protocol.window(item.step)[i] for i in selection.indices
            ]
        return weights


def evaluate(
    item: Item, method: Method, trainer: Trainer, pool: Pool | None, keep: Keep | None = None
) -> dict[str, Any]:
    """The outcome of `item`, given a trainer at its step; empty on all ranks but the first.

    `keep` is handed the model that was measured.
    """
    if not (ranks.leading() or method.spreads):
        return {}
    task, seed, protocol = trainer.task, trainer.seed, item.protocol
    model = initial_model(task, seed).eval()
    with trainer.reported_weights():
        model.load_state_dict(trainer.model.state_dict())
    last_statistics = [(buffer, buffer.clone()) for buffer in running_statistics(model)]
    pool = pool and pool.part(min(protocol.k, len(pool)), pool.size)
    stop = Stop(item, trainer, model, pool, cost={"train_seconds": trainer.seconds})
    if trainer.step > item.step:
        stop.cost["extra_steps"] = trainer.step - item.step
    weights = None  # stands for those that training has reached
    if isinstance(method, Selector):
        weights = stop.selected_by(method)
    elif isinstance(method, Averager):
        weights = stop.running_mean()
    if not ranks.leading():
        return {}
    if weights is not None:
        Layout.of(model).write(weights)

    started = seconds(task.device)
    policy = method.batchnorm or protocol.batchnorm
    if policy == "recompute":
        batches = training_batches(task, task.settings.batch_size, [BATCHNORM_STREAM, seed])
        recompute_batchnorm(model, itertools.islice(batches, protocol.bn_batches), task.loss)
    elif policy == "last":
        for buffer, last in last_statistics:
            buffer.copy_(last)
    with torch.no_grad():
        evaluation = task.evaluate(model, seed)
    stop.cost["evaluate_seconds"] = seconds(task.device) - started
    metrics = evaluation.metrics
    require_sane(task, model, seed, metrics)
    if keep:
        keep(model)
    if protocol.landscape:
        assert pool is not None
        objective = build_objective(task, model, protocol, seed, item.step)
        batch = next(training_batches(task, protocol.validation_size, [LANDSCAPE_STREAM, seed]))
        weights = objective.layout.read()
        plane = Plane(pool.part(len(pool), len(weights)))
        metrics = metrics | sharpness(objective, weights, batch)
        surface = plane.surface(objective, batch) if isinstance(method, SGD) else {}
        stop.outcome["landscape"] = {"place": plane.place(weights), **surface}

    return stop.outcome | {
        "metrics": {name: significant(value, 7) for name, value in metrics.items()},
        "episodes": [significant(value, 6) for value in evaluation.episodes],
        "cost": {name: round(value, 3) for name, value in stop.cost.items()},
        "versions": library_versions(task),
        "curve": [[step, significant(loss, 4)] for step, loss in trainer.curve],
    }


def scoring_steps(task: Task, model: nn.Module, protocol: Protocol) -> int | None:
    """What measuring one model costs, in steps of training, if the task tells its size."""
    if task.scored_examples is None:
        return None
    batches = task.scored_examples / task.settings.batch_size
    if protocol.batchnorm == "recompute" and batchnorm_layers(model):
        batches += protocol.bn_batches
    return math.ceil(batches / FORWARD_PASSES_A_STEP)


@torch.no_grad()
def require_sane(task: Task, model: nn.Module, seed: int, metrics: dict[str, float]) -> None:
    """A run can blow up and stay finite. Its numbers would then swamp every mean."""
    if not all(abs(value) <= LARGEST_RESULT for value in metrics.values()):
        raise FloatingPointError(f"the result blew up, or is not finite: {metrics}")
    batch = next(training_batches(task, task.settings.batch_size, [SANITY_STREAM, seed]))
    loss = float(task.loss(model, batch))
    if loss > task.blow_up:
        untrained = float(task.loss(initial_model(task, seed).eval(), batch))
        if loss > task.blow_up * abs(untrained):
            raise FloatingPointError(
                f"the loss blew up to {loss:.3g}, from {untrained:.3g} untrained"
            )


def build_objective(
    task: Task, model: nn.Module, protocol: Protocol, seed: int, step: int, spread: bool = False
) -> Objective:
    """Every selector gets the same batches, and none from the test data."""
    share = ranks.own_share() if spread else WHOLE
    batches = training_batches(task, protocol.select_batch, [OBJECTIVE_STREAM, seed, step], share)
    validation = task.validation_batches(protocol.validation_size, protocol.select_batch)
    if not spread:
        return Objective(model, task.loss, batches, validation, task.trial_scores)
    return Objective(model, task.loss, batches, validation, task.trial_scores, ranks.mean_array)


def training_batches(
    task: Task, size: int, stream: list[int], share: Share = WHOLE
) -> Iterator[Any]:
    rng = np.random.default_rng(stream)
    while True:
        yield task.sample_share(size, rng, share)


def selected_weights(selection: Selection, pool: Pool) -> Tensor:
    if selection.weights is None:
        return pool.exact_mix(selection.coefficients)
    # Free coefficients could make a variance negative, so the buffers take the plain mean.
    weights = pool.exact_mix(np.full(len(pool), 1 / len(pool)))
    weights[: len(selection.weights)] = selection.weights
    return weights


def running_statistics(model: nn.Module) -> list[Tensor]:
    return [buffer for layer in batchnorm_layers(model) for buffer in layer.buffers()]


def significant(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")


def library_versions(task: Task) -> dict[str, str]:
    libraries = {name: _installed(name) for name in ("torch", "numpy", *task.libraries)}
    device = torch.cuda.get_device_name() if task.device.type == "cuda" else "cpu"
    return {"python": platform.python_version(), **libraries, "device": device}
