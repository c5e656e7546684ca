import numpy as np
import pytest
import torch
from torch import nn
from torch.func import functional_call

from sewa.methods import Objective, average
from sewa.methods.core.directions import leading_directions
from sewa.methods.core.pool import MemoryPool
from sewa.methods.sewa_code import SeWACode


@pytest.mark.parametrize("variant", ["mlp", "general"])
@pytest.mark.parametrize("t", [1.0, 0.3])
def test_the_gradient_equals_autograd_through_a_straight_through_mask(trained, variant, t):
    run = trained(12)
    rng = np.random.default_rng(0)
    z = rng.normal(size=12)
    noise = rng.gumbel(size=12)
    leaf = torch.tensor(z, requires_grad=True)
    soft = torch.sigmoid((leaf + torch.tensor(noise)) / t)
    m = soft + (soft.round() - soft).detach()
    mixed = {
        name: sum(mi * state[name] for mi, state in zip(m, run.states, strict=True))
        / (m.sum() if variant == "mlp" else 3)
        for name in run.states[0]
    }
    run.loss(lambda x: functional_call(run.model, mixed, x), run.data).backward()
    for rows in (run.pool, leading_directions(run.pool, rank=11)):
        ours = SeWACode(3, variant, t).gradient(z, noise, rows, run.objective, run.data)
        np.testing.assert_allclose(ours, leaf.grad, rtol=1e-6, atol=1e-10)


def test_at_the_repositorys_rate_the_random_starters_always_stay(trained):
    run = trained(40)
    method = SeWACode(K=8, max_iteration=100)
    starters = np.flatnonzero(method.initial_logits(40, np.random.default_rng(1)) > 0)
    chosen = method.select(run.pool, run.objective, np.random.default_rng(1)).indices
    assert (len(starters), len(chosen)) == (4, 8)
    assert set(starters) < set(chosen)


def test_the_general_variant_gives_the_last_checkpoint_a_tenth(trained):
    run = trained(12)
    method = SeWACode(3, "general", max_iteration=1, lr=1e-9)
    coefficients = method.select(run.pool, run.objective, np.random.default_rng(0)).coefficients
    np.testing.assert_allclose(coefficients, [0.3, 0, 0, 0] * 2 + [0.3, 0, 0, 0.1])


def test_at_a_high_rate_it_avoids_planted_bad_checkpoints(trained):
    run = trained(40)
    bad = set(range(1, 40, 3))
    for index in bad:
        run.states[index]["2.bias"] += 1
    result = average(run.states, "sewa-code", K=5, lr=0.1, max_iteration=200, **run.arguments)
    assert not bad & set(result.indices)


def test_dropout_is_on_only_while_it_learns():
    modes = []

    def loss(model, batch):
        modes.append(model[1].training)
        return model(batch).square().mean()

    objective = Objective(nn.Sequential(nn.Linear(2, 1), nn.Dropout()), loss, [torch.ones(4, 2)])
    pool = MemoryPool(torch.randn(30, 3))
    before = torch.get_rng_state()
    SeWACode(K=2, max_iteration=3).select(pool, objective, np.random.default_rng(0))
    assert (modes, objective.model[1].training) == ([True] * 3, False)
    assert torch.equal(before, torch.get_rng_state())
