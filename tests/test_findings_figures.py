"""The figures that docs/findings quotes are those of the committed records, by scipy."""

import itertools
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
RESNET = "overrides == '' and step == step.max()"
STRIDED_RESNET = "overrides == 'stem_stride=2' and step == step.max()"
TUNED = "sewa:t=0.3:lr=0.01"
BASELINES = ["sgd", "swa", "ema", "lawa", "random"]
PAPERS_LEAD = 67  # in Table 2, of SeWA over the best baseline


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


def running_losses(schedule):
    """A row for each seed, and a column for each model."""
    files = sorted((ROOT / "results/running/study").glob(f"*-{schedule}-*.json"))
    return pd.DataFrame([load(file)["losses"] for file in files])


def means_against_the_decay():
    decayed = running_losses("linear-to-zero")["last"]
    return [written(decayed - running_losses("constant")["8 means"], 3)]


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
    *(("figure3", RESNET, "accuracy", "sewa", rival, 2) for rival in ("swa", "ema", "lawa")),
    *(("figure3", f"{RESNET} and K == {K}", "accuracy", "sewa", "lawa", 2) for K in (10, 20, 50)),
    *(("figure3", STRIDED_RESNET, "accuracy", "sewa", rival, 2) for rival in ("swa", "ema")),
    ("table4", "", "accuracy", "sewa", "lawa", 2),
    ("figure4", "", "accuracy", "sewa", "ema", 2),
    ("figure4", "", "accuracy", "sewa", "lawa", 2),
    *(("figure4", f"K == {K}", "accuracy", "sewa", "lawa", 2) for K in (10, 20, 50)),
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
ON_THE_LEADERBOARD = [
    *sewa_minus("lawa", "power-ema"),
    *((method, "sewa") for method in ("twa", "decay", "search")),
    *((method, "decay") for method in ("settle", "schedule-free")),
    ("search-single", "search"),
]
for pair in ON_THE_LEADERBOARD:
    ADVICE.append(("leaderboard-d4rl", "", "return", *pair, 0))
    ADVICE.append(("leaderboard-d4rl", "", "loss", *pair, 2, True))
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


def text_of(page):
    return " ".join(page.read_text("utf-8").split())


@pytest.mark.parametrize(
    "page", sorted((ROOT / "docs/findings").glob("*.md")), ids=lambda p: p.stem
)
def test_every_interval_on_a_page_is_that_of_the_records(page):
    comparisons, others = PAGES[page.stem]
    computed = [interval(*comparison) for comparison in comparisons]
    for compute in others:
        computed += compute()
    text = re.sub(r" (nats|points) \[", " [", text_of(page))
    quoted = INTERVAL.findall(text)
    assert {one.replace("+", "") for one in quoted} == {one.replace("+", "") for one in computed}


def plus_minus(differences, digits=0):
    _, high = stats.ttest_1samp(differences, 0).confidence_interval()
    return f"{differences.mean():.{digits}f} ± {high - differences.mean():.{digits}f}"


def percent_above(experiment, metric, first, second, column="method", where=""):
    means = by_seed(experiment, where, metric, column).mean()
    return 100 * (means[first] / means[second] - 1)


def outcome(differences, margin):
    """The decision of docs/confirm.md, for one of five comparisons."""
    if stats.ttest_1samp(differences, 0, alternative="greater").pvalue < 0.05:
        return "ahead"
    if stats.ttest_1samp(differences, 0).confidence_interval(0.99).high < 0:
        return "behind"
    low, high = stats.ttest_1samp(differences, 0).confidence_interval(0.98)
    return "equivalent" if -margin < low and high < margin else "undecided"


def overview_phrases():
    arms = [by_seed("confirm", arm, "return") for arm in (BUILTIN, POLICIES)]
    for method in ("sewa", TUNED):
        for rival in BASELINES:
            cells = []
            for means in arms:
                differences = means[method] - means[rival]
                word = outcome(differences, 0.01 * means[rival].mean())
                cells.append(f"{written(differences, 0)}, {word}")
            yield " | ".join(cells)
    margins = [0.01 * means[rival].mean() for means in arms for rival in BASELINES]
    yield f"1% of a baseline's return is {min(margins):.0f} to {max(margins):.0f}"

    means = by_seed("confirm", f"{BUILTIN} and task == 'hopper-medium-expert'", "return").mean()
    deficits = means["sgd"] - means.drop("sgd")
    yield f"behind SGD, by {deficits.min():.0f} to {deficits.max():.0f}"


def trial_phrases():
    for arm in ("trial-policies", "trial-builtin"):
        returns = by_seed(arm, "", "return")[["sewa", *BASELINES]].to_numpy()
        studies = returns[list(itertools.combinations(range(30), 3))].mean(axis=1)
        leads = studies[:, 0] - studies[:, 1:].max(axis=1)
        yield f"is best in {(leads > 0).mean():.1%}"
        yield f" in {(leads >= PAPERS_LEAD).mean():.1%}."
    yield f"last checkpoint returns {by_seed('trial-author', '', 'return')['sgd'].mean():.0f} there"
    yield f"LAWA's is {percent_above('trial-author', 'loss', 'lawa', 'sgd'):.1f}% above"
    yield f"SeWA's is {-percent_above('trial-author', 'loss', 'sewa', 'sgd'):.1f}% below"

    hopper = "task == 'hopper-medium-expert'"
    for experiment, where in [("trial-builtin", hopper), ("confirm", f"{BUILTIN} and {hopper}")]:
        means = by_seed(experiment, where, "return")
        yield f"by {plus_minus(means['sgd'] - means['lawa'])}"
    for arm in ("trial-author", "trial-builtin"):
        means = by_seed(arm, "", "return")
        yield plus_minus(means["twa"] - means["sewa"])


def running_means_phrases():
    schedules = ("constant", "cosine-to-a-tenth", "linear-to-zero")
    gains = [losses.rsub(losses["last"], axis=0) for losses in map(running_losses, schedules)]
    hindsight = [gain.filter(like="EMA").max(axis=1) for gain in gains]
    yield " | ".join(map(plus_minus, hindsight, (3, 4, 5)))
    rows = {name: name for name in ("3 checkpoints", "10 checkpoints", "2 means", "4 means")}
    rows |= {"8 means": "the default", "EMA 0.9": "decay of 0.9", "EMA 0.99": "decay of 0.99"}
    for model, row in rows.items():
        cells = []
        for gain, best in zip(gains, hindsight, strict=True):
            share = gain[model].mean() / best.mean()
            cells.append(f"{share:.0%}" if share >= 0 else "none")
        yield " | ".join([row, *cells])


def advice_phrases():
    yield from running_means_phrases()
    yield f"by {-percent_above('newton', 'loss', 'newton', 'lawa'):.2f}%, which is negligible"
    seconds = by_seed("leaderboard-d4rl", "", "select_seconds").mean()
    yield f"{seconds['newton'] / seconds['sewa']:.0%} of the default's on the leaderboard"


def tuning_phrases():
    tried = records("tuning-sewa").query("normalise")
    losses = tried.groupby(["t", "sewa.lr"]).validation_loss.mean()
    tuned = losses[0.3, 0.01]
    yield f"{1 - tuned / losses[1.0, 0.03]:.2%} below the default's"
    yield f"t = 0.1 is a further {1 - losses[0.1].min() / tuned:.2%} lower"
    longer = percent_above("tuning-iterations", "validation_loss", 3000, 1000, "max_iteration")
    yield f".md) {-longer:.2f}%"


def theory_phrases():
    means = records("figure1").groupby("method")[["top_eigenvalue", "perturbed_rise"]].mean()
    yield f"within about {(means.max() / means.min()).max() - 1:.0%} of each other"
    where = "task == 'twins-network' and method == 'sewa' and k == 200 and n == 200"
    divergence = by_seed("table1", where, "divergence", "steps")
    yield f"by {stats.gmean(divergence[4000] / divergence[250]) - 1:.0%} from T = 250 to 4,000"


PHRASES = {
    "README": overview_phrases,
    "trial": trial_phrases,
    "advice": advice_phrases,
    "tuning": tuning_phrases,
    "theory": theory_phrases,
}


@pytest.mark.parametrize("page", PHRASES)
def test_the_figures_without_an_interval_are_those_of_the_records(page):
    text = text_of(ROOT / "docs/findings" / f"{page}.md")
    assert [phrase for phrase in PHRASES[page]() if phrase not in text] == []
