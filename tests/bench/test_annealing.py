"""Decays, Settle, schedule-free and SWAD in the engine, against loops written out by hand."""

from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
import schedulefree
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from sewa.bench import load_results
from sewa.bench.engine.conformance import Regression
from sewa.bench.engine.trainer import Trainer, initial_model
from sewa.bench.report.build import load_pages
from sewa.methods import Observation, Schedule, average, compare
from sewa.methods.decay import Cosine, Decay
from sewa.methods.power_ema import PowerEMA
from sewa.methods.schedule_free import ScheduleFree
from sewa.methods.settle import Settle, SettleSaved
from sewa.methods.swad import SWAD
from sewa.tasks.base import Settings

STEPS, RATE = 40, 0.05


class Line(Regression):
    def build_model(self):
        return torch.nn.Linear(4, 1)


def line(**settings):
    own = {"steps": STEPS, "batch_size": 4, "lr": RATE, "optimizer": "adamw", "weight_decay": 0.01}
    return Line(Settings(**own | settings))


def by_the_engine(task, rule):
    trainer = Trainer(task, 0, "run", {}, rule)
    trainer.seek(rule.last_step(STEPS))
    with trainer.reported_weights():
        return trainer.layout.read()


def by_hand(task, model, optimizer, rates, first=1):
    """The weights after each step."""
    for step, rate in enumerate(rates, first):
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        task.loss(model, task.training_batch(step, 0)).backward()
        optimizer.step()
        yield parameters_to_vector(model.parameters()).detach()


def start(task):
    model = initial_model(task, 0)
    return model, torch.optim.AdamW(model.parameters(), RATE, weight_decay=0.01)


@pytest.mark.parametrize(
    ("rule", "settings", "shares"),
    [
        (Decay(0.1), {}, [1] * 36 + [1, 0.75, 0.5, 0.25]),
        (Decay(0.1, "1-sqrt"), {}, [1] * 36 + [1, 0.5, 1 - 0.5**0.5, 1 - 0.75**0.5]),
        (Decay(0.05), {"drops": (0.5,), "drop_factor": 0.1}, [1] * 20 + [0.1] * 19 + [0.05]),
        (Cosine(), {}, np.cos(np.pi / 2 * np.arange(40) / 40) ** 2),
        (Decay(0.01), {"schedule": "linear"}, [*np.arange(40, 1, -1) / 40, 2 / 40]),
        (Decay(0.01), {"schedule": "wsd"}, [1] * 32 + [*np.arange(8, 1, -1) / 8, 2 / 8]),
    ],
)
def test_a_decay_falls_from_the_rate_that_the_run_has_reached(rule, settings, shares):
    task = line(**settings)
    *_, expected = by_hand(task, *start(task), RATE * np.array(shares))
    torch.testing.assert_close(by_the_engine(task, rule), expected)


def test_a_schedule_of_ones_own(sewa, inline, records, no_figures):
    Path("mine.py").write_text(
        "from sewa.tasks.schedules import Shape\n"
        "class Half(Shape):\n    def factor(self, progress): return 0.5\n"
    )
    run = "run gpt --scale smoke --seeds 1 --methods sgd"
    sewa(run, "--set schedule=mine.py:Half --set lr=0.02 --out half")
    sewa(run, "--set lr=0.01 --out plain")
    assert records("half")[0]["metrics"] == records("plain")[0]["metrics"]
    Path("mine.py").write_text(Path("mine.py").read_text().replace("0.5", "0.125"))
    sewa(run, "--set schedule=mine.py:Half --set lr=0.02 --out half")
    assert len(inline) == 3
    assert "linaer" in sewa(run, "--set schedule=linaer", fails=True).err


@pytest.mark.parametrize(("within", "width"), [(False, 0.1), (True, 0.1), (False, 0)])
def test_settle_trains_on_from_the_average_in_the_runs_optimizer(within, width):
    task, fork = line(), STEPS - 4 * within
    model, optimizer = start(task)
    path = torch.stack(list(by_hand(task, model, optimizer, [RATE] * fork)))
    if width:
        weights = np.diff((np.arange(fork + 1) / fork) ** (PowerEMA(width).gamma + 1))
        vector_to_parameters(torch.tensor(weights).float() @ path, model.parameters())
    rates = 0.5 * RATE * np.array([1, 0.75, 0.5, 0.25])
    *_, expected = by_hand(task, model, optimizer, rates, fork + 1)
    torch.testing.assert_close(by_the_engine(task, Settle(0.1, 0.5, width, within)), expected)


def test_settle_on_saved_checkpoints_leaves_their_span_for_the_minimum():
    states = [{"weight": torch.tensor([[x, 0.0]])} for x in (0.8, 1.2, 1.1)]
    objective = {
        "model": torch.nn.Linear(2, 1, bias=False),
        "batches": [torch.eye(2)],
        "loss": lambda model, batch: (model(batch) - 1).square().mean(),
    }
    result = average(states, "settle", lr=0.3, max_iteration=200, **objective)
    torch.testing.assert_close(result.state_dict["weight"], torch.ones(1, 2), atol=1e-2, rtol=0)
    objective["batches"] *= 4
    comparison = compare(states, ["latest", SettleSaved(lr=0.3)], budget=999, **objective)
    assert comparison.chosen.method == "settle"
    with pytest.raises(ValueError, match="settle needs lr"):
        average(states, "settle", **objective)


def test_schedule_free_is_its_library_at_the_averaged_point():
    task = line()
    model = initial_model(task, 0)
    optimizer = schedulefree.AdamWScheduleFree(model.parameters(), RATE, weight_decay=0.01)
    optimizer.train()
    *_, at_the_gradient = by_hand(task, model, optimizer, [RATE] * STEPS)
    optimizer.eval()
    found = by_the_engine(task, ScheduleFree())
    torch.testing.assert_close(found, parameters_to_vector(model.parameters()).detach())
    assert (found - at_the_gradient).abs().max() > 1e-4


def valley(losses, first_wait, last_wait, tolerance):
    """SWAD's checks, from the whole curve at once."""
    starts = [
        i
        for i in range(len(losses) - first_wait + 1)
        if losses[i] == min(losses[i : i + first_wait])
    ]
    if not starts:
        return range(len(losses) - 1, len(losses))
    first = starts[0]
    limit = tolerance * fmean(losses[first : first + first_wait])
    ends = (
        i
        for i in range(first + 1, len(losses) - last_wait + 1)
        if min(losses[i : i + last_wait]) > limit
    )
    return range(first, next(ends, len(losses)))


@given(st.lists(st.integers(1, 12), min_size=1, max_size=25), st.integers(1, 3), st.integers(3, 4))
def test_swad_is_the_mean_of_every_step_in_the_valley(losses, first_wait, last_wait):
    swad, state = SWAD(len(losses), 1, first_wait, last_wait), None
    schedule = Schedule(3 * len(losses), lambda step: 1, 1)
    for i, weights in enumerate(torch.eye(schedule.steps, dtype=torch.float64)):
        seen = Observation(weights, i + 1, i, schedule, lambda _, check=i // 3: losses[check])
        state = swad.updated(state, seen)
    checks = valley(losses, first_wait, last_wait, swad.tolerance)
    expected = np.isin(np.arange(schedule.steps) // 3, checks) / (3 * len(checks))
    np.testing.assert_allclose(swad.mean_in(state), expected)


def test_forks_repeat_none_of_the_plain_runs_steps(sewa, steps, no_figures):
    sewa("run gpt --scale smoke --seeds 1 --methods sgd,decay,settle,settle:within=true,swad")
    assert len(steps) == 60 + 12 + 3 + 3


def test_a_share_is_of_the_decays_gain():
    folder = Path(__file__).parents[2] / "results/anneal-methods"
    (page,), results = load_pages(folder), load_results(folder).query("not development")
    loss = results.pivot(index="seed", columns="method", values="loss")
    sheet = next(sheet for sheet in page.tables if sheet.name == "loss-recovered")
    (found,) = (row["gpt"] for row in sheet.numbers if row["method"] == "LAWA")
    gains = (loss.sgd.mean() - loss[method].mean() for method in ("lawa", "decay"))
    assert found == pytest.approx(100 * np.divide(*gains), abs=0.01)
    assert stats.ttest_rel(loss.sgd, loss.decay).pvalue < 0.05
