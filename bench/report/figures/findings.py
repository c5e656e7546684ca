"""The figure at the front of a report: what averaging and selection gain on each task."""

from typing import Any

from ..findings import AVERAGING, SELECTING, SOLVING, Findings, Pair, Row
from .style import COLOURS, Canvas, label_rows, panels, plot_interval, shared_legend

CAPTION = (
    "Gains in each task's own metric at the end of training, in percent, paired by seed, with 95% "
    "intervals that aren't corrected for their number. Where K varies, it is the mean over K."
)


def forest(findings: Findings) -> Canvas:
    """Draw a row for each task, with the gain of a plain mean and that of learned selection."""
    rows = findings.rows
    canvas, grid = panels(1, 2, height=1.1 + 0.26 * len(rows), sharey=True)
    left, right = grid[0]
    _plot_gains(left, rows, AVERAGING, "LAWA", shift=0.0)
    _plot_gains(right, rows, SELECTING, "SeWA", shift=-0.15)
    _plot_gains(right, rows, SOLVING, "Newton", shift=0.15)
    for axes in (left, right):
        label_rows(axes, [row.name for row in rows])
    left.set(title="A plain mean", xlabel="% better than the last checkpoint")
    right.set(title="Learned selection", xlabel="% better than LAWA")
    shared_legend(canvas)
    return canvas


def _plot_gains(axes: Any, rows: list[Row], pair: Pair, name: str, shift: float) -> None:
    method, _ = pair
    for height, row in enumerate(rows):
        gain = row.gain(pair)
        if gain:
            plot_interval(axes, gain, height + shift, color=COLOURS[method], label=name)
