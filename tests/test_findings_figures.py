"""The intervals that docs/findings quotes are those of the committed records, by scipy."""

from functools import cache
from pathlib import Path

import pytest
from scipy import stats

from sewa.bench import load_results

ROOT = Path(__file__).parents[1]
BUILTIN = "data == 'builtin-v1'"
POLICIES = "data == 'policies-2cf7c6'"
TUNED = "sewa:t=0.3:lr=0.01"
BASELINES = ["sgd", "swa", "ema", "lawa", "random"]


@cache
def records(experiment):
    found = load_results(ROOT / "results" / experiment)
    return found[~found.development]


def interval(experiment, where, metric, first, second, digits, as_percentage=False):
    """The paired difference in the mean over tasks, as the pages write it."""
    rows = records(experiment).query(where) if where else records(experiment)
    by_seed = rows.pivot_table(metric, "seed", "method")
    differences = (by_seed[first] - by_seed[second]).dropna()
    if as_percentage:
        differences *= 100 / by_seed[second].mean()
    low, high = stats.ttest_1samp(differences, 0).confidence_interval()
    unit = "%" if as_percentage else ""
    text = f"{differences.mean():+.{digits}f}{unit} [{low:+.{digits}f}, {high:+.{digits}f}]"
    return text.replace("-", "−")


def returns(experiment, where, pairs):
    return [(experiment, where, "return", first, second, 0) for first, second in pairs]


def sewa_minus(*rivals):
    return [("sewa", rival) for rival in rivals]


def held_out(pairs):
    found = []
    for arm in ("trial-builtin", "trial-policies"):
        found += [(arm, "", "loss", first, second, 2, True) for first, second in pairs]
    return found


OVERVIEW = [
    *returns("confirm-first", BUILTIN, sewa_minus(*BASELINES)),
    *returns("confirm-first", POLICIES, sewa_minus(*BASELINES)),
    *returns("confirm-first", f"{POLICIES} and task != 'hopper-medium-expert'", sewa_minus("swa")),
    *returns("table2", "data == 'builtin-v2'", sewa_minus("swa", "lawa")),
    *returns("table2", "data == 'd4rl-policies-v2'", sewa_minus("swa", "lawa")),
    *returns("trial-builtin", "", sewa_minus("swa", "lawa")),
    *returns("trial-policies", "", sewa_minus("swa", "lawa")),
    *returns("table10", "", sewa_minus("all")),
    ("figure3", "step == step.max()", "accuracy", "sewa", "swa", 2),
    ("figure3", "step == step.max()", "accuracy", "sewa", "ema", 2),
    ("figure3", "step == step.max()", "accuracy", "sewa", "lawa", 2),
    ("table4", "", "accuracy", "sewa", "lawa", 2),
    ("figure4", "", "accuracy", "sewa", "ema", 2),
    ("figure4", "", "accuracy", "sewa", "lawa", 2),
]
FURTHER = [("sewa-code", "lawa"), ("newton", "sewa")]
TRIAL = [
    *returns("trial-policies", "", [*sewa_minus(*BASELINES), *FURTHER]),
    *returns("trial-policies", "", [(TUNED, "sewa"), (TUNED, "ema")]),
    *returns("trial-author", "", [*sewa_minus("sgd", "lawa", "latest"), *FURTHER, ("swa", "sgd")]),
    *returns("trial-builtin", "", [*sewa_minus("sgd", "lawa"), (TUNED, "sewa"), *FURTHER]),
    *returns("trial-planted", "planted == 0.3", sewa_minus("lawa")),
]
ADVICE = [
    *held_out([("sewa", "lawa"), (TUNED, "lawa"), ("newton", "sewa"), ("newton", TUNED)]),
    ("anneal-methods", "", "loss", "decay-ema", "decay", 4),
]
for method in [
    "schedule-free",
    "settle",
    "settle:within=true",
    "cosine",
    "power-ema",
    "sewa",
    "wsm",
    "lawa",
]:
    ADVICE.append(("anneal-methods", "", "loss", method, "decay", 3))
for steps in (300, 1200, 4800):
    for pair in [("decay", "sgd"), ("power-ema", "decay"), ("settle", "decay")]:
        ADVICE.append(("anneal-length", f"steps == {steps}", "loss", *pair, 3))


@pytest.mark.parametrize(
    ("page", "comparisons"), [("README", OVERVIEW), ("trial", TRIAL), ("advice", ADVICE)]
)
def test_a_page_quotes_the_intervals_of_the_records(page, comparisons):
    text = " ".join((ROOT / "docs/findings" / f"{page}.md").read_text("utf-8").split())
    quoted = {comparison: interval(*comparison) for comparison in comparisons}
    assert {name: figure for name, figure in quoted.items() if figure not in text} == {}
