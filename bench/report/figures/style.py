"""One look for all figures, and one colour per method."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...records.views import View
from ...spec.claims import ALL
from ...spec.intervals import Interval
from ..labels import label

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Canvas
else:
    Canvas = Any  # a report that redraws nothing imports no matplotlib

COLOURS = {
    "sgd": "#222222",
    "sgd-own-bn": "#999999",
    "sgd-extended": "#666666",
    "swa": "#E69F00",
    "ema": "#009E73",
    "lawa": "#0072B2",
    "random": "#56B4E9",
    "sewa": "#D62728",
    "twa": "#CC79A7",
    "twa-layer": "#882255",
    "lookahead": "#9467BD",
    "slrla": "#999933",
    "slrla-code": "#556B2F",
    "all": "#44AA99",
    "topk": "#B8860B",
    "best": "#C49C94",
    "greedy": "#117733",
    "ema-tuned": "#66C2A5",
    "newton": "#6A3D9A",
    "search": "#FF7F0E",
    "swa-all": "#A67200",
    "polyak": "#E377C2",
    "adamw": "#332288",
    "sgd-own-lr": "#444444",
    "sewa-code": "#F08080",
    "latest": "#17BECF",
    "decay": "#000075",
    "decay-ema": "#7A7AD1",
    "cosine": "#808000",
    "schedule-free": "#B15928",
    "settle": "#E6550D",
    "power-ema": "#C51B7D",
    "wsm": "#8C510A",
    "extra-merge": "#DFC27D",
    "bema": "#A6D854",
    "swad": "#BC80BD",
    "search-random": "#FDBF6F",
    "search-single": "#B15928",
}
SPARE_COLOURS = ("#AA4499", "#BCBD22", "#332288", "#8C6D31", "#E377C2", "#7F3C8D", "#3969AC")
GUIDE: dict[str, Any] = {"color": "#555555", "linewidth": 0.8}  # a line at 0 or at 100%
PAPER: dict[str, Any] = {"marker": "D", "linestyle": "", "mfc": "none", "mew": 0.8, "ms": 4}
PAPER_LABEL = "the paper"
MOST_COLOURS = 8
ALWAYS_COLOURED = ("sgd", "swa", "ema", "lawa", "random", "sewa")
NEUTRAL = "#888888"
BAR_INCHES = 0.03
COLUMN_INCHES = 3.3  # of a two-column paper
PAGE_INCHES = 6.8
RC: Any = {
    "font.size": 7.5,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#E8E8E8",
    "legend.frameon": False,
    "legend.columnspacing": 1.0,
    "legend.handlelength": 1.5,
    "lines.markersize": 3,
    "lines.linewidth": 1.1,
    "pdf.fonttype": 42,
    "text.parse_math": False,  # names may be users' text
}


def method_style(view: View, method: str) -> dict[str, Any]:
    """A method's colour, and its label in a legend."""
    unlisted = [name for name in view.values("method") if name not in COLOURS]
    position = unlisted.index(method) if method in unlisted else 0
    colour = COLOURS.get(method, SPARE_COLOURS[position % len(SPARE_COLOURS)])
    name = label(view, "method", method)
    failed = view.failed_seeds({"method": method, "window": ALL})
    if failed:
        name += f" ({len(failed)} failed)"
    return {"color": colour, "label": name}


def row_styles(view: View, methods: Sequence[str]) -> list[dict[str, Any]]:
    """The styles of methods that are named by rows. Of many, only the paper's keep a colour."""
    styles = [method_style(view, method) for method in methods]
    if len(methods) > MOST_COLOURS:
        for method, style in zip(methods, styles, strict=True):
            if method not in ALWAYS_COLOURED:
                style["color"] = NEUTRAL
    return styles


def panels(
    rows: int, columns: int, height: float = 2.6, **sharing: Any
) -> tuple[Canvas, np.ndarray]:
    """A canvas with a grid of panels. One is a column wide, and several are a page wide.

    `height` is that of a row, without the legend and the footer.
    """
    from matplotlib.figure import Figure

    width = COLUMN_INCHES if columns == 1 else max(PAGE_INCHES, 1.7 * columns)
    canvas = Figure((width, 0.75 * height * rows), layout="constrained")
    return canvas, canvas.subplots(rows, columns, squeeze=False, **sharing)


def panel_per(
    names: list[str], height: float = 2.6, across: int = 3, **sharing: Any
) -> tuple[Canvas, list[Any]]:
    """A canvas with a titled panel for each name, up to `across` in a row."""
    columns = max(1, min(across, len(names)))
    rows = max(1, math.ceil(len(names) / columns))
    canvas, grid = panels(rows, columns, height, **sharing)
    for axes in grid.flat[len(names) :]:
        axes.remove()
    for axes, name in zip(grid.flat, names, strict=False):
        axes.set_title(name)
    return canvas, list(grid.flat[: len(names)])


def grow(canvas: Canvas, lines: int) -> None:
    """Make room for that many lines of small text."""
    canvas.set_figheight(canvas.get_figheight() + 0.15 * lines)


def shared_legend(canvas: Canvas) -> None:
    """Put one legend for all the panels above them."""
    handles = {}
    for axes in canvas.axes:
        lines, names = axes.get_legend_handles_labels()
        handles |= dict(zip(names, lines, strict=True))
    if PAPER_LABEL in handles:  # it follows the methods
        handles[PAPER_LABEL] = handles.pop(PAPER_LABEL)
    if handles:
        inches = [0.38 + 0.058 * len(name) for name in handles]
        width = canvas.get_figwidth()
        columns = len(inches) if sum(inches) <= width else max(1, int(width / max(inches)))
        canvas.legend(handles.values(), handles.keys(), loc="outside upper center", ncols=columns)
        grow(canvas, math.ceil(len(handles) / columns))


def tick_values(axes: Any, xs: list[Any], logarithmic: bool) -> None:
    """Put a tick at each of these values of x, and nowhere else."""
    if logarithmic:
        axes.set_xscale("log")
    axes.set_xticks(xs, [f"{x:g}" for x in xs])
    axes.set_xticks([], minor=True)


def plot_interval(axes: Any, interval: Interval, height: float, **style: Any) -> None:
    """Draw an interval as a horizontal bar."""
    axes.errorbar(interval.estimate, height, xerr=interval.half_width, fmt="o", **style)


def plot_bars(
    axes: Any, intervals: Mapping[Any, Interval], style: dict[str, Any], shift: float = 0
) -> None:
    """Draw a line through the estimate at each x, with its interval as a bar.

    `shift` moves the line sideways by that many bars' widths, so that bars don't hide each other.
    """
    from matplotlib.transforms import ScaledTranslation

    if not intervals:
        return
    estimates = [interval.estimate for interval in intervals.values()]
    errors = [_distances_to_ends(interval) for interval in intervals.values()]
    drawn = axes.errorbar(
        list(intervals), estimates, np.transpose(errors), marker="o", elinewidth=0.7, **style
    )
    offset = ScaledTranslation(shift * BAR_INCHES, 0, axes.figure.dpi_scale_trans)
    for part in drawn.get_children():
        part.set_transform(axes.transData + offset)


def _distances_to_ends(interval: Interval) -> tuple[float, float]:
    """Rounding may put an estimate just outside an interval that has no width."""
    if not interval.bounded:
        return 0, 0
    return max(0, interval.estimate - interval.low), max(0, interval.high - interval.estimate)


def label_rows(axes: Any, names: list[str]) -> None:
    """Name the rows of intervals that lie one below the other, and mark zero."""
    axes.axvline(0, **GUIDE)
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.grid(visible=False, axis="y")
    axes.locator_params(axis="x", nbins=4)
