from pathlib import Path

from sewa.bench import load_results
from sewa.bench.records.loading import load_views
from sewa.bench.report.figures import trial

RESULTS = Path(__file__).parents[4] / "results"


def ticks(name):
    (view,) = load_views(RESULTS / name)
    (axes,) = trial.gains(view, view.experiment.figures[0]).axes
    return [tick.get_text() for tick in axes.get_xticklabels()]


def test_a_control_that_changes_training_shows_how_unsteady_that_is():
    loss = load_results(RESULTS / "trial-rates").pivot_table("loss", "lr", "method")
    factors = loss["sgd"] / loss["lawa"]
    assert ticks("trial-rates") == [f"{lr:g}\n×{factor:.2f}" for lr, factor in factors.items()]


def test_a_control_that_leaves_training_alone_shows_only_its_values():
    assert ticks("trial-planted") == ["0", "0.1", "0.3"]
