from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from sewa.bench.records.resampling import resampled
from sewa.bench.records.verdicts import judge
from sewa.bench.records.views import View
from sewa.bench.spec.claims import Claim, GainsMore, Ratio, Smoother, Sooner, Wins, beats
from sewa.bench.spec.experiment import Experiment, Lookalike, Published
from sewa.bench.spec.intervals import (
    falls_short,
    mean_interval,
    ratio_interval,
    seeds_to_resolve,
    share_interval,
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
    assert verdict(0, published=large).status == "not replicated"
    assert verdict(0, published=large, scale="small").status == "inconclusive"
    assert (
        f"about {seeds_to_resolve(0.5, noise.std(ddof=1))} seeds"
        in verdict(0, published=small).remarks[0]
    )


def test_a_study_with_the_seeds_for_the_papers_gap_is_told_those_for_its_own():
    noise = np.tile([1.0, -1.0], 15)
    paper = [Published({"method": m}, "return", v) for m, v in {"x": 0.8, "y": 0}.items()]
    data = view({"x": 0.2 + noise, "y": 0 * noise}, published=paper)
    verdict = judge(Claim("", "", beats("x", "y", "return")), data)
    assert verdict.status == "inconclusive"
    assert seeds_to_resolve(0.8, noise.std(ddof=1)) < 30
    assert verdict.deciding.seeds_needed == seeds_to_resolve(0.2, noise.std(ddof=1)) > 30


def test_one_comparison_is_enough_where_the_claim_says_so():
    data = view({"x": [5, 5.1, 5.2], "y": [0, 0, 0], "z": [9, 9, 9]})
    comparisons = beats("x", "yz", "return")
    assert judge(Claim("", "", comparisons), data).status == "contradicted"
    assert judge(Claim("", "", comparisons, needs_all=False), data).status == "supported"


def test_wins_count_every_task_and_seed():
    data = view({"x": [[1, 1], [1, -9]], "y": np.zeros((2, 2))}, tasks=("a", "b"))
    claim = Claim("", "", (Wins({"method": "x"}, {"method": "y"}, "return"),))
    assert judge(claim, data).deciding.interval.estimate == 0.75


@pytest.mark.parametrize("own_spread", [False, True])
def test_a_true_claim_from_3_noisy_seeds_is_rarely_called_not_replicated(own_spread):
    rng, called = np.random.default_rng(0), []
    for _ in range(3000):
        a, b = rng.normal([[5], [0]], 0.5**0.5, (2, 3))
        error = np.hypot(a.std(ddof=1), b.std(ddof=1)) / 3**0.5 if own_spread else None
        called.append(falls_short(rng.normal(5, 1, 30), (a - b).mean(), error, 3))
    assert np.mean(called) == pytest.approx(0.025, abs=0.012)


def test_the_papers_own_spread_counts_where_it_gives_one():
    claim, returns = Claim("", "", beats("x", "y", "return")), {"x": [0, 1, -1, 0.5], "y": [0] * 4}

    def status(deviation):
        means = [Published({"method": m}, "return", v) for m, v in {"x": 9, "y": 0}.items()]
        spreads = [Published({"method": m}, "return_sd", deviation) for m in "xy"]
        return judge(claim, view(returns, published=means + spreads)).status

    assert [status(0.1), status(10)] == ["not replicated", "inconclusive"]


@pytest.mark.parametrize(("printed", "gap"), [(12, 3), (9, None)])
def test_one_printed_number_for_both_sides_is_no_gap(printed, gap):
    means = [Published({"method": m}, "return", v) for m, v in {"x": printed, "y": 9}.items()]
    data = view({"x": [0, 1], "y": [1, 0]}, published=means)
    assert judge(Claim("", "", beats("x", "y", "return")), data).deciding.paper == gap


def test_only_a_papers_claim_at_its_scale_gets_a_verdict():
    returns, comparisons = {"x": [5, 5.1], "y": [0, 0]}, beats("x", "y", "return")
    timed = (Ratio({"method": "x"}, {"method": "y"}, "select_seconds"),)
    standings = [
        judge(Claim("", source, own), view(returns, scale=scale)).standing
        for source, own, scale in [
            ("5.1", comparisons, "paper"),
            ("5.1", comparisons, "small"),
            ("5.1", timed, "paper"),
            ("ours", comparisons, "paper"),
        ]
    ]
    assert standings == ["verdict", "indication", "indication", "ours"]


def test_survivors_and_a_part_of_the_registered_seeds_decide_nothing():
    claim, whole = Claim("", "", beats("x", "y", "return")), view({"x": [5, 5.1, 5], "y": [0] * 3})
    failure = whole.records[0] | {"seed": 3, "error": "diverged"}
    assert judge(claim, replace(whole, failures=[failure])).status == "inconclusive"
    for seeds, status in {3: "supported", 4: "not run"}.items():
        registered = replace(whole.experiment, registered=True, seeds=seeds)
        assert judge(claim, replace(whole, experiment=registered)).status == status


def test_an_unknown_metric_decides_nothing_until_its_task_says_which_way_is_better():
    claim, known = Claim("", "", beats("x", "y", "f1")), view({"x": [5, 5.1], "y": [0, 0]})
    records = [r | {"metrics": {"f1": r["metrics"]["return"]}} for r in known.records]
    statuses = [
        judge(claim, replace(known, records=records, better=better)).status
        for better in ({}, {"f1": "higher"}, {"f1": "lower"})
    ]
    assert statuses == ["not run", "supported", "contradicted"]


def test_what_is_read_off_curves():
    curves = {"x": [3, 5, 6, 6], "y": [1, 4, 2, 5], "z": [0, 0, 1, 1]}
    by_window = view(curves)
    records = [r | {"seed": 0, "window": r["seed"] + 1, "windows": 4} for r in by_window.records]
    data, (x, y, z) = replace(by_window, records=records), ({"method": m} for m in curves)
    assert Sooner(x, y, "return").pairs(data) == {0: [(2, 4)]}
    assert Sooner(z, y, "return").pairs(data) == {0: [(5, 4)]}
    assert Smoother(x, y, "return").pairs(data)[0][0] == pytest.approx((2**0.5, 50**0.5))
    early, late = x | {"window": 1}, x | {"window": 4}
    assert GainsMore(early, late, "return", "y").pairs(data) == {0: [(2, 1)]}


def test_resampling_goes_through_every_study_of_three_seeds():
    printed = [Published({"method": m}, "return", v) for m, v in {"x": 2, "y": 1, "z": 0}.items()]
    data = view({"x": [0, 0, 0, 9], "y": [1] * 4, "z": [0, 0, 6, 0]}, published=printed)
    asked = replace(data.experiment, lookalike=Lookalike("return", "x", ("y", "z")))
    ours, paper = resampled(replace(data, experiment=asked))
    assert (ours.overall.tolist(), ours.tasks_won.tolist()) == ([-2, 2, 1, 1], [0, 1, 1, 1])
    assert (paper.overall.tolist(), paper.tasks_won.tolist()) == ([1], [1])
