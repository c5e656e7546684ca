"""Checks that every method and every task has to pass, built in or not.

Each raises AssertionError with the rule that was broken. They take a class, or any name that the
command line takes.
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
from .trainer import Trainer, initial_model
from .windows import collect_pool

PROTOCOL = Protocol(k=24, select_batch=16, validation_size=16, bn_batches=2)
QUICK = {"K": 4, "max_iteration": 5, "budget": 12, "gradient_batches": 2}
STEPS, INTERRUPTED_AT = 40, (7, 30, 33)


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
    kind = find_method(method) if isinstance(method, str) else method
    fields = {field.name for field in dataclasses.fields(kind)}
    own = {name for name, hint in kind.__annotations__.items() if "ClassVar" not in str(hint)}
    _require(own <= fields, "a method with settings needs @dataclass(frozen=True)")
    chosen = kind(**{key: value for key, value in QUICK.items() if key in fields} | settings)
    settings = dataclasses.asdict(chosen)
    _require(_is_json(settings), "its settings must be JSON values")
    task = Regression(Settings(steps=STEPS, batch_size=16, lr=0.01))
    task.blow_up = np.inf  # a method's own rate needn't suit this task
    item = Item("", "", settings, "", PROTOCOL, STEPS, "")

    rule = chosen.training_rule()
    averager = chosen if isinstance(chosen, Averager) else None

    def trainer(run: str) -> Trainer:
        return Trainer(task, 0, run, averagers_of(item, chosen), rule)

    def result(run: str) -> dict[str, Any]:
        own = trainer(run)
        pool = collect_pool(own, PROTOCOL.window(STEPS), np.inf) if chosen.needs_pool else None
        own.seek(chosen.last_step(STEPS))
        before = own.layout.read()
        outcome = evaluate(item, chosen, own, pool)
        _require(torch.equal(before, own.layout.read()), "evaluating must leave training alone")
        _require(_is_json(outcome), "its details must be JSON values")
        return outcome["metrics"]

    with _scratch_cache():
        if isinstance(chosen, Selector):
            _check_selection(chosen, trainer("selection"))
        unbroken = result("unbroken")
        _require(unbroken == result("again"), "it must draw from the generator that it is given")
        for step in (*INTERRUPTED_AT, chosen.last_step(STEPS) - 1) if rule or averager else ():
            stopped = trainer(f"stopped{step}")
            stopped.kept_steps = {step}
            stopped.seek(step)
            _require(unbroken == result(f"stopped{step}"), f"it must resume exactly at step {step}")


def _check_selection(selector: Selector, trainer: Trainer) -> None:
    pool = collect_pool(trainer, PROTOCOL.window(STEPS), np.inf)
    objective = build_objective(trainer.task, trainer.model, PROTOCOL, 0, STEPS)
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
    """On the task's smoke preset, and without `data` on its smoke data."""
    kind = find_task(task) if isinstance(task, str) else task
    entry = TASKS.get(task) if isinstance(task, str) else None
    given = kind.presets.get("smoke", {}) | (entry.settings if entry else {})
    own = {key: value for key, value in given.items() if key in kind.settings_class.model_fields}
    built = kind(kind.settings_class(**own), data or kind.smoke_data)
    _require(built.describe_data() == built.describe_data(), "its data must have one description")
    for prepare in built.preparations().values():
        prepare()
    built.load()
    model = initial_model(built, 0).eval()

    def loss(batch: Any) -> float:
        with torch.no_grad():
            return float(built.loss(model, batch))

    splits: tuple[Split, ...] = ("train", "validation")
    for split in splits:
        first, second = (loss(built.sample(split, 8, np.random.default_rng(0))) for _ in range(2))
        _require(first == second, "`sample` must draw from the generator that it is given")
    same = loss(built.training_batch(2, 0)) == loss(built.training_batch(2, 0))
    _require(same, "a training batch must depend on the step and the seed alone")
    start = Layout.of(model).read()
    _require(
        torch.equal(start, Layout.of(initial_model(built, 0)).read()), "a seed fixes the model"
    )

    with _scratch_cache():
        trainer = Trainer(built, 0, "task", {})
        trainer.seek(min(built.settings.steps, 3))
    trained = trainer.layout.read()
    _require(bool(trained.isfinite().all()), "training must keep the weights finite")
    _require(not torch.equal(start, trained), "training must change the weights")
    with torch.no_grad():
        first, second = (built.evaluate(trainer.model.eval(), 0).metrics for _ in range(2))
    _require(bool(first) and np.isfinite(list(first.values())).all(), "metrics must be finite")
    _require(first == second, "`evaluate` must give the same numbers twice")
    _require(torch.equal(trained, trainer.layout.read()), "`evaluate` must leave the model alone")

    objective = build_objective(built, trainer.model, PROTOCOL, 0, 1)
    stack = objective.layout.read().repeat(2, 1)
    batch = objective.batch()
    together, alone = objective.gradient(stack, batch)[1], objective.gradient(stack[1], batch)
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
