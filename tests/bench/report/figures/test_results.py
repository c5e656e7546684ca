from pathlib import Path

import pytest
from matplotlib.colors import to_hex

from sewa.bench.records.loading import load_views
from sewa.bench.report.figures.drawing import PAINTERS

RESULTS = Path(__file__).parents[4] / "results"


@pytest.mark.parametrize("name", ["trial-builtin", "leaderboard-supervised"])
def test_a_figure_of_many_methods_has_at_most_eight_colours(name):
    view = load_views(RESULTS / name)[0]
    figure = view.experiment.figures[0]
    panel = PAINTERS[figure.kind](view, figure).axes[0]
    assert len(panel.containers) > 8
    assert len({to_hex(line.get_color()) for line in panel.lines}) <= 8
