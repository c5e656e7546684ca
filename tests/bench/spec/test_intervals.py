import numpy as np
import pytest
from scipy import stats

from sewa.bench.spec.intervals import (
    mean_interval,
    proportion_interval,
    ratio_interval,
    ratio_of_means_interval,
    spread_ratio_interval,
)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("a", "estimate"), [([2.0], 2), ([1e-10, 1e50], 1e20)])
def test_a_ratio_that_the_seeds_do_not_bound_has_no_bounds(a, estimate):
    interval = ratio_interval(np.array(a), np.ones(len(a)))
    assert interval.estimate == pytest.approx(estimate)
    assert not interval.bounded


@pytest.mark.parametrize("seeds", [3, 10])
def test_intervals_cover_95_percent(seeds):
    rng = np.random.default_rng(0)
    hits = []
    for _ in range(2000):
        shared, separate = rng.normal(size=(2, seeds))
        a = 1 + 2 * shared
        b = 0.6 * shared + 0.8 * separate
        found = (
            mean_interval(a - b),
            ratio_interval(np.exp(a), np.exp(b)),
            spread_ratio_interval(a, b),
        )
        hits.append([i.low < true < i.high for i, true in zip(found, (1, np.e, 2), strict=True)])
    np.testing.assert_allclose(np.mean(hits, axis=0), 0.95, atol=0.015)


@pytest.mark.parametrize("wins", [0, 7, 20])
def test_the_proportion_interval_is_scipys_exact_one(wins):
    ours = proportion_interval(wins, 20)
    theirs = stats.binomtest(wins, 20).proportion_ci()
    assert (ours.low, ours.high) == pytest.approx(tuple(theirs))


def test_fiellers_interval_ends_where_a_t_test_rejects():
    a, b = np.random.default_rng(0).normal([[2], [3]], 1, (2, 8))
    interval = ratio_of_means_interval(a, b)
    for end in (interval.low, interval.high):
        assert stats.ttest_1samp(a - end * b, 0).pvalue == pytest.approx(0.05)


def test_there_is_no_ratio_to_a_mean_that_may_be_zero():
    for a, b in np.random.default_rng(0).normal(0.5, 1, (200, 2, 8)):
        is_clear = stats.ttest_1samp(b, 0).pvalue < 0.05
        assert (ratio_of_means_interval(a, b) is not None) == is_clear
