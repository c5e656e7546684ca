"""The training loop: its forks, its rates, and what must leave it alone."""

import pytest
import torch

from sewa.bench.engine.conformance import Regression
from sewa.bench.engine.trainer import Trainer
from sewa.methods import Rule
from sewa.methods.lookahead import LookaheadRule
from sewa.methods.optimizers import Adam
from sewa.methods.swa import SWA
from sewa.tasks.base import Settings

pytestmark = pytest.mark.usefixtures("no_figures")
CIFAR = (
    "run cifar10-vgg --scale smoke --seeds 1 --set dropout=0.3 --set steps=24 --set k=8 --set K=3"
)


def test_evaluating_does_not_change_training(sewa, inline, numbers, monkeypatch):
    sewa(CIFAR, "--methods sgd-own-bn,sewa,lookahead --set windows=3 --out often")
    monkeypatch.setenv("SEWA_CACHE", "other")
    sewa(CIFAR, "--methods sgd-own-bn,lookahead --out once")
    assert all(numbers("often")[key] == value for key, value in numbers("once").items())


def test_swa_forks_from_the_plain_run(sewa, steps):
    sewa("run hopper-medium --scale smoke --seeds 1")
    assert len(steps) == 120 + 30


class Grouped(Regression):
    def build_optimizer(self, parameters):
        first, *others = parameters
        groups = [{"params": [first], "lr": self.settings.lr / 10}, {"params": others}]
        return torch.optim.SGD(groups, self.settings.lr)


@pytest.mark.parametrize("rule", [None, SWA(start=0.25), LookaheadRule(), Adam(lr=0.002)])
def test_groups_keep_their_own_rates_along_the_schedule_and_over_a_resume(rule):
    task = Grouped(Settings(steps=8, lr=0.02, drops=(0.5,)))
    stopped, resumed = (Trainer(task, 0, "run", {}, rule) for _ in range(2))
    stopped.kept_steps = {5}
    stopped.seek(5)
    resumed.seek(8)
    rate = (rule or Rule()).learning_rate(8, resumed.schedule)
    assert [group["lr"] for group in resumed.optimizer.param_groups] == pytest.approx(
        [rate / 10, rate]
    )
