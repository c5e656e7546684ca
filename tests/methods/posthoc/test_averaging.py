import copy
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from saved import problem, save, state, walk
from torch import nn
from torch.optim import swa_utils

from sewa.methods import Averager, Selection, Selector, average, compare
from sewa.methods.core.batchnorm import recompute_batchnorm
from sewa.methods.core.registry import METHODS, find_method

pytestmark = pytest.mark.filterwarnings("ignore:.*first half of the run")

SELECTORS = [
    name
    for name in METHODS
    if issubclass(kind := find_method(name), Selector | Averager) and kind().works_on_saved()
]


@pytest.mark.parametrize("method", ["swa", "ema"])
def test_averagers_agree_with_torch(trained, method):
    run = trained(30)
    rule = swa_utils.get_ema_multi_avg_fn(0.9) if method == "ema" else None
    theirs = swa_utils.AveragedModel(run.model, multi_avg_fn=rule)
    for saved in run.states:
        run.model.load_state_dict(saved)
        theirs.update_parameters(run.model)
    torch.testing.assert_close(average(run.states, method).state_dict, theirs.module.state_dict())


@pytest.mark.filterwarnings("ignore:the average has a higher loss")
@pytest.mark.parametrize("method", SELECTORS)
def test_every_selector_reports_the_loss_of_what_it_returns(trained, method):
    run = trained(12)
    before = copy.deepcopy((run.states, run.model.state_dict()))
    quick = {"max_iteration": 5, "budget": 12, "gradient_batches": 1, "lr": 0.01}
    settings = {key: value for key, value in quick.items() if hasattr(find_method(method), key)}
    result = average(run.states, method, **run.arguments, **settings)
    torch.testing.assert_close((run.states, run.model.state_dict()), before, rtol=0, atol=0)
    run.model.load_state_dict(result.state_dict)
    assert run.loss(run.model, run.data).item() == result.losses["result"]


def test_indices_count_from_the_first_checkpoint_given(trained):
    result = average(trained(10).states, "lawa", K=2, k=4)
    assert result.indices == [7, 9]
    assert result.coefficients.tolist() == [0] * 7 + [0.5, 0, 0.5]


def test_integers_and_booleans_keep_their_bits():
    states = [
        {
            "w": torch.randn(2),
            "ids": torch.arange(512),
            "big": torch.tensor(2**60 + i),
            "on": torch.tensor(i > 3),
        }
        for i in range(5)
    ]
    result = average(states, "ema").state_dict
    for key in ("ids", "big", "on"):
        torch.testing.assert_close(result[key], states[-1][key], rtol=0, atol=0)


def test_bfloat16_loses_no_updates_and_float16_no_range():
    def states(values, dtype):
        return [{"w": torch.tensor([value], dtype=dtype)} for value in values]

    result = average(states([1] + [2] * 1000, torch.bfloat16), "ema", decay=0.999).state_dict["w"]
    assert result.dtype == torch.bfloat16
    assert result.item() == pytest.approx(2 - 0.999**1000, abs=2**-8)
    assert average(states([60_000] * 3, torch.float16), "all").state_dict["w"].item() == 60_000


def test_tied_weights_count_once_and_stay_tied():
    states = [dict.fromkeys(("embedding", "head"), torch.full((2,), value)) for value in (1.0, 3.0)]
    result = average(states, "all").state_dict
    assert result["embedding"].tolist() == [2, 2]
    assert result["embedding"].data_ptr() == result["head"].data_ptr()


def test_a_constant_mask_of_infinities_survives():
    states = [{"mask": torch.tensor([0, -torch.inf]), "w": torch.randn(1)} for _ in range(3)]
    assert average(states, "all").state_dict["mask"].tolist() == [0, -torch.inf]


@pytest.mark.parametrize("method", ["all", "sewa"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda state: state["0.bias"].fill_(torch.nan),
        lambda state: state["0.bias"].fill_(torch.inf),
        lambda state: state.pop("0.bias"),
        lambda state: state.update({"0.bias": torch.zeros(1)}),
    ],
)
def test_a_bad_checkpoint_is_refused_by_name(trained, damage, method):
    run = trained(4)
    damage(run.states[1])
    with pytest.raises(ValueError, match=r"checkpoint 1.*0\.bias"):
        average(run.states, method, **run.arguments)


@pytest.mark.filterwarnings("ignore:.*like one run")
def test_a_named_method_that_is_worse_says_so(trained):
    run = trained(1)
    with pytest.warns(UserWarning, match="higher loss than the last checkpoint"):
        average([*trained(1, seed=1).states, *run.states], "all", **run.arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "sewa"}, "needs an objective"),
        ({"method": "lawa", "K": 9}, "K = 9 is more than the k = 3"),
        ({"method": "lookahead"}, "acts during training"),
        ({"method": "lawa", "t": 1}, "no setting 't'"),
        ({"method": "nope"}, "unknown method"),
        ({"method": "swa", "start": 2}, "start"),
        ({"K": 2}, "'K'; it belongs to a method"),
        ({"bacthes": []}, "did you mean batches"),
    ],
)
def test_mistakes_are_named(trained, arguments, message):
    with pytest.raises(ValueError, match=message):
        average(trained(3).states, **arguments)


def forward(model, batch):
    return model(batch["x"]).square().mean()


@pytest.mark.filterwarnings("ignore:the average has a higher loss")
def test_batchnorm_is_recomputed_as_torch_does_through_the_users_own_forward():
    models = [nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4)) for _ in range(2)]
    batches = [{"x": 2 + torch.randn(16, 3)} for _ in range(3)]
    models[1](torch.randn(4, 3))  # so that the statistics aren't frozen
    states = [model.state_dict() for model in models]
    result = average(states, "all", model=models[0], batches=batches, loss=forward).state_dict
    models[0].load_state_dict(result)
    swa_utils.update_bn([batch["x"] for batch in batches], models[0])
    theirs = models[0].state_dict()
    torch.testing.assert_close(result["1.running_mean"], theirs["1.running_mean"])
    # Ours deals the examples out afresh, which moves the variance a little.
    torch.testing.assert_close(result["1.running_var"], theirs["1.running_var"], rtol=0.03, atol=0)


def test_recomputing_on_nothing_leaves_the_model_as_it_was():
    model = nn.BatchNorm1d(2)
    model.running_mean += 1
    with pytest.raises(ValueError, match="empty"):
        recompute_batchnorm(model, [], forward)
    assert model.running_mean.tolist() == [1, 1]
    assert model.training


def test_with_data_and_no_method_it_is_what_compare_recommends():
    states, objective = problem(torch.linspace(9, 0.3, 10)[:, None] + 0.3 * torch.randn(10, 30))
    result, comparison = average(states, **objective), compare(states, **objective)
    assert result.coefficients.tolist() == comparison.recommended.coefficients
    assert result.losses["result"] <= result.losses["last"] < result.losses["uniform"]


def test_a_result_that_is_all_but_a_copy_says_so_and_what_would_help():
    (note,) = average(walk(3)).notes
    assert "Next to nothing was averaged" in note and "--text" in note


def test_the_default_rule_gives_no_weight_to_steps_that_are_no_longer_there():
    result = average(walk(50), at_steps=range(9951, 10001))
    assert np.diff(result.coefficients).min() > 0
    assert result.coefficients == pytest.approx(1 / 50, rel=0.05)


def test_weight_far_back_is_judged_by_step(recwarn):
    with pytest.warns(UserWarning, match="40% of the weight falls on the first half"):
        average(walk(10), "lawa", 5)
    average(walk(10), "lawa", 5, at_steps=range(991, 1001))
    assert not recwarn


def test_an_averager_starts_at_its_first_checkpoint_whatever_its_share():
    @dataclass(frozen=True)
    class Tenth(Averager):
        def collected_steps(self, schedule):
            return range(1, schedule.steps + 1)

        def share(self, count):
            return 0.1

    result = average([{"w": torch.tensor([value])} for value in (1.0, 2.0, 3.0)], Tenth())
    assert result.state_dict["w"].item() == pytest.approx(0.9 * (0.9 * 1 + 0.1 * 2) + 0.1 * 3)


def test_an_averager_with_an_update_of_its_own_is_not_taken_for_a_plain_mean():
    @dataclass(frozen=True)
    class Largest(Averager):
        def collected_steps(self, schedule):
            return range(1, schedule.steps + 1)

        def updated(self, state, weights, count):
            return torch.maximum(state, weights)

    with pytest.raises(ValueError, match="can't be applied to checkpoints"):
        average([state(1), state(5)], Largest())


@pytest.mark.filterwarnings("ignore:the average has a higher loss")
@pytest.mark.parametrize("method", ["settle", "twa"])
def test_tied_weights_that_a_file_stores_twice_come_out_equal(method):
    model = nn.Sequential(nn.Linear(3, 3, bias=False), nn.Tanh(), nn.Linear(3, 3, bias=False))
    model[2].weight = model[0].weight
    states = [{"0.weight": weight, "2.weight": weight.clone()} for weight in torch.randn(3, 3, 3)]
    batches = [{"x": torch.randn(8, 3)}]
    settings = {"max_iteration": 3, "lr": 0.1}
    result = average(states, method, model=model, batches=batches, loss=forward, **settings)
    assert torch.equal(*result.state_dict.values())


@pytest.mark.parametrize("setting", [{"K": 2.0}, {"K": "2"}, {"K": True}])
def test_a_setting_of_the_wrong_type_is_named(setting):
    with pytest.raises(ValueError, match=r"K can't be .*; it must be int"):
        average(walk(3), "latest", **setting)


def test_without_data_it_averages_around_an_earlier_best_in_the_log():
    for epoch, one in enumerate(walk(10), 1):
        save({"model": one, "epoch": epoch, "val_loss": abs(epoch - 3.0)}, f"run/{epoch}.pt")
    result = average("run")
    bell = np.exp([-2, 0, -2])  # its neighbours are two widths away
    assert result.coefficients[1:4] == pytest.approx(bell / bell.sum())
    assert "run/3.pt" in result.notes[0]


def test_without_data_a_run_that_moves_one_way_keeps_its_last_checkpoint():
    start, direction = torch.randn(2, 20, 20)
    result = average([{"weight": start + 0.02 * step * direction} for step in range(10)])
    assert result.indices == [9] and "still move one way" in result.notes[0]


class Halving(Selector):
    needs_objective = False

    def select(self, pool, objective, rng):
        return Selection(np.full(len(pool), 0.5 / len(pool)))


class HalvingAverager(Averager):
    def collected_steps(self, schedule):
        return range(1, schedule.steps + 1)

    def coefficients_at(self, steps):
        return np.full(len(steps), 0.5 / len(steps))


@pytest.mark.parametrize("method", [Halving(), HalvingAverager()])
def test_coefficients_that_would_scale_the_model_are_refused(method):
    states = [{"weight": torch.full((2,), float(i))} for i in range(4)]
    with pytest.raises(FloatingPointError, match=r"add up to 0\.5, and not to 1"):
        average(states, method)
