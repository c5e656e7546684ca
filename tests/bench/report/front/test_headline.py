from dataclasses import replace
from pathlib import Path

import pytest
from scipy import stats

from sewa.bench import load_results
from sewa.bench.records.loading import load_views
from sewa.bench.report.figures import front
from sewa.bench.report.front.headline import Headline

RESULTS = Path(__file__).parents[4] / "results"
EARLIER = ("table2", "trial-policies", "trial-builtin")


def views_of(*names):
    return [view for name in names for view in load_views(RESULTS / name)]


def confirmation(seeds):
    """The committed arms, as if that many seeds had been registered."""
    arms = views_of("confirm")
    return [replace(arm, experiment=replace(arm.experiment, seeds=seeds)) for arm in arms]


@pytest.fixture(scope="module")
def earlier():
    return views_of(*EARLIER)


def test_the_plot_has_a_paired_t_test_of_every_earlier_seed_on_one_source(earlier):
    sewa, ema = [], []
    for name in ("table2", "trial-builtin"):
        results = load_results(RESULTS / name).query("data == 'builtin-v1'")
        returns = results.pivot_table("return", "seed", "method")
        sewa += list(returns["sewa"])
        ema += list(returns["ema"])
    (axes,) = front.leads(Headline(earlier)).axes
    rows = [tick.get_text() for tick in axes.get_yticklabels()]
    bar = axes.collections[0].get_segments()[rows.index("SeWA minus EMA")]
    assert len(rows) == 5
    assert bar[:, 0] == pytest.approx(stats.ttest_rel(sewa, ema).confidence_interval())


def test_a_run_with_another_recipe_or_a_repeated_seed_adds_nothing(earlier):
    more = Headline([*earlier, *views_of("trial-author", "table2")])
    assert more.numbers() == Headline(earlier).numbers()


def test_an_unfinished_confirmation_is_not_looked_at(earlier):
    headline = Headline([*earlier, *confirmation(seeds=999)])
    assert headline.numbers() == Headline(earlier).numbers()
    assert "after the fact" in headline.answer()
    assert "no answer yet" in headline.answer()


def test_a_finished_confirmation_replaces_the_earlier_runs(earlier):
    headline = Headline([*earlier, *confirmation(seeds=5)])
    assert [finding.seeds for finding in headline.rows["EMA"]] == [5, 5]
    assert headline.answer().startswith("In `make confirm`, with 5 seeds")
    assert "after the fact" not in headline.footer
