from sewa.bench.report.figures.style import panels, plot_bars
from sewa.bench.spec.intervals import Interval


def test_an_estimate_that_rounding_put_outside_its_interval_gets_no_bar():
    _, grid = panels(1, 1)
    plot_bars(grid[0, 0], {1: Interval(100 + 1e-13, 100, 100), 2: Interval(5)}, {"color": "red"})
    bars = grid[0, 0].collections[0].get_segments()
    assert all(abs(top - bottom) < 1e-9 for (_, bottom), (_, top) in bars)
