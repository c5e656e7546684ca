import numpy as np
import pytest
import scipy.stats
from hypothesis import given, strategies

from sewa.methods.posthoc.race import paired_interval, plan_rounds


@pytest.mark.parametrize("tail", [0.025, 0.05])
@pytest.mark.parametrize("n", [2, 3, 16, 200])
def test_the_interval_is_students(n, tail):
    differences = np.random.default_rng(n).normal(size=n)
    mean, half = paired_interval(differences, np.full(n, 4), tail)
    theirs = scipy.stats.ttest_1samp(differences, 0).confidence_interval(1 - 2 * tail)
    np.testing.assert_allclose([mean - half, mean + half], theirs, atol=1e-4)


@given(strategies.integers(1, 45), strategies.integers(1, 200), strategies.floats(1, 20))
def test_the_rounds_fit_their_allowance_and_end_on_all_batches(entrants, size, passes):
    rounds = plan_rounds(entrants, size, passes * size)
    cost, seen = 0, 0
    for batches, staying in rounds:
        cost, seen = cost + (batches - seen) * staying, batches
    assert cost <= passes * size and seen == size
