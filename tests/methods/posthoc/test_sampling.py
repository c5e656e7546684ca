import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies
from saved import squared_error
from torch import nn
from torch.utils.data import DataLoader

from sewa.methods import average, compare
from sewa.methods.posthoc.sampling import sample, spread_order

KINDS = {
    "list": list,
    "loader": lambda numbers: DataLoader(numbers, batch_size=1, collate_fn=sum),
    "stream": iter,
}


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_a_sample_is_spread_over_all_the_data(kind):
    drawn = sample(kind(list(range(1000))), 200, np.random.default_rng(0))
    counts, _ = np.histogram(drawn.batches, bins=5, range=(0, 1000))
    assert (str(drawn), len(set(drawn.batches))) == ("200 of 1,000 batches", 200)
    assert counts.min() > 25


@given(strategies.integers(8, 300), strategies.integers(0, 99))
def test_the_start_of_an_order_touches_every_quarter(count, seed):
    order = spread_order(count, np.random.default_rng(seed))
    assert sorted(order) == list(range(count))
    assert np.diff(sorted([-1, *order[:8], count])).max() <= count / 4 + 2


@settings(max_examples=12)
@given(strategies.permutations(range(4)), strategies.integers(0, 99))
def test_any_order_of_the_classes_gives_as_good_a_recommendation(order, seed):
    # Each checkpoint is perfect for one class, and the mean of all four is best for all together.
    targets = torch.tensor([-3.0, 3.0, -1.0, 1.0])
    states = [{"weight": target.view(1, 1)} for target in targets]
    batches = [(torch.ones(1, 1), targets[c].view(1, 1)) for c in order for _ in range(100)]
    objective = {"model": nn.Linear(1, 1, bias=False), "batches": batches, "loss": squared_error}
    result = compare(states, seed=seed, max_batches=128, **objective).result
    assert abs(result.state_dict["weight"].item()) <= 1  # the last checkpoint, or a better one


def test_batchnorm_does_not_see_the_classes_apart():
    model = nn.BatchNorm1d(1)
    states = [nn.BatchNorm1d(1).state_dict() for _ in range(2)]
    states[1]["running_mean"] += 1
    batches = [torch.full((32, 1), sign) for sign in [-1.0] * 8 + [1.0] * 8]
    result = average(
        states, "all", model=model, batches=batches, loss=lambda m, b: m(b).square().mean()
    )
    assert result.state_dict["running_var"].item() == pytest.approx(1, abs=0.1)
