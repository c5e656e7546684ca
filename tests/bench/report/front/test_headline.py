from dataclasses import replace
from pathlib import Path

import pytest
from scipy import stats

from sewa.bench import load_results
from sewa.bench.records.loading import load_views
from sewa.bench.report.figures import front
from sewa.bench.report.front.headline import Headline

RESULTS = Path(__file__).parents[4] / "results"


@pytest.fixture(scope="module")
def table2():
    return load_views(RESULTS / "table2")


@pytest.fixture(scope="module")
def confirmation():
    return load_views(RESULTS / "confirm")


def test_the_plot_has_a_paired_t_test_of_the_finished_confirmation(table2, confirmation):
    results = load_results(RESULTS / "confirm").query("data == 'builtin-v2'")
    returns = results.pivot_table("return", "seed", "method")
    headline = Headline([*table2, *confirmation])
    (axes,) = front.leads(headline).axes
    rows = [tick.get_text() for tick in axes.get_yticklabels()]
    bar = axes.collections[0].get_segments()[rows.index("SeWA minus EMA")]
    expected = stats.ttest_rel(returns["sewa"], returns["ema"]).confidence_interval()
    assert (len(rows), len(returns)) == (10, 200)
    assert bar[:, 0] == pytest.approx(expected)
    assert headline.answer().startswith("`make confirm` has 200 seeds")


def test_an_unfinished_confirmation_is_not_looked_at(table2, confirmation):
    longer = [replace(arm, experiment=replace(arm.experiment, seeds=999)) for arm in confirmation]
    headline = Headline([*table2, *longer])
    assert headline.numbers() == Headline(table2).numbers()
    assert headline.answer().startswith("Table 2 on rollouts of the built-in policies: With 10")
    assert "no answer yet" in headline.answer()


def test_a_run_on_retired_data_answers_only_where_todays_has_none(confirmation):
    first = load_views(RESULTS / "confirm-first")
    assert Headline(first).arms == first
    assert Headline([*first, *confirmation]).arms == confirmation
