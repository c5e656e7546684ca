"""A selector that weighs checkpoints by their steps gets the real ones."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest
import torch

from sewa.bench.engine.code_versions import version_of
from sewa.bench.engine.conformance import QUICK, Regression, unplanned_item
from sewa.bench.engine.evaluation import evaluate
from sewa.bench.engine.pools import collect_pool
from sewa.bench.engine.trainer import Trainer
from sewa.bench.spec.settings import Protocol
from sewa.methods import Selector, average
from sewa.methods.core.registry import METHODS, find_method
from sewa.tasks.base import Settings

PLUGIN = """
from sewa.methods import Selection, Selector, StepSelector

class Steps(StepSelector):
    def select_at(self, steps, pool, objective, rng):
        return Selection.mean_of([-1], len(pool), steps=steps.tolist())

class Plain(Selector):
    def select(self, pool, objective, rng):
        return Selection.mean_of([-1], len(pool))
"""
WITHOUT_DATA = [
    name
    for name, kind in zip(METHODS, map(find_method, METHODS), strict=True)
    if issubclass(kind, Selector) and not kind.needs_objective and name != "random"
]


def test_it_is_told_the_steps_of_its_pool(sewa, inline, records, no_figures):
    Path("mine.py").write_text(PLUGIN)
    settings = "--set steps=40 --set k=5 --set stride=4"
    sewa("run twins-convex --scale smoke --seeds 1 --methods mine.py:Steps", settings)
    assert records()[0]["details"]["steps"] == [24, 28, 32, 36, 40]


def test_only_such_plugins_lose_the_keys_that_they_had():
    Path("mine.py").write_text(PLUGIN)
    plain, steps = (version_of(find_method(f"mine.py:{name}")) for name in ("Plain", "Steps"))
    assert steps == f"{plain}+real-steps"


@pytest.mark.parametrize("name", WITHOUT_DATA)
def test_the_engine_and_average_give_the_same_weights(name):
    fields = {field.name for field in dataclasses.fields(find_method(name))}
    offered = QUICK | {"K": 2, "window": 0.25}
    settings = {key: value for key, value in offered.items() if key in fields}
    protocol = Protocol(k=5, stride=4, batchnorm="average")
    models = []
    trainer = Trainer(Regression(Settings(steps=40, lr=0.05)), 0, "run", {})
    for step in protocol.window(40):
        trainer.seek(step)
        torch.save(trainer.model.state_dict(), f"step-{step}.pt")
    pool = collect_pool(trainer, protocol.window(40), np.inf)
    item = unplanned_item(protocol, 40)
    evaluate(item, find_method(name)(**settings), trainer, pool, keep=models.append)

    saved = average(sorted(Path().glob("step-*.pt")), name, **settings).state_dict
    for key, parameter in models[0].named_parameters():
        torch.testing.assert_close(saved[key], parameter.detach())
