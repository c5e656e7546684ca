"""Figures that test the theory: stability against its bounds, and the loss surface."""

import numpy as np

from ..records.views import View
from ..spec.experiment import Figure
from .figures import plot_band
from .style import Canvas, method_style, panels, shared_legend

AXES = {"steps": "T", "k": "k", "n": "n"}
MARKERS = "osD^vP*X"


def bounds(view: View, figure: Figure) -> Canvas:
    """Means over seeds with 95% intervals. Dashed lines are the convex bounds of Table 1."""
    canvas, grid = panels(2, len(AXES), height=2.5, sharey="row")
    for row, metric in zip(grid, ("divergence", "gap"), strict=True):
        row[0].set_ylabel(view.metric(metric).title)
        for axes, (axis, symbol) in zip(row, AXES.items(), strict=True):
            xs = view.values(axis)
            for method in view.values("method"):
                where, style = {**figure.where, "method": method}, method_style(view, method)
                plot_band(axes, {x: view.by_seed(where | {axis: x}, metric) for x in xs}, style)
                limits = {x: view.by_seed(where | {axis: x}, "bound") for x in xs}
                means = {x: np.mean(list(own.values())) for x, own in limits.items() if own}
                axes.plot(list(means), list(means.values()), "--", color=style["color"], lw=0.8)
            fixed = ", ".join(f"{s} = {figure.where[a]}" for a, s in AXES.items() if a != axis)
            axes.set(xlabel=symbol, title=f"{figure.where['task']}, {fixed}")
            if any(np.any(np.greater(line.get_ydata(), 0)) for line in axes.lines):
                axes.set(xscale="log", yscale="log")
                axes.set_xticks(xs, map(str, xs))
                axes.set_xticks([], minor=True)
                axes.yaxis.set_major_formatter("{x:g}")
                axes.yaxis.set_minor_formatter("")
    shared_legend(canvas)
    return canvas


def landscape(view: View, figure: Figure) -> Canvas:
    """The first seed's training loss on the plane of the last k steps' two leading directions.

    The path (grey) and the solutions are projected onto it, so their own losses differ from the
    plane's.
    """
    canvas, grid = panels(1, max(1, len(view.tasks)), height=3.0)
    canvas.set_figwidth(max(6.4, 4.4 * len(view.tasks)))
    for axes, task in zip(grid.flat, view.tasks, strict=False):
        records = [record for record in view.select({"task": task}) if "landscape" in record]
        surfaces = [record for record in records if "loss" in record["landscape"]]
        if not surfaces:
            continue
        first = min(surfaces, key=lambda record: record["seed"])
        plane = first["landscape"]
        filled = axes.contourf(plane["x"], plane["y"], plane["loss"], 14, cmap="bone_r", alpha=0.55)
        canvas.colorbar(filled, ax=axes, label="training loss")
        axes.plot(*np.transpose(plane["path"]), color="#666666", linewidth=0.8)
        places = {
            r["method"]: r["landscape"]["place"] for r in records if r["seed"] == first["seed"]
        }
        for i, method in enumerate(m for m in view.values("method") if m in places):
            marker, style = MARKERS[i % len(MARKERS)], method_style(view, method)
            axes.plot(*places[method], marker, ms=7, markeredgecolor="white", mew=0.6, **style)
        axes.grid(visible=False)
        title = f"{task}: {plane['energy']:.0%} of the path's energy"
        axes.set(title=title, xlabel="first direction", ylabel="second direction")
    shared_legend(canvas)
    return canvas
