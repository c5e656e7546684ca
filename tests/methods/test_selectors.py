import itertools

import numpy as np
import pytest
import torch
from torch import nn

from sewa.methods import Objective, Selection
from sewa.methods.core.pool import MemoryPool
from sewa.methods.ema_tuned import TunedEMA
from sewa.methods.latest import Latest
from sewa.methods.lawa import LAWA
from sewa.methods.newton import Newton
from sewa.methods.search import BestRandomSubset, BestSingle, Search
from sewa.methods.topk import Best, GreedySoup, TopK
from sewa.methods.twa import TWA, LayerwiseTWA


def select(method, run):
    return method.select(run.pool, run.objective, np.random.default_rng(0))


def test_lawa_spaces_its_checkpoints_back_from_the_newest(trained):
    assert select(LAWA(K=3), trained(10)).indices == [3, 6, 9]


@pytest.fixture
def ranked(trained):
    """A run, and the loss of each of its checkpoints."""
    run = trained(20)
    return run, np.array([run.loss_of(Selection.mean_of([i], 20)) for i in range(20)])


def test_best_is_the_checkpoint_with_the_lowest_loss(ranked):
    run, losses = ranked
    assert select(Best(), run).indices == [losses.argmin()]


def test_top_k_is_the_checkpoints_with_the_lowest_losses(ranked):
    run, losses = ranked
    assert select(TopK(K=4), run).indices == sorted(losses.argsort()[:4])


def test_a_greedy_soup_beats_every_checkpoint(ranked):
    run, losses = ranked
    assert run.loss_of(select(GreedySoup(), run)) < losses.min()


def test_tuned_ema_is_short_while_the_loss_falls(trained):
    assert select(TunedEMA(), trained(8, warm_up=0)).details["horizon"] == 1


def test_tuned_ema_is_long_once_the_loss_is_level(trained):
    assert select(TunedEMA(), trained(100, warm_up=300)).details["horizon"] > 10


def test_twa_is_sgd_with_the_gradient_projected_on_the_span(trained):
    run = trained(6)
    method = TWA(max_iteration=10, lr=0.05)
    span = torch.linalg.qr(run.pool.matrix.T).Q
    weights = run.pool.row(-1).clone().requires_grad_()
    sgd = torch.optim.SGD([weights], 0.05, momentum=0.9, weight_decay=method.weight_decay)
    schedule = torch.optim.lr_scheduler.MultiStepLR(sgd, [5, 8], 0.1)
    for _ in range(10):
        weights.grad = span @ (span.T @ run.objective.gradient(weights.detach(), run.data))
        sgd.step()
        schedule.step()
    selection = select(method, run)
    np.testing.assert_allclose(selection.weights, weights.detach(), atol=1e-7)
    np.testing.assert_allclose(run.pool.mix(selection.coefficients), selection.weights, atol=1e-7)


def test_layerwise_twa_improves_on_the_mean_that_it_starts_from(trained):
    run = trained(20)
    selection = select(LayerwiseTWA(max_iteration=50, lr=0.003), run)
    assert run.objective.loss(selection.weights, [run.data]) < run.loss_of(selection)


@pytest.mark.parametrize("warm_up", [20, 150])
@pytest.mark.parametrize("seed", range(3))
def test_newton_is_within_1_percent_of_the_exhaustive_optimum(trained, seed, warm_up):
    run = trained(70, seed, warm_up)
    run.states = run.states[::5]
    pool, objective = run.pool, run.objective
    subsets = itertools.combinations(range(14), 4)
    losses = [objective.loss(pool.matrix[list(subset)].mean(0), [run.data]) for subset in subsets]
    found = run.loss_of(select(Newton(K=4, gradient_batches=1), run))
    assert found - min(losses) <= 0.01 * (max(losses) - min(losses))


def test_search_climbs_a_noisy_score_further_than_its_controls_within_the_budget():
    def trial(model, states, trials):
        return [float(state["weight"].sum()) / 8 + rng.normal() for state in states]

    scores = {Search: [], BestRandomSubset: [], BestSingle: []}
    for seed, kind in itertools.product(range(5), scores):
        rng = np.random.default_rng(seed)
        pool = MemoryPool(torch.from_numpy(rng.normal(size=(200, 64)).cumsum(0) / 7).float())
        objective = Objective(nn.Linear(64, 1, bias=False), None, [None], trial=trial)
        settings = {} if kind is BestSingle else {"K": 10}
        selection = kind(**settings).select(pool, objective, rng)
        assert 120 < objective.trials <= 160
        single = pool.matrix.sum(1)
        scores[kind].append(
            float((pool.mix(selection.coefficients).sum() - single.mean()) / single.std())
        )
    assert np.mean(scores[Search]) > np.mean(scores[BestRandomSubset]) + 0.3
    assert np.mean(scores[BestSingle]) > 0.5


def test_latest_is_the_mean_of_the_newest(trained):
    assert select(Latest(K=3), trained(10)).coefficients.tolist() == [0] * 7 + [1 / 3] * 3
