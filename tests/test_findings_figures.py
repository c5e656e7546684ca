"""The intervals that docs/findings quotes are those of the committed records, by scipy."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

from sewa.bench import load_results
from sewa.bench.report.studies import load

ROOT = Path(__file__).parents[1]
BUILTIN = "data == 'builtin-v2'"
POLICIES = "data == 'd4rl-policies-v2'"
TUNED = "sewa:t=0.3:lr=0.01"
BASELINES = ["sgd", "swa", "ema", "lawa", "random"]


@cache
def records(experiment):
    found = load_results(ROOT / "results" / experiment)
    return found[~found.development]


def by_seed(experiment, where, metric, column="method"):
    rows = records(experiment).query(where) if where else records(experiment)
    return rows.pivot_table(metric, "seed", column)


def written(differences, digits, unit=""):
    """The mean and its interval, as the pages write them."""
    low, high = stats.ttest_1samp(differences.dropna(), 0).confidence_interval()
    text = f"{differences.mean():+.{digits}f}{unit} [{low:+.{digits}f}, {high:+.{digits}f}]"
    return text.replace("-", "−")


def interval(experiment, where, metric, first, second, digits, as_percentage=False):
    """The paired difference of two methods, in the mean over tasks."""
    means = by_seed(experiment, where, metric)
    differences = means[first] - means[second]
    if as_percentage:
        return written(100 * differences / means[second].mean(), digits, "%")
    return written(differences, digits)


def share_of_the_decay(method):
    """Fieller's interval holds each r for which gain - r * the decay's gain may be zero."""
    losses = by_seed("anneal-methods", "", "loss")
    gain = losses["sgd"] - losses[method]
    full = losses["sgd"] - losses["decay"]
    share = gain.mean() / full.mean()

    def p_above_5_percent(r):
        return stats.ttest_1samp(gain - r * full, 0).pvalue - 0.05

    low = optimize.brentq(p_above_5_percent, share - 5, share)
    high = optimize.brentq(p_above_5_percent, share, share + 5)
    return f"{100 * share:.0f}% [{100 * low:.0f}, {100 * high:.0f}]"


def table7():
    means = by_seed("table7", "method == 'sewa'", "return", column="M")
    return [written(means[20] - means[1], 0)]


def rates():
    lowest, highest = records("trial-rates").lr.agg(["min", "max"])
    low, high = (by_seed("trial-rates", f"lr == {lr}", "return") for lr in (lowest, highest))
    return [written((high["sewa"] - high["lawa"]) - (low["sewa"] - low["lawa"]), 0)]


def whole_pool():
    means = by_seed("trial-rank", "", "return")
    logs = np.log(means["sewa"] / means["sewa:rank=full"])
    low, high = np.exp(stats.ttest_1samp(logs, 0).confidence_interval())
    return [f"{np.exp(logs.mean()):.3f} [{low:.3f}, {high:.3f}]"]


def means_against_the_decay():
    def losses(schedule, model):
        files = sorted((ROOT / "results/running/study").glob(f"*-{schedule}-*.json"))
        return pd.Series([load(file)["losses"][model] for file in files])

    return [written(losses("linear-to-zero", "last") - losses("constant", "8 means"), 3)]


def shares():
    return [share_of_the_decay(method) for method in (*BESIDE_THE_DECAY, "decay-ema")]


def returns(experiment, where, pairs):
    return [(experiment, where, "return", first, second, 0) for first, second in pairs]


def sewa_minus(*rivals):
    return [("sewa", rival) for rival in rivals]


def held_out(pairs):
    found = []
    for arm in ("trial-builtin", "trial-policies"):
        found += [(arm, "", "loss", first, second, 2, True) for first, second in pairs]
    return found


BOTH_FORMS = [*sewa_minus(*BASELINES), *((TUNED, rival) for rival in (*BASELINES, "sewa"))]
OVERVIEW = [
    *returns("confirm", BUILTIN, BOTH_FORMS),
    *returns("confirm", POLICIES, BOTH_FORMS),
    *returns("confirm", f"{POLICIES} and task != 'hopper-medium-expert'", sewa_minus("swa")),
    *returns("confirm", f"{BUILTIN} and task == 'hopper-medium'", sewa_minus("lawa")),
    *returns("confirm-first", "data == 'builtin-v1'", sewa_minus("swa", "lawa", "random")),
    *returns("confirm-first", "data == 'policies-2cf7c6'", sewa_minus("swa", "lawa")),
    *returns("table2", BUILTIN, sewa_minus("swa", "lawa")),
    *returns("table2", POLICIES, sewa_minus("swa", "lawa")),
    *returns("trial-builtin", "", sewa_minus("swa", "lawa")),
    *returns("trial-policies", "", sewa_minus("swa", "lawa")),
    *returns("table3", "K == 50", sewa_minus("swa", "ema", "lawa", "random")),
    *returns("table3", "K == 100", sewa_minus("swa", "ema", "lawa", "random")),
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
    ("anneal-methods", "", "loss", "sgd", "decay", 3),
    ("anneal-methods", "", "loss", "lawa", "sewa", 4),
    ("anneal-methods", "", "loss", "sewa", "power-ema", 4),
    ("anneal-methods", "", "loss", "settle:width=0", "settle", 3),
]
BESIDE_THE_DECAY = [
    "schedule-free",
    "settle",
    "settle:within=true",
    "cosine",
    "power-ema",
    "sewa",
    "wsm",
    "lawa",
]
for method in BESIDE_THE_DECAY:
    ADVICE.append(("anneal-methods", "", "loss", method, "decay", 3))
for steps in (300, 1200, 4800):
    for pair in [("decay", "sgd"), ("power-ema", "decay"), ("settle", "decay")]:
        ADVICE.append(("anneal-length", f"steps == {steps}", "loss", *pair, 3))
TUNING = [
    ("table12", "k == 100", "accuracy", "sewa", "twa", 2),
    (
        "slrla",
        "task == 'cifar100-resnet18' and scale == 'medium'",
        "accuracy",
        "slrla",
        "lookahead",
        2,
    ),
]
PAGES = {
    "README": (OVERVIEW, [table7]),
    "trial": (TRIAL, [rates, whole_pool]),
    "advice": (ADVICE, [shares, means_against_the_decay]),
    "tuning": (TUNING, []),
    "theory": ([], []),
}
INTERVAL = re.compile(r"[+−]?[\d.]+%? \[[+−]?[\d.]+, [+−]?[\d.]+\]")


@pytest.mark.parametrize(
    "page", sorted((ROOT / "docs/findings").glob("*.md")), ids=lambda p: p.stem
)
def test_every_interval_on_a_page_is_that_of_the_records(page):
    comparisons, others = PAGES[page.stem]
    computed = [interval(*comparison) for comparison in comparisons]
    for compute in others:
        computed += compute()
    text = re.sub(r" (nats|points) \[", " [", " ".join(page.read_text("utf-8").split()))
    quoted = INTERVAL.findall(text)
    assert {one.replace("+", "") for one in quoted} == {one.replace("+", "") for one in computed}
