import numpy as np
import pytest
import torch

from sewa.methods import average
from sewa.methods.power_ema import PowerEMA

pytestmark = pytest.mark.filterwarnings("ignore:.*first half of the run")


def coefficients(steps, method, **settings):
    states = [{"w": torch.zeros(1)} for _ in steps]
    return average(states, method, at_steps=steps, **settings).coefficients


@pytest.mark.parametrize(("width", "gamma"), [(0.05, 16.97), (0.1, 6.94)])
def test_power_ema_has_the_papers_exponents_and_the_width_it_is_named_for(width, gamma):
    assert PowerEMA(width).gamma == pytest.approx(gamma, abs=0.005)
    steps = np.arange(1, 401)
    c = coefficients(steps, "power-ema", width=width)
    assert np.sqrt(c @ steps**2 - (c @ steps) ** 2) / 400 == pytest.approx(width, rel=1e-2)
    np.testing.assert_allclose(c, PowerEMA(width).coefficients(400), atol=1e-7)


@pytest.mark.parametrize(
    ("shape", "rates"),
    [
        ("linear", [0.75, 0.5, 0.25]),
        ("1-sqrt", [0.5, 1 - 0.5**0.5, 1 - 0.75**0.5]),
        ("cosine", [0.853553, 0.5, 0.146447]),
    ],
)
def test_wsm_is_the_run_with_its_last_updates_decayed(shape, rates):
    updates = torch.randn(8, 3, dtype=torch.float64)
    states = [{"w": w} for w in updates.cumsum(0)]
    decayed = torch.tensor([1] * 5 + rates, dtype=torch.float64) @ updates
    merged = average(states, "wsm", shape=shape, window=0.5).state_dict["w"]
    torch.testing.assert_close(merged, decayed, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("method", "settings"),
    [("power-ema", {"width": 0.2}), ("wsm", {"window": 0.7}), ("bema", {"period": 10})],
)
def test_a_checkpoint_takes_the_weight_of_those_missing_before_it(method, settings):
    every = coefficients(range(1010, 1101, 10), method, **settings)
    uneven = coefficients([1010, 1020, 1060, 1070, 1100], method, **settings)
    np.testing.assert_allclose(uneven, np.add.reduceat(every, [0, 1, 2, 6, 7]), atol=2e-3)


def test_extra_merge_goes_on_along_the_line_to_the_lowest_loss():
    states = [{"weight": torch.full((1, 1), float(step))} for step in range(1, 18)]
    result = average(
        states,
        "extra-merge",
        merges=4,
        model=torch.nn.Linear(1, 1, bias=False),
        batches=[torch.ones(1, 1)],
        loss=lambda model, batch: (model(batch) - 23.5).square().mean(),
    )
    assert result.state_dict["weight"].item() == pytest.approx(23.5)  # 15.5 and two windows of 4


def test_extrapolation_leaves_constants_alone_and_variances_positive():
    states = [{"fixed": torch.tensor([0.1]), "running_var": torch.tensor([v])} for v in (9.0, 0.1)]
    result = average(states, "bema", kappa=1e-3, batchnorm="average")
    assert result.coefficients[0] < -0.5
    torch.testing.assert_close(result.state_dict, states[1], atol=0, rtol=0)
