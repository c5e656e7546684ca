"""From a trained run to one method's weights, and from those to its numbers."""

import hashlib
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
from ...tasks.base import Evaluation, Task
from ...tasks.shards import WHOLE, Shard
from ...tasks.storage import digest
from ..records.record import LARGEST_RESULT
from ..spec.commit import commit
from ..spec.job import Item
from ..spec.settings import Protocol
from . import ranks
from .clock import seconds
from .landscape import Plane, sharpness
from .pools import planted
from .trainer import Trainer, initial_model

# Each use of randomness has a stream of its own, so that none shifts another's draws.
OBJECTIVE_STREAM = 2
METHOD_STREAM = 3
BATCHNORM_STREAM = 4
LANDSCAPE_STREAM = 5
PLANTING_STREAM = 6
SANITY_STREAM = 7
FORWARD_PASSES_A_STEP = 3  # a backward pass costs about two

Keep = Callable[[nn.Module], None]

_installed = cache(version)


def averager_key(item: Item) -> str:
    """The name under which a trainer and its snapshots hold this item's running mean."""
    return digest(item.method, item.settings, item.version)


def averagers_of(item: Item, method: Method) -> dict[str, Averager]:
    """What a trainer has to feed for this item: the method if it is an averager, by its key."""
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
        """The weights of the item's averager, or None if it has collected nothing yet."""
        key = averager_key(self.item)
        state = self.trainer.means.get(key)
        if state is None:
            return None
        averager = self.trainer.averagers[key]
        details = dict(averager.details(state))
        if details:
            self.cost["loss_evaluations"] = details.pop("loss_evaluations", 0)
            self.outcome["details"] = details
        return averager.mean_in(state)

    def selected_by(self, selector: Selector) -> Tensor | None:
        """The weights that a selector makes of the pool. Only the first rank gets them."""
        task = self.trainer.task
        seed = self.trainer.seed
        protocol = self.item.protocol
        step = self.item.step
        pool = self._pool_to_select_from()
        pool_steps = protocol.window(step)
        objective = build_objective(task, self.model, protocol, seed, step, selector.spreads)
        rng = np.random.default_rng([METHOD_STREAM, seed, step])

        started = seconds(task.device)
        parameters = pool.part(len(pool), objective.layout.size)
        selection = run_selector(selector, np.array(pool_steps, float), parameters, objective, rng)
        if not ranks.leading():
            return None
        weights = selected_weights(selection, pool)
        self.cost["select_seconds"] = seconds(task.device) - started
        self.cost["loss_evaluations"] = objective.evaluations
        self.cost["trials"] = objective.trials
        self.outcome["details"] = selection.details
        if len(selection.indices) < len(pool):
            self.outcome["selected"] = [pool_steps[index] for index in selection.indices]
        return weights

    def landscape_metrics(self, with_surface: bool) -> dict[str, float]:
        """The model's sharpness. It also notes the model's place on the pool's plane."""
        assert self.pool is not None
        task = self.trainer.task
        seed = self.trainer.seed
        protocol = self.item.protocol
        objective = build_objective(task, self.model, protocol, seed, self.item.step)
        batch = next(training_batches(task, protocol.validation_size, [LANDSCAPE_STREAM, seed]))
        weights = objective.layout.read()
        plane = Plane(self.pool.part(len(self.pool), len(weights)))
        metrics = sharpness(objective, weights, batch)
        surface = plane.surface(objective, batch) if with_surface else {}
        self.outcome["landscape"] = {"place": plane.place(weights), **surface}
        return metrics

    def _pool_to_select_from(self) -> Pool:
        assert self.pool is not None
        share = self.item.protocol.planted
        if not share:
            return self.pool
        untrained = Layout.of(initial_model(self.trainer.task, self.trainer.seed)).read()
        rng = np.random.default_rng([PLANTING_STREAM, self.trainer.seed])
        return planted(self.pool, share, untrained, rng)


def evaluate(
    item: Item, method: Method, trainer: Trainer, pool: Pool | None, keep: Keep | None = None
) -> dict[str, Any]:
    """The outcome of `item`, given a trainer at its step; empty on all ranks but the first.

    `keep` is handed the model that was measured.
    """
    if not (ranks.leading() or method.spreads):
        return {}
    task = trainer.task
    protocol = item.protocol
    model = trainer.model_to_evaluate()
    last_statistics = [(buffer, buffer.clone()) for buffer in running_statistics(model)]
    if pool:  # it was collected for the largest k at this stop
        pool = pool.part(min(protocol.k, len(pool)), pool.size)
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

    policy = method.batchnorm or protocol.batchnorm
    if policy == "last":
        for buffer, last in last_statistics:
            buffer.copy_(last)
    bn_batches = protocol.bn_batches if policy == "recompute" and last_statistics else 0
    name = digest(_weights_digest(model), trainer.step, bn_batches)
    if name not in trainer.evaluations or keep or protocol.landscape:  # those need the model too
        trainer.evaluations[name] = _measure(task, model, trainer.seed, bn_batches)
    evaluation, stop.cost["evaluate_seconds"] = trainer.evaluations[name]
    if task.largest_pass:
        stop.cost["largest_pass"] = task.largest_pass
    metrics = evaluation.metrics
    if keep:
        keep(model)
    if protocol.landscape:
        metrics = metrics | stop.landscape_metrics(with_surface=isinstance(method, SGD))

    return stop.outcome | {
        "metrics": {name: significant(value, 7) for name, value in metrics.items()},
        "episodes": [significant(value, 6) for value in evaluation.episodes],
        "cost": {name: round(value, 3) for name, value in stop.cost.items()},
        "versions": library_versions(task),
        "commit": commit(),
        "curve": [[step, significant(loss, 4)] for step, loss in trainer.curve],
    }


def _weights_digest(model: nn.Module) -> str:
    return hashlib.sha256(Layout.of(model).read().cpu().numpy().data).hexdigest()


def _measure(task: Task, model: nn.Module, seed: int, bn_batches: int) -> tuple[Evaluation, float]:
    """Recompute BatchNorm on that many batches, if any, and evaluate. Also gives the seconds."""
    started = seconds(task.device)
    if bn_batches:
        batches = training_batches(task, task.settings.batch_size, [BATCHNORM_STREAM, seed])
        recompute_batchnorm(model, itertools.islice(batches, bn_batches), task.loss)
    with torch.no_grad():
        evaluation = task.evaluate(model, seed)
    spent = seconds(task.device) - started
    require_sane(task, model, seed, evaluation.metrics)
    return evaluation, spent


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
    """Raise if the run blew up, even to finite numbers, which would swamp every mean."""
    if not all(abs(value) <= LARGEST_RESULT for value in metrics.values()):
        raise FloatingPointError(f"the result blew up, or is not finite: {metrics}")
    batch = next(training_batches(task, task.settings.batch_size, [SANITY_STREAM, seed]))
    loss = float(task.loss_in_passes(model, batch))
    if loss > task.blow_up:
        untrained = float(task.loss_in_passes(initial_model(task, seed).eval(), batch))
        if loss > task.blow_up * abs(untrained):
            raise FloatingPointError(
                f"the loss blew up to {loss:.3g}, from {untrained:.3g} untrained"
            )


def build_objective(
    task: Task, model: nn.Module, protocol: Protocol, seed: int, step: int, spread: bool = False
) -> Objective:
    """The objective that selectors get. All get the same batches, and none of the test data."""
    shard = ranks.shard() if spread else WHOLE
    batches = training_batches(task, protocol.select_batch, [OBJECTIVE_STREAM, seed, step], shard)
    validation = task.validation_batches(protocol.validation_size, protocol.select_batch)
    return Objective(
        model,
        task.loss_in_passes,
        batches,
        validation,
        trial=task.trial_scores,
        across_ranks=ranks.mean_array if spread else lambda array: array,
        direct_gradient=task.direct_gradient(model),
        stacks=task.largest_pass is None,
    )


def training_batches(
    task: Task, size: int, stream: list[int], shard: Shard = WHOLE
) -> Iterator[Any]:
    """Endless random training batches from the generator that `stream` seeds."""
    rng = np.random.default_rng(stream)
    while True:
        yield task.sample_shard(size, rng, shard)


def selected_weights(selection: Selection, pool: Pool) -> Tensor:
    """The whole model that a selection stands for, with its buffers, as one vector."""
    if selection.weights is None:
        return pool.exact_mix(selection.coefficients)
    # Free coefficients could make a variance negative, so the buffers take the plain mean.
    weights = pool.exact_mix(np.full(len(pool), 1 / len(pool)))
    weights[: len(selection.weights)] = selection.weights
    return weights


def running_statistics(model: nn.Module) -> list[Tensor]:
    """The buffers of all BatchNorm layers."""
    return [buffer for layer in batchnorm_layers(model) for buffer in layer.buffers()]


def significant(value: float, digits: int) -> float:
    """The value, rounded to that many significant digits."""
    return float(f"{value:.{digits}g}")


def library_versions(task: Task) -> dict[str, str]:
    """The versions and the device that a record names."""
    libraries = {name: _installed(name) for name in ("torch", "numpy", *task.libraries)}
    device = torch.cuda.get_device_name() if task.device.type == "cuda" else "cpu"
    return {"python": platform.python_version(), **libraries, "device": device}
