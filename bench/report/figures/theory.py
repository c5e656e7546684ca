"""Figures that test the theory: stability against its bounds, and the loss surface."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...records.views import View
from ...spec.claims import Where
from ...spec.experiment import Figure
from ...spec.intervals import ratio_interval
from ..labels import label
from .style import GUIDE, Canvas, method_style, panels, plot_bars, shared_legend, tick_values

AXES = {"steps": "T", "k": "k", "n": "n"}
MARKERS = "osD^vP*X"


def bounds(view: View, figure: Figure) -> Canvas:
    """Stability against the steps T, the pool's size k and the number of examples n. The upper rows
    are means over seeds, and dashed lines, on the convex task, are each method's bound. The lowest
    row divides each method's distance by the reference's, seed by seed, with 95% intervals as bars.
    """
    canvas, grid = panels(3, len(AXES), height=2.1, sharey="row", sharex="col")
    for column, axis in zip(grid.T, AXES, strict=True):
        distances, gaps, ratios = column
        _plot_against_bounds(distances, view, figure, "divergence", axis)
        _plot_against_bounds(gaps, view, figure, "gap", axis)
        _plot_ratios(ratios, view, figure, axis)
        fixed = [f"{AXES[name]} = {figure.where[name]}" for name in AXES if name != axis]
        distances.set_title(", ".join([figure.where["task"], *fixed]))
        ratios.set_xlabel(AXES[axis])
        if view.values(axis):
            tick_values(ratios, view.values(axis), logarithmic=True)
    grid[0, 0].set_ylabel(view.metric("divergence").title)
    grid[1, 0].set_ylabel(view.metric("gap").title)
    grid[2, 0].set_ylabel(f"distance / {label(view, 'method', view.reference)}'s")
    shared_legend(canvas)
    return canvas


def _plot_against_bounds(axes: Any, view: View, figure: Figure, metric: str, axis: str) -> None:
    for method in view.values("method"):
        style = method_style(view, method)
        means = _means_along(view, {**figure.where, "method": method}, axis, metric)
        limits = _means_along(view, {**figure.where, "method": method}, axis, "bound")
        axes.plot(list(means), list(means.values()), marker="o", **style)
        axes.plot(list(limits), list(limits.values()), "--", color=style["color"], lw=0.8)
    if any(np.any(np.greater(line.get_ydata(), 0)) for line in axes.lines):
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("")


def _means_along(view: View, where: Where, axis: str, metric: str) -> dict[Any, float]:
    means = {}
    for x in view.values(axis):
        by_seed = view.by_seed({**where, axis: x}, metric)
        if by_seed:
            means[x] = float(np.mean(list(by_seed.values())))
    return means


def _plot_ratios(axes: Any, view: View, figure: Figure, axis: str) -> None:
    methods = [method for method in view.values("method") if method != view.reference]
    for position, method in enumerate(methods):
        ratios = {}
        for x in view.values(axis):
            cell = {**figure.where, "method": method, axis: x}
            distances, references = view.paired(
                cell, cell | {"method": view.reference}, "divergence"
            )
            if len(distances):
                ratios[x] = ratio_interval(distances, references)
        plot_bars(axes, ratios, method_style(view, method), position - (len(methods) - 1) / 2)
    axes.axhline(1, **GUIDE)


def landscape(view: View, figure: Figure) -> Canvas:
    """The first seed's training loss on the plane of the last k steps' two leading directions.

    The path (grey) and the solutions are projected onto it, so their own losses differ from the
    plane's. A title gives the share of the path's variance that lies in the plane.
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
        title = f"{task}, seed {first['seed']}: {plane['energy']:.0%} of the variance"
        axes.set(title=title, xlabel="first direction", ylabel="second direction")
    shared_legend(canvas)
    return canvas


def _plot_solutions(axes: Any, view: View, records: Sequence[Any]) -> None:
    places = {record["method"]: record["landscape"]["place"] for record in records}
    methods = [method for method in view.values("method") if method in places]
    for method, marker in zip(methods, itertools.cycle(MARKERS)):
        style = method_style(view, method)
        axes.plot(*places[method], marker, ms=7, markeredgecolor="white", mew=0.6, **style)
