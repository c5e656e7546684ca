"""Checks that every method and every task has to pass, built in or not.

Each raises AssertionError with the rule that was broken.
"""

import dataclasses
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn

from ...methods.core.kinds import Averager, Method, Selector, SubsetSelector
from ...methods.core.layout import Layout
from ...methods.core.registry import find_method
from ...tasks.base import DataInfo, Evaluation, Settings, Split, Task
from ...tasks.catalog import TASKS
from ..spec.job import Item
from ..spec.lookup import find_task
from ..spec.settings import Protocol
from .evaluation import averagers_of, build_objective, evaluate
from .pools import collect_pool
from .trainer import Trainer, initial_model

PROTOCOL = Protocol(k=24, select_batch=16, validation_size=16, bn_batches=2)
QUICK = {"K": 4, "max_iteration": 5, "budget": 12, "gradient_batches": 2}
STEPS = 40
INTERRUPTED_AT = (7, 30, 33)


class Regression(Task[Settings]):
    """A network with BatchNorm and dropout, the two things that methods get wrong."""

    uses_gpu: ClassVar[bool] = False

    def describe_data(self) -> DataInfo:
        return DataInfo("regression", "generated", "generated", "made-up examples")

    def load(self) -> None:
        """Examples are drawn as they are needed."""

    def build_model(self) -> nn.Module:
        hidden = nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(0.1)
        return nn.Sequential(*hidden, nn.Linear(8, 1))

    def sample(self, split: Split, size: int, rng: np.random.Generator) -> Tensor:
        return torch.from_numpy(rng.standard_normal((size, 4), dtype=np.float32))

    def loss(self, model: nn.Module, batch: Tensor) -> Tensor:
        return (model(batch)[:, 0] - batch.mean(dim=1)).square().mean()

    def evaluate(self, model: nn.Module, seed: int) -> Evaluation:
        batch = self.sample("validation", 64, np.random.default_rng(0))
        return Evaluation({"loss": float(self.loss(model, batch))})


def check_method(method: str | type[Method], **settings: Any) -> None:
    """Run a method on a tiny task, and check that it keeps the rules of the benchmark.

    It must be seeded, resume exactly, leave the pool and training alone, and give JSON values.

    Args:
        method: Its class, or a name that `--methods` takes.
        **settings: Values for its fields. Those that set its cost are small by default.

    Raises:
        AssertionError: With the rule that it broke.
    """
    method_class = find_method(method) if isinstance(method, str) else method
    fields = {field.name for field in dataclasses.fields(method_class)}
    annotations = method_class.__annotations__
    declared = {name for name, hint in annotations.items() if "ClassVar" not in str(hint)}
    _require(declared <= fields, "a method with settings needs @dataclass(frozen=True)")
    built = quick_method(method_class, **settings)
    _require(_is_json(dataclasses.asdict(built)), "its settings must be JSON values")

    with _scratch_cache():
        if isinstance(built, Selector):
            _check_selection(built, _trainer(built, "selection"))
        unbroken = _metrics(built, "unbroken")
        again = _metrics(built, "again")
        _require(unbroken == again, "it must draw from the generator that it is given")
        if built.training_rule() or isinstance(built, Averager):
            _check_resuming(built, unbroken)


def quick_method(method_class: type[Method], /, **settings: Any) -> Method:
    """Create a method with `settings`, and otherwise with values that make it cheap."""
    fields = {field.name for field in dataclasses.fields(method_class)}
    quick = {name: value for name, value in QUICK.items() if name in fields}
    return method_class(**(quick | settings))


def unplanned_item(protocol: Protocol, step: int) -> Item:
    """An evaluation outside any plan, which therefore has no keys."""
    return Item(key="", method="", settings={}, version="", protocol=protocol, step=step, run="")


def _trainer(method: Method, run: str) -> Trainer:
    task = Regression(Settings(steps=STEPS, batch_size=16, lr=0.01))
    task.blow_up = np.inf  # a method's own rate needn't suit this task
    averagers = averagers_of(unplanned_item(PROTOCOL, STEPS), method)
    return Trainer(task, seed=0, run=run, averagers=averagers, rule=method.training_rule())


def _metrics(method: Method, run: str) -> dict[str, float]:
    """Train the named run to its end, from any state that it has saved, and evaluate it."""
    trainer = _trainer(method, run)
    pool = collect_pool(trainer, PROTOCOL.window(STEPS), np.inf) if method.needs_pool else None
    trainer.seek(method.last_step(STEPS))
    before = trainer.layout.read()
    outcome = evaluate(unplanned_item(PROTOCOL, STEPS), method, trainer, pool)
    _require(torch.equal(before, trainer.layout.read()), "evaluating must leave training alone")
    _require(_is_json(outcome), "its details must be JSON values")
    return outcome["metrics"]


def _check_resuming(method: Method, unbroken: dict[str, float]) -> None:
    for step in (*INTERRUPTED_AT, method.last_step(STEPS) - 1):
        run = f"stopped{step}"
        stopped = _trainer(method, run)
        stopped.kept_steps = {step}
        stopped.seek(step)
        _require(unbroken == _metrics(method, run), f"it must resume exactly at step {step}")


def _check_selection(selector: Selector, trainer: Trainer) -> None:
    pool = collect_pool(trainer, PROTOCOL.window(STEPS), np.inf)
    objective = build_objective(trainer.task, trainer.model, PROTOCOL, seed=0, step=STEPS)
    pool = pool.part(len(pool), objective.layout.size)
    whole = slice(0, len(pool)), slice(0, pool.size)
    before = pool.read(*whole).clone()
    selection = selector.select(pool, objective, np.random.default_rng(0))
    coefficients = selection.coefficients
    _require(torch.equal(before, pool.read(*whole)), "it must leave the pool as it is")
    _require(np.shape(coefficients) == (len(pool),), "it must give a coefficient per checkpoint")
    if selection.weights is None:
        _require(np.isclose(np.sum(coefficients), 1), "its coefficients must sum to 1")
    if isinstance(selector, SubsetSelector):
        _require(len(selection.indices) <= selector.K, "it must choose at most K checkpoints")
    if not selector.needs_objective:
        _require(not objective.evaluations, "it uses the objective, so needs_objective is True")


def check_task(task: str | type[Task], data: str | None = None) -> None:
    """Train a task's smoke preset for a few steps, and check that it keeps the benchmark's rules.

    Its batches, model and metrics must be seeded and finite, and selectors must be able to use it.

    Args:
        task: Its class, or a name that `sewa run` takes.
        data: What `--data` would give. None is the task's `smoke_data`.

    Raises:
        AssertionError: With the rule that it broke.
    """
    built = _smoke_task(task, data)
    _require(built.describe_data() == built.describe_data(), "its data must have one description")
    for prepare in built.preparations().values():
        prepare()
    built.load()
    model = initial_model(built, 0).eval()
    _check_batches(built, model)
    start = Layout.of(model).read()
    start_again = Layout.of(initial_model(built, 0)).read()
    _require(torch.equal(start, start_again), "a seed fixes the model")

    trainer = _check_training(built, start)
    _check_evaluation(trainer)
    _check_objective(built, trainer.model)


def _smoke_task(task: str | type[Task], data: str | None) -> Task:
    task_class = find_task(task) if isinstance(task, str) else task
    given = task_class.presets.get("smoke", {})
    if isinstance(task, str) and task in TASKS:
        given = given | TASKS[task].settings
    fields = task_class.settings_class.model_fields
    settings = {name: value for name, value in given.items() if name in fields}
    return task_class(task_class.settings_class(**settings), data or task_class.smoke_data)


def _check_batches(task: Task, model: nn.Module) -> None:
    """A batch may have any form, so batches are compared by their losses."""

    @torch.no_grad()
    def loss(batch: Any) -> float:
        return float(task.loss(model, batch))

    splits: tuple[Split, ...] = ("train", "validation")
    for split in splits:
        first = loss(task.sample(split, 8, np.random.default_rng(0)))
        second = loss(task.sample(split, 8, np.random.default_rng(0)))
        _require(first == second, "`sample` must draw from the generator that it is given")
    same = loss(task.training_batch(2, 0)) == loss(task.training_batch(2, 0))
    _require(same, "a training batch must depend on the step and the seed alone")


def _check_training(task: Task, start: Tensor) -> Trainer:
    with _scratch_cache():
        trainer = Trainer(task, seed=0, run="task", averagers={})
        trainer.seek(min(task.settings.steps, 3))
    trained = trainer.layout.read()
    _require(bool(trained.isfinite().all()), "training must keep the weights finite")
    _require(not torch.equal(start, trained), "training must change the weights")
    return trainer


def _check_evaluation(trainer: Trainer) -> None:
    before = trainer.layout.read()
    with torch.no_grad():
        first = trainer.task.evaluate(trainer.model.eval(), 0).metrics
        second = trainer.task.evaluate(trainer.model.eval(), 0).metrics
    _require(bool(first) and np.isfinite(list(first.values())).all(), "metrics must be finite")
    _require(first == second, "`evaluate` must give the same numbers twice")
    _require(torch.equal(before, trainer.layout.read()), "`evaluate` must leave the model alone")


def _check_objective(task: Task, model: nn.Module) -> None:
    objective = build_objective(task, model, PROTOCOL, seed=0, step=1)
    stack = objective.layout.read().repeat(2, 1)
    batch = objective.batch()
    together = objective.gradient(stack, batch)[1]
    alone = objective.gradient(stack[1], batch)
    close = (together - alone).norm() <= 1e-2 * alone.norm()
    _require(bool(close), "the loss must give the same gradient under torch.func.vmap")
    _require(np.isfinite(objective.scores(stack, [0, 1])).all(), "trials must give finite scores")


@contextmanager
def _scratch_cache() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, SEWA_CACHE=folder):
        yield


def _is_json(value: Any) -> bool:
    try:
        json.dumps(value)
    except (TypeError, ValueError):
        return False
    return True


def _require(condition: Any, rule: str) -> None:
    if not condition:
        raise AssertionError(rule)
