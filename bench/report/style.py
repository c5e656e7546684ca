"""One look for all figures, and one colour per method."""

import zlib
from typing import TYPE_CHECKING, Any

import numpy as np

from ..records.views import View
from ..spec.experiment import ALL
from .labels import label

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Canvas
else:
    Canvas = Any  # a report that redraws nothing imports no matplotlib

COLOURS = {
    **{"sgd": "#222222", "sgd-own-bn": "#999999", "sgd-extended": "#666666"},
    **{"swa": "#E69F00", "ema": "#009E73", "lawa": "#0072B2", "random": "#56B4E9"},
    **{"sewa": "#D62728", "twa": "#CC79A7", "twa-layer": "#882255"},
    **{"lookahead": "#8C564B", "slrla": "#999933", "slrla-code": "#556B2F"},
    **{"all": "#44AA99", "topk": "#B8860B", "best": "#C49C94", "greedy": "#117733"},
    **{"ema-tuned": "#66C2A5", "newton": "#6A3D9A", "search": "#FF7F0E"},
    **{"swa-all": "#A67200", "polyak": "#E377C2", "adamw": "#332288", "sgd-own-lr": "#444444"},
    **{"sewa-code": "#F08080", "latest": "#17BECF"},
    **{"search-random": "#FDBF6F", "search-single": "#B15928"},
}
SPARE_COLOURS = ("#332288", "#AA4499", "#17BECF", "#BCBD22", "#E377C2", "#7F3C8D", "#3969AC")
RC: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#E8E8E8",
    "legend.frameon": False,
    "lines.markersize": 3.5,
    "lines.linewidth": 1.3,
    "pdf.fonttype": 42,
    "text.parse_math": False,  # names may be users' text
}


def method_style(view: View, method: str) -> dict[str, Any]:
    spare = SPARE_COLOURS[zlib.crc32(method.encode()) % len(SPARE_COLOURS)]
    name, failed = (
        label(view, "method", method),
        view.failed_seeds({"method": method, "window": ALL}),
    )
    return {
        "color": COLOURS.get(method, spare),
        "label": name + f" ({len(failed)} failed)" * bool(failed),
    }


def panels(
    rows: int, columns: int, height: float = 2.6, **sharing: Any
) -> tuple[Canvas, np.ndarray]:
    from matplotlib.figure import Figure

    canvas = Figure((max(6.4, 3.0 * columns), height * rows + 0.9), layout="constrained")
    return canvas, canvas.subplots(rows, columns, squeeze=False, **sharing)


def shared_legend(canvas: Canvas) -> None:
    handles = {}
    for axes in canvas.axes:
        lines, names = axes.get_legend_handles_labels()
        handles |= dict(zip(names, lines, strict=True))
    if handles:
        inches = [0.6 + 0.065 * len(name) for name in handles]
        width = canvas.get_figwidth()
        columns = len(inches) if sum(inches) <= width else max(1, int(width / max(inches)))
        canvas.legend(handles.values(), handles.keys(), loc="outside upper center", ncols=columns)
