import copy
import io

import pytest
import torch
from torch import nn

from sewa.methods import SLRLA, Lookahead, Schedule
from sewa.methods.optimizers import Polyak
from sewa.methods.slrla import MatchedLookaheadRule

WRAPPERS = {
    "lookahead": Lookahead,
    "stage": lambda inner: SLRLA(inner, beta=0.3, stages=(4, 9)),
    "cycle": lambda inner: SLRLA(inner, beta=0.3, anchor="cycle"),
}


def scalar(value=1.0):
    return torch.tensor([value], dtype=torch.float64, requires_grad=True)


def descend(optimizer, w, steps, gradient=lambda w: w):
    for _ in range(steps):
        w.grad = gradient(w.detach()).clone()
        optimizer.step()
    return w.item()


@pytest.mark.parametrize(("k", "alpha"), [(5, 0.8), (1, 0.5), (3, 1.0)])
def test_lookahead_on_a_quadratic_has_its_closed_form(k, alpha):
    w = scalar()
    optimizer = Lookahead(torch.optim.SGD([w], 0.1), k, alpha)
    assert descend(optimizer, w, 4 * k) == pytest.approx((1 - alpha + alpha * 0.9**k) ** 4)


def test_slow_weights_are_shown_and_the_fast_ones_come_back():
    w = scalar()
    optimizer = Lookahead(torch.optim.SGD([w], 0.1))
    fast = descend(optimizer, w, 7)
    with optimizer.slow_weights():
        assert w.item() == pytest.approx(0.2 + 0.8 * 0.9**5)
    assert w.item() == fast


def test_each_of_the_posters_stages_solves_its_proximal_problem():
    w = scalar()
    optimizer = SLRLA(torch.optim.SGD([w], 0.1), beta=3.0, stages=(200,))
    assert descend(optimizer, w, 200) == pytest.approx(0.75)  # beta / (1 + beta) of the anchor
    assert descend(optimizer, w, 200) == pytest.approx(0.75**2)


def test_the_codes_anchor_is_lookahead_on_a_loss_with_a_moving_penalty():
    ours, theirs = scalar(), scalar()
    descend(SLRLA(torch.optim.SGD([ours], 0.1, 0.9), beta=0.4, anchor="cycle"), ours, 13)
    plain = Lookahead(torch.optim.SGD([theirs], 0.1, 0.9))
    for step in range(13):
        if step % 5 == 0:
            anchor = theirs.detach().clone()
        plain.zero_grad()
        (theirs**2 / 2 + 0.2 * (theirs - anchor) ** 2).backward()
        plain.step()
    assert ours.item() == pytest.approx(theirs.item())


@pytest.mark.parametrize("lr", [0.1, 0.02, 0.004])
def test_the_matched_rate_moves_as_far_as_the_codes_penalty_lets_it(lr):
    matched = MatchedLookaheadRule().learning_rate(1, Schedule(1, lambda step: lr, lr))
    a, b = scalar(0.0), scalar(0.0)
    slowed = descend(
        SLRLA(torch.optim.SGD([a], lr, 0.9), beta=0.4, anchor="cycle"), a, 1000, torch.ones_like
    )
    control = descend(Lookahead(torch.optim.SGD([b], matched, 0.9)), b, 1000, torch.ones_like)
    assert control == pytest.approx(slowed, rel=0.03)


def fit(model, optimizer, steps):
    for step in steps:
        optimizer.zero_grad()
        model(torch.full((1, 3), step / 10)).square().sum().backward()
        optimizer.step()


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
@pytest.mark.parametrize("stop", [0, 4, 5, 7])
def test_a_resumed_run_is_the_unbroken_one(wrap, stop):
    model, resumed = nn.Linear(3, 2), nn.Linear(3, 2)
    optimizer = wrap(torch.optim.Adam(model.parameters(), 0.1))
    fit(model, optimizer, range(stop))
    file = io.BytesIO()
    torch.save((model.state_dict(), optimizer.state_dict()), file)
    copied = copy.deepcopy((model, optimizer))
    fit(model, optimizer, range(stop, 14))

    weights, state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    fresh = wrap(torch.optim.Adam(resumed.parameters(), 0.1))
    resumed.load_state_dict(weights)
    fresh.load_state_dict(state)
    for other, its_optimizer in [(resumed, fresh), copied]:
        fit(other, its_optimizer, range(stop, 14))
        assert torch.equal(other.weight, model.weight)


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_schedulers_and_grad_scaler_change_nothing(wrap):
    finals = []
    for scaled in (False, True):
        w = torch.ones(1, requires_grad=True)
        inner = torch.optim.SGD([w], 0.1)
        optimizer = wrap(inner)
        scaler = torch.amp.GradScaler("cpu", enabled=scaled)
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, 3, 0.5)
        for _ in range(7):
            optimizer.zero_grad()
            scaler.scale(w.square().sum()).backward()
            scaler.step(optimizer)
            scaler.update()
            schedule.step()
        assert inner.param_groups[0]["lr"] == 0.025
        finals.append(w.item())
    assert finals[0] == finals[1] < 1


def test_polyak_reports_the_mean_of_the_last_steps():
    w = scalar()
    rule = Polyak(lr=0.1, weight_decay=0, start=0.5)
    optimizer = rule.optimizer(torch.optim.SGD([w], 1.0), Schedule(20, lambda step: 1.0, 1.0))
    path = [descend(optimizer, w, 1) for _ in range(20)]
    with rule.reported_weights(optimizer):
        assert w.item() == pytest.approx(sum(path[11:]) / 9, rel=1e-6)
    assert w.item() == path[-1]


def test_slrla_takes_a_closure_that_skips_its_batch():
    weight = torch.nn.Parameter(torch.ones(2))
    assert SLRLA(torch.optim.SGD([weight], 0.1)).step(lambda: None) is None
    assert weight.tolist() == [1, 1]


@pytest.mark.parametrize("is_state_inside", [False, True])
def test_a_model_that_was_saved_with_its_slow_weights_resumes_exactly(is_state_inside):
    def start(value):
        weight = torch.nn.Parameter(value.clone())
        return weight, Lookahead(torch.optim.Adam([weight], 0.1))

    def train(weight, optimizer, steps):
        for _ in range(steps):
            weight.grad = weight.detach().square()
            optimizer.step()

    weight, optimizer = start(torch.ones(2))
    train(weight, optimizer, 7)
    outside = copy.deepcopy(optimizer.state_dict())
    with optimizer.slow_weights():
        resumed = start(weight.detach())
        resumed[1].load_state_dict(
            copy.deepcopy(optimizer.state_dict()) if is_state_inside else outside
        )
    train(weight, optimizer, 6)
    train(*resumed, 6)
    assert torch.equal(resumed[0], weight)
