from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from made_up import view
from scipy import stats

from sewa.bench.records.answers import PublishedLead, answer
from sewa.bench.records.loading import load_views
from sewa.bench.records.resampling import resampled
from sewa.bench.records.verdicts import judge, widened_intervals
from sewa.bench.spec.claims import Claim, GainsMore, Ratio, Smoother, Sooner, Wins, beats
from sewa.bench.spec.experiment import Lookalike, Published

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


def simulated_statuses(trial, leads, studies=400, seeds=200):
    """The share of each verdict on `BEATS_ALL`, where SeWA truly has those leads."""
    mean, covariance, _ = trial
    rng, counts = np.random.default_rng(0), Counter()
    for _ in range(studies):
        returns = rng.multivariate_normal(mean - np.array([0, *leads]), covariance, seeds).T
        data = view(dict(zip(("sewa", *BASELINES), returns, strict=True)))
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
    rng, claim = np.random.default_rng(0), Claim("", "", beats("x", "abcde", "return"))
    statuses = [
        judge(claim, view({method: rng.normal(size=3) for method in "xabcde"})).status
        for _ in range(1000)
    ]
    assert statuses.count("fails") <= 0.035 * 1000


def test_the_answers_are_those_of_scipys_tests():
    for leads in np.random.default_rng(0).normal(0.3, 1, (200, 12)):
        answers = answer(leads, baseline=100, margin=0.01)
        assert (answers.lead != "no clear lead") == (stats.ttest_1samp(leads, 0).pvalue < 0.05)
        above = stats.ttest_1samp(leads, -1, alternative="greater").pvalue
        below = stats.ttest_1samp(leads, 1, alternative="less").pvalue
        assert (answers.equivalent_within == 0.01) == (max(above, below) < 0.05)


@pytest.mark.parametrize(
    ("lead", "baseline", "status", "reason"),
    [
        (5, 10, "supported", ""),
        (5, 1000, "supported", "small: within ±1%"),
        (0.85, 10, "supported", "by one-sided tests, though not by the 95% interval"),
        (-5, 10, "fails", "behind"),
        (0, 1000, "fails", "equivalent within ±1%"),
        (0, 10, "inconclusive", "a lead of up to 0.98 is possible"),
    ],
)
def test_a_verdict_and_its_reason(lead, baseline, status, reason):
    paired = baseline + 5 * NOISE
    verdict = judge(X_BEATS_Y, view({"x": paired + lead + NOISE, "y": paired}))
    assert (verdict.status, verdict.deciding.reason) == (status, reason)


def test_a_claim_on_all_tasks_is_not_run_without_one_of_them():
    assert judge(X_BEATS_Y, view({"x": 5 + NOISE, "y": NOISE}, ("a", "b"))).status == "not run"


@pytest.mark.parametrize(
    ("paper", "size", "is_noise"),
    [
        (PublishedLead(0.5, seeds=3), "consistent", True),
        (PublishedLead(1.1, seeds=3), "smaller than published", True),
        (PublishedLead(9, seeds=3), "smaller than published", False),
        (PublishedLead(9, seeds=3, error=10), "smaller than published", True),
    ],
)
def test_a_lead_is_held_against_the_papers_and_that_against_its_own_noise(paper, size, is_noise):
    answers = answer(NOISE, 10, 0.01, paper)
    assert (answers.size, answers.paper_is_noise) == (size, is_noise)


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


def test_one_comparison_is_enough_where_the_claim_says_so():
    data = view({"x": [5, 5.1, 5.2], "y": [0, 0, 0], "z": [9, 9, 9]})
    comparisons = beats("x", "yz", "return")
    assert judge(Claim("", "", comparisons), data).status == "fails"
    assert judge(Claim("", "", comparisons, needs_all=False), data).status == "supported"


def test_wins_count_every_task_and_seed():
    data = view({"x": [[1, 1], [1, -9]], "y": np.zeros((2, 2))}, tasks=("a", "b"))
    claim = Claim("", "", (Wins({"method": "x"}, {"method": "y"}, "return"),))
    assert judge(claim, data).deciding.interval.estimate == 0.75


def test_the_first_rule_uses_the_papers_own_spread_where_it_gives_one():
    claim, returns = Claim("", "", beats("x", "y", "return")), {"x": [0, 1, -1, 0.5], "y": [0] * 4}

    def status(deviation):
        means = [Published({"method": m}, "return", v) for m, v in {"x": 9, "y": 0}.items()]
        spreads = [Published({"method": m}, "return_sd", deviation) for m in "xy"]
        return judge(claim, view(returns, published=means + spreads), widened_intervals).status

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
    assert statuses == ["not run", "supported", "fails"]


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
