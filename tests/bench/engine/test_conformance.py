from dataclasses import dataclass

import numpy as np
import pytest

from sewa.bench.engine.conformance import Regression, check_method, check_task
from sewa.methods import Averager, Selection, Selector
from sewa.methods.core.registry import METHODS
from sewa.tasks.catalog import TASKS


@pytest.mark.parametrize("name", METHODS)
def test_every_method_conforms(name):
    check_method(name)


@pytest.mark.parametrize("name", TASKS)
def test_every_task_conforms(name):
    check_task(name)


@dataclass(frozen=True)
class Unseeded(Selector):
    def select(self, pool, objective, rng):
        return Selection(np.random.default_rng().dirichlet(np.ones(len(pool))))


class Vandal(Selector):
    def select(self, pool, objective, rng):
        pool.row(0).zero_()
        return Selection.mean_of([1], len(pool))


class Undecorated(Unseeded):
    size: int = 3


@pytest.mark.parametrize(
    ("method", "rule"), [(Unseeded, "generator"), (Vandal, "pool"), (Undecorated, "@dataclass")]
)
def test_faulty_methods_are_caught(method, rule):
    with pytest.raises(AssertionError, match=rule):
        check_method(method)


@dataclass(frozen=True)
class WithNumPysNumbers(Averager):
    def collected_steps(self, schedule):
        return range(1, schedule.steps + 1)

    def updated(self, state, seen):
        total, count = state or (0, np.float64(0))
        return [total + seen.weights, count + 1]

    def mean_in(self, state):
        return state[0] / state[1]


def test_an_averager_may_keep_numpys_numbers():
    check_method(WithNumPysNumbers)


def test_a_task_with_its_own_randomness_is_caught():
    class Careless(Regression):
        def sample(self, split, size, rng):
            return super().sample(split, size, np.random.default_rng())

    with pytest.raises(AssertionError, match="generator"):
        check_task(Careless)
