from dataclasses import replace
from pathlib import Path

import pytest
from scipy import stats

from sewa.bench import load_results
from sewa.bench.records.loading import load_views
from sewa.bench.report.figures.lines import lines

RESULTS = Path(__file__).parents[4] / "results"


def drawn(view):
    return lines(view, view.experiment.figures[0]).axes


def committed(name):
    (view,) = (view for view in load_views(RESULTS / name) if not view.overrides)
    return view


def test_an_average_starts_when_it_holds_a_checkpoint():
    for means in drawn(committed("figure3"))[:3]:
        steps = {line.get_label(): list(line.get_xdata()) for line in means.lines}
        assert steps["SWA"] == [step for step in steps["SGD"] if step > 0.75 * steps["SGD"][-1]]


def test_a_bar_is_the_interval_of_a_paired_t_test():
    last = load_results(RESULTS / "figure3").query("overrides == '' and step == step.max()")
    for K, differences in zip((10, 20, 50), drawn(committed("figure3"))[3:], strict=True):
        (lawa,) = (bars for bars in differences.containers if bars.get_label() == "LAWA")
        accuracy = last[last["K"] == K].pivot(index="seed", columns="method", values="accuracy")
        expected = stats.ttest_rel(accuracy["lawa"], accuracy["sewa"]).confidence_interval()
        assert lawa.lines[2][0].get_segments()[-1][:, 1] == pytest.approx(expected)


@pytest.mark.parametrize("name", ["figure3", "figure4"])
def test_a_figure_has_a_panel_for_each_of_the_papers_values_of_k(name):
    titles = [axes.get_title() for axes in drawn(committed(name))]
    assert titles == ["K = 10", "K = 20", "K = 50"] * 2  # the means, and the differences


def test_an_accuracy_axis_ends_at_100():
    view = committed("figure6")
    records = [
        record | {"metrics": {"accuracy": 10.0 * record["window"]}} for record in view.records
    ]
    means, _ = drawn(replace(view, records=records))
    assert means.get_ylim()[1] == 100


@pytest.mark.parametrize(
    ("name", "published"), [("table7", [1389.28, 1390.52, 1399.12, 1414.08]), ("lookahead", [])]
)
def test_the_papers_values_are_drawn_only_at_its_scale(name, published):
    first_panel = drawn(committed(name))[0]
    diamonds = [line for line in first_panel.lines if line.get_marker() == "D"]
    assert [value for line in diamonds for value in line.get_ydata()] == published
