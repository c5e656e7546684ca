import numpy as np
import pytest
from scipy import stats

from sewa.bench.records.verdicts import judge
from sewa.bench.records.views import View
from sewa.bench.spec.claims import Claim, Wins, beats
from sewa.bench.spec.experiment import Experiment, Published
from sewa.bench.spec.intervals import (
    mean_interval,
    ratio_interval,
    seeds_to_resolve,
    share_interval,
    spread_ratio_interval,
)


@pytest.mark.parametrize("seeds", [3, 10])
def test_intervals_cover_95_percent(seeds):
    rng, hits = np.random.default_rng(0), []
    for _ in range(2000):
        shared, own = rng.normal(size=(2, seeds))
        a, b = 1 + 2 * shared, 0.6 * shared + 0.8 * own
        found = (
            mean_interval(a - b),
            ratio_interval(np.exp(a), np.exp(b)),
            spread_ratio_interval(a, b),
        )
        hits.append([i.low < true < i.high for i, true in zip(found, (1, np.e, 2), strict=True)])
    np.testing.assert_allclose(np.mean(hits, axis=0), 0.95, atol=0.015)


@pytest.mark.parametrize("wins", [0, 7, 20])
def test_the_share_interval_is_scipys_exact_one(wins):
    ours, theirs = share_interval(wins, 20), stats.binomtest(wins, 20).proportion_ci()
    assert (ours.low, ours.high) == pytest.approx(tuple(theirs))


def test_the_seeds_asked_for_resolve_the_gap_four_times_in_five():
    samples = np.random.default_rng(0).normal(0.5, 1, (1000, seeds_to_resolve(0.5, 1)))
    assert np.mean([mean_interval(one).low > 0 for one in samples]) == pytest.approx(0.8, abs=0.04)


def view(returns, tasks=("a",), scale="paper", published=()):
    """From each method's returns by task and seed."""
    fixed = {"scale": scale, "overrides": {}, "point": {}, "window": 1, "windows": 1, "step": 1}
    records = [
        fixed | {"task": t, "method": m, "seed": s, "metrics": {"return": v}, "cost": {}}
        for m, table in returns.items()
        for t, row in zip(tasks, np.atleast_2d(table), strict=False)
        for s, v in enumerate(row)
    ]
    return View(Experiment("", "", tasks, tuple(returns), published=published), records)


def test_identical_methods_are_called_different_in_at_most_5_percent_of_claims():
    rng, claim = np.random.default_rng(0), Claim("", "", beats("x", "abcde", "return"))
    statuses = [
        judge(claim, view({method: rng.normal(size=3) for method in "xabcde"})).status
        for _ in range(600)
    ]
    assert statuses.count("inconclusive") >= 0.94 * 600


def test_verdicts():
    noise, claim = np.array([0, 1, -1, 0.5]), Claim("", "", beats("x", "y", "return"))
    paired = 100 * noise

    def verdict(gap, **more):
        return judge(claim, view({"x": paired + gap + noise, "y": paired}, **more))

    assert [verdict(gap).status for gap in (5, -5, 0)] == [
        "supported",
        "contradicted",
        "inconclusive",
    ]
    assert verdict(5, tasks=("a", "b")).status == "not run"
    large, small = (
        [Published({"method": m}, "return", v) for m, v in {"x": gap, "y": 0}.items()]
        for gap in (9, 0.5)
    )
    assert verdict(0, published=large).status == "contradicted"
    assert verdict(0, published=large, scale="small").status == "inconclusive"
    assert (
        f"about {seeds_to_resolve(0.5, noise.std(ddof=1))} seeds"
        in verdict(0, published=small).remarks[0]
    )


def test_one_comparison_is_enough_where_the_claim_says_so():
    data = view({"x": [5, 5.1, 5.2], "y": [0, 0, 0], "z": [9, 9, 9]})
    comparisons = beats("x", "yz", "return")
    assert judge(Claim("", "", comparisons), data).status == "contradicted"
    assert judge(Claim("", "", comparisons, needs_all=False), data).status == "supported"


def test_wins_count_every_task_and_seed():
    data = view({"x": [[1, 1], [1, -9]], "y": np.zeros((2, 2))}, tasks=("a", "b"))
    claim = Claim("", "", (Wins({"method": "x"}, {"method": "y"}, "return"),))
    assert judge(claim, data).deciding.interval.estimate == 0.75
