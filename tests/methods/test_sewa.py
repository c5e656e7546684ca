import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from torch.func import functional_call

from sewa.methods import average
from sewa.methods.sewa import MARGIN, SeWA, project


@pytest.mark.parametrize("normalise", [True, False])
@pytest.mark.parametrize(("t", "M"), [(1.0, 1), (0.3, 4)])
def test_mask_gradient_equals_autograd_on_the_direct_formula(trained, normalise, t, M):
    run = trained(12)
    rng = np.random.default_rng(0)
    s = rng.uniform(0.05, 0.95, 12)
    noise = rng.logistic(size=(M, 12))
    leaf = torch.tensor(s, requires_grad=True)
    for draw in torch.tensor(noise):
        m = torch.sigmoid((leaf.logit() + draw) / t)
        mixed = {
            name: sum(mi * state[name] for mi, state in zip(m, run.states, strict=True))
            / (m.sum() if normalise else 3)
            for name in run.states[0]
        }
        (run.loss(lambda x, w=mixed: functional_call(run.model, w, x), run.data) / M).backward()
    method = SeWA(K=3, t=t, M=M, normalise=normalise)
    ours = method.gradient(s, noise, run.pool, run.objective, run.data)
    np.testing.assert_allclose(ours, leaf.grad, rtol=1e-7, atol=1e-12)


@given(st.lists(st.floats(-2, 3), min_size=1, max_size=30), st.integers(1, 10))
def test_projection_equals_root_finding(values, K):
    s = np.array(values)

    def shifted(tau):
        return (s - tau).clip(MARGIN, 1 - MARGIN)

    tau = 0 if shifted(0).sum() <= K else brentq(lambda t: shifted(t).sum() - K, 0, 4, xtol=1e-14)
    np.testing.assert_allclose(project(s, K), shifted(tau), atol=1e-9)


@pytest.mark.parametrize("rank", ["auto", "full"])
def test_avoids_planted_bad_checkpoints(trained, rank):
    run = trained(40)
    bad = set(range(1, 40, 3))
    for index in bad:
        run.states[index]["2.bias"] += 1
    result = average(run.states, "sewa", K=5, rank=rank, max_iteration=200, **run.arguments)
    assert len(result.indices) == 5
    assert not bad & set(result.indices)


def test_tuned_and_exact_paths_reach_the_same_loss(trained):
    run = trained(250)
    tuned, exact = (
        SeWA(K=10, rank=rank, max_iteration=400).select(
            run.pool, run.objective, np.random.default_rng(0)
        )
        for rank in ("auto", "full")
    )
    assert tuned.details["energy"] >= 0.995
    last = run.objective.loss(run.pool.row(-1), [run.data])
    assert abs(run.loss_of(tuned) - run.loss_of(exact)) < 0.05 * (last - run.loss_of(exact))


def test_a_low_temperature_stays_finite(trained):
    run = trained(30)
    result = average(run.states, "sewa", K=2, t=0.001, max_iteration=30, **run.arguments)
    assert np.isfinite(result.losses["result"])


@pytest.mark.parametrize(
    "bad", [{"t": 0}, {"M": 0}, {"K": 0}, {"rank": "half"}, {"t": float("nan")}]
)
def test_bad_settings_are_named(bad):
    with pytest.raises(ValueError, match=f"^{next(iter(bad))} must"):
        SeWA(**bad)
