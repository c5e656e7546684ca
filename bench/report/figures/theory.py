"""Figures that test the theory: stability against its bounds, and the loss surface."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...records.views import View
from ...spec.experiment import Figure
from .style import Canvas, method_style, panels, plot_means, shared_legend

AXES = {"steps": "T", "k": "k", "n": "n"}
MARKERS = "osD^vP*X"


def bounds(view: View, figure: Figure) -> Canvas:
    """Means over seeds with 95% intervals. Dashed lines are the convex bounds of Table 1."""
    canvas, grid = panels(2, len(AXES), height=2.5, sharey="row")
    for row, metric in zip(grid, ("divergence", "gap"), strict=True):
        row[0].set_ylabel(view.metric(metric).title)
        for axes, axis in zip(row, AXES, strict=True):
            _plot_against_bounds(axes, view, figure, metric, axis)
    shared_legend(canvas)
    return canvas


def _plot_against_bounds(axes: Any, view: View, figure: Figure, metric: str, axis: str) -> None:
    xs = view.values(axis)
    for method in view.values("method"):
        measured = {}
        mean_bounds = {}
        for x in xs:
            where = {**figure.where, "method": method, axis: x}
            measured[x] = view.by_seed(where, metric).values()
            limits = view.by_seed(where, "bound")
            if limits:
                mean_bounds[x] = np.mean(list(limits.values()))
        style = method_style(view, method)
        plot_means(axes, measured, style)
        axes.plot(list(mean_bounds), list(mean_bounds.values()), "--", color=style["color"], lw=0.8)

    fixed = [f"{symbol} = {figure.where[name]}" for name, symbol in AXES.items() if name != axis]
    axes.set(xlabel=AXES[axis], title=", ".join([figure.where["task"], *fixed]))
    if any(np.any(np.greater(line.get_ydata(), 0)) for line in axes.lines):
        axes.set(xscale="log", yscale="log")
        axes.set_xticks(xs, map(str, xs))
        axes.set_xticks([], minor=True)
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("")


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
        same_seed = [record for record in records if record["seed"] == first["seed"]]
        _plot_solutions(axes, view, same_seed)
        axes.grid(visible=False)
        title = f"{task}: {plane['energy']:.0%} of the path's energy"
        axes.set(title=title, xlabel="first direction", ylabel="second direction")
    shared_legend(canvas)
    return canvas


def _plot_solutions(axes: Any, view: View, records: Sequence[Any]) -> None:
    places = {record["method"]: record["landscape"]["place"] for record in records}
    methods = [method for method in view.values("method") if method in places]
    for method, marker in zip(methods, itertools.cycle(MARKERS)):
        style = method_style(view, method)
        axes.plot(*places[method], marker, ms=7, markeredgecolor="white", mew=0.6, **style)
