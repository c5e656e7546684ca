from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from made_up import view

from sewa.bench.records.answers import answer
from sewa.bench.records.loading import load_views
from sewa.bench.records.verdicts import judge, widened_intervals
from sewa.bench.spec.claims import Claim, Ratio, beats
from sewa.bench.spec.experiment import Published

RESULTS = Path(__file__).parents[3] / "results"
BASELINES = ("sgd", "swa", "ema", "lawa", "random")
BEATS_ALL = Claim("", "", beats("sewa", BASELINES, "return"))
X_BEATS_Y = Claim("", "", beats("x", "y", "return"))
NOISE = np.array([0, 1, -1, 0.5, -0.5])


@pytest.fixture(scope="module", params=["trial-policies", "trial-builtin"])
def trial(request):
    """SeWA's mean return, the covariance of all six methods' over seeds, and the paper's leads."""
    (arm,) = load_views(RESULTS / request.param)
    cells = [{"method": method} for method in ("sewa", *BASELINES)]
    returns = np.array([list(arm.by_seed(cell, "return").values()) for cell in cells])
    published = np.array([arm.published(cell, "return") for cell in cells])
    return returns[0].mean(), np.cov(returns), published[0] - published[1:]


def printed(**returns):
    return [Published({"method": method}, "return", value) for method, value in returns.items()]


def simulated_statuses(trial, leads, studies=400, seeds=200):
    """The share of each verdict on `BEATS_ALL`, where SeWA truly has those leads."""
    mean, covariance, published = trial
    rng = np.random.default_rng(0)
    counts = Counter()
    paper = printed(sewa=mean, **dict(zip(BASELINES, mean - published, strict=True)))
    for _ in range(studies):
        returns = rng.multivariate_normal(mean - np.array([0, *leads]), covariance, seeds).T
        data = view(dict(zip(("sewa", *BASELINES), returns, strict=True)), published=paper)
        counts[judge(BEATS_ALL, data).status] += 1
    return Counter({status: count / studies for status, count in counts.items()})


def share_equivalent(trial, baseline, lead):
    mean, covariance, _ = trial
    i = 1 + BASELINES.index(baseline)
    deviation = (covariance[0, 0] + covariance[i, i] - 2 * covariance[0, i]) ** 0.5
    studies = np.random.default_rng(0).normal(lead, deviation, (2000, 200))
    return np.mean([answer(leads, mean, 0.01).equivalent_within == 0.01 for leads in studies])


@pytest.mark.parametrize("baseline", BASELINES[1:])
def test_200_seeds_call_a_tie_equivalent_nine_times_in_ten(trial, baseline):
    assert share_equivalent(trial, baseline, lead=0) >= 0.9


def test_a_lead_as_large_as_the_margin_is_called_equivalent_once_in_twenty(trial):
    assert share_equivalent(trial, "ema", lead=0.01 * trial[0]) == pytest.approx(0.05, abs=0.015)


def test_200_seeds_support_the_papers_leads_nine_times_in_ten(trial):
    assert simulated_statuses(trial, trial[2], studies=100)["supported"] >= 0.9


def test_a_tie_with_one_baseline_is_supported_once_in_twenty(trial):
    shares = simulated_statuses(trial, [500, 500, 0, 500, 500], seeds=20, studies=1000)
    assert shares["supported"] == pytest.approx(0.05, abs=0.02)


def test_leads_as_large_as_the_margin_fail_at_most_once_in_twenty(trial):
    assert simulated_statuses(trial, [0.01 * trial[0]] * 5, studies=200)["fails"] <= 0.05


def test_identical_methods_are_called_behind_in_at_most_one_claim_in_forty():
    rng = np.random.default_rng(0)
    claim = Claim("", "", beats("x", "abcde", "return"))
    statuses = [
        judge(claim, view({method: rng.normal(size=3) for method in "xabcde"})).status
        for _ in range(1000)
    ]
    assert statuses.count("fails") <= 0.035 * 1000


@pytest.mark.parametrize(
    ("lead", "baseline", "status", "reason"),
    [
        (5, 10, "supported", ""),
        (5, 1000, "supported", "small: within ±1%"),
        (0.85, 10, "supported", "by one-sided tests, though not by the 95% interval"),
        (-5, 10, "fails", "behind"),
        (0, 1000, "inconclusive", "equivalent within ±1%; a lead of up to 0.98 is possible"),
        (0, 10, "inconclusive", "a lead of up to 0.98 is possible"),
    ],
)
def test_a_verdict_and_its_reason(lead, baseline, status, reason):
    paired = baseline + 5 * NOISE
    verdict = judge(X_BEATS_Y, view({"x": paired + lead + NOISE, "y": paired}))
    assert (verdict.status, verdict.deciding.reason) == (status, reason)


@pytest.mark.parametrize(
    ("source", "published_lead", "status"),
    [
        ("5.1", 5, "fails"),
        ("5.1", 0.5, "inconclusive"),
        ("5.1", 0, "inconclusive"),
        ("ours", 0, "fails"),
    ],
)
def test_a_negligible_lead_fails_only_below_the_published_one(source, published_lead, status):
    paper = printed(x=1000 + published_lead, y=1000)
    data = view({"x": 1000 + NOISE, "y": [1000] * 5}, published=paper)
    assert judge(replace(X_BEATS_Y, source=source), data).status == status


@pytest.mark.parametrize("seeds", [3, 30])
def test_a_published_lead_that_is_true_but_tiny_fails_at_most_once_in_twenty(seeds):
    rng = np.random.default_rng(0)
    paper = printed(x=94.26, y=94.16)  # Table 12
    failures = 0
    for _ in range(1000):
        returns = {"x": rng.normal(94.26, 0.02, seeds), "y": rng.normal(94.16, 0.14, seeds)}
        failures += judge(X_BEATS_Y, view(returns, published=paper)).status == "fails"
    assert failures <= 50


def test_a_claim_on_all_tasks_is_not_run_without_one_of_them():
    assert judge(X_BEATS_Y, view({"x": 5 + NOISE, "y": NOISE}, ("a", "b"))).status == "not run"


@pytest.mark.parametrize(("scale", "size"), [("paper", "smaller than published"), ("small", None)])
def test_the_papers_lead_is_expected_only_at_its_scale(scale, size):
    paper = [Published({"method": m}, "return", v) for m, v in {"x": 9, "y": 0}.items()]
    data = view({"x": NOISE, "y": 0 * NOISE}, scale=scale, published=paper)
    assert judge(X_BEATS_Y, data).deciding.answers.size == size


def test_the_first_trial_keeps_its_registered_interval_and_verdict():
    (arm,) = load_views(RESULTS / "trial-policies")
    verdict = judge(arm.experiment.claims[0], arm, widened_intervals)
    interval = verdict.deciding.interval
    assert (verdict.status, round(interval.low), round(interval.high)) == ("inconclusive", -68, 70)


@pytest.mark.parametrize(("needs_all", "status"), [(True, "fails"), (False, "supported")])
def test_one_comparison_is_enough_where_the_claim_says_so(needs_all, status):
    data = view({"x": [5, 5.1, 5.2], "y": [0, 0, 0], "z": [9, 9, 9]})
    claim = Claim("", "", beats("x", "yz", "return"), needs_all=needs_all)
    assert judge(claim, data).status == status


@pytest.mark.parametrize(("deviation", "status"), [(0.1, "not replicated"), (10, "inconclusive")])
def test_the_first_rule_uses_the_papers_own_spread_where_it_gives_one(deviation, status):
    means = [Published({"method": "x"}, "return", 9), Published({"method": "y"}, "return", 0)]
    spreads = [Published({"method": method}, "return_sd", deviation) for method in "xy"]
    data = view({"x": [0, 1, -1, 0.5], "y": [0] * 4}, published=means + spreads)
    assert judge(X_BEATS_Y, data, widened_intervals).status == status


@pytest.mark.parametrize(
    ("source", "metric", "scale", "standing"),
    [
        ("5.1", "return", "paper", "verdict"),
        ("5.1", "return", "small", "indication"),
        ("5.1", "select_seconds", "paper", "indication"),
        ("ours", "return", "paper", "ours"),
    ],
)
def test_only_a_papers_claim_at_its_scale_gets_a_verdict(source, metric, scale, standing):
    claim = Claim("", source, (Ratio({"method": "x"}, {"method": "y"}, metric),))
    data = view({"x": [5, 5.1], "y": [1, 1]}, scale=scale)
    assert judge(claim, data).standing == standing


def test_the_survivors_of_a_failure_decide_nothing():
    data = view({"x": [5, 5.1, 5], "y": [0] * 3})
    failure = data.records[0] | {"seed": 3, "error": "diverged"}
    assert judge(X_BEATS_Y, replace(data, failures=[failure])).status == "inconclusive"


@pytest.mark.parametrize(("seeds", "status"), [(3, "supported"), (4, "not run")])
def test_a_registered_study_needs_all_of_its_seeds(seeds, status):
    data = view({"x": [5, 5.1, 5], "y": [0] * 3})
    registered = replace(data.experiment, registered=True, seeds=seeds)
    assert judge(X_BEATS_Y, replace(data, experiment=registered)).status == status


@pytest.mark.parametrize(
    ("better", "status"),
    [({}, "not run"), ({"f1": "higher"}, "supported"), ({"f1": "lower"}, "fails")],
)
def test_an_unknown_metric_decides_nothing_until_its_task_says_which_way_is_better(better, status):
    data = view({"x": [5, 5.1], "y": [0, 0]})
    records = [record | {"metrics": {"f1": record["metrics"]["return"]}} for record in data.records]
    claim = Claim("", "", beats("x", "y", "f1"))
    assert judge(claim, replace(data, records=records, better=better)).status == status


def test_the_margin_is_of_the_baseline_on_the_paired_seeds():
    data = view({"x": 10 + NOISE, "y": [10] * 5 + [1e6]})
    assert judge(X_BEATS_Y, data).status == "inconclusive"


def test_a_registered_claim_does_not_fail_while_another_comparison_lacks_seeds():
    data = view({"x": NOISE, "y": [9] * 5, "z": [0] * 4})
    data = replace(data, experiment=replace(data.experiment, registered=True, seeds=5))
    assert judge(Claim("", "", beats("x", "yz", "return")), data).status == "not run"
