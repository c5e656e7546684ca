"""Figures of results. Each kind draws on a canvas, and says in a caption how to read it."""

import itertools
from typing import Any

import numpy as np

from ..records.views import View
from ..spec.experiment import Figure
from ..spec.intervals import mean_interval
from .labels import describe, label
from .style import Canvas, method_style, panels, shared_legend


def _panel_places(view: View, axis: str | None) -> list[dict[str, Any]]:
    return [{axis: value} for value in view.values(axis)] or [{}] if axis else [{}]


def plot_band(axes: Any, samples: dict[Any, dict[int, float]], style: dict[str, Any]) -> None:
    """From each x's values by seed."""
    if points := {x: mean_interval(list(own.values())) for x, own in samples.items() if own}:
        axes.plot(list(points), [point.estimate for point in points.values()], marker="o", **style)
        bounds = np.array([(point.low, point.high) for point in points.values()]).T
        axes.fill_between(list(points), *bounds, color=style["color"], alpha=0.1, linewidth=0)


def lines(view: View, figure: Figure) -> Canvas:
    """Means over seeds, with 95% intervals as bands."""
    rows, columns = _panel_places(view, figure.rows), _panel_places(view, figure.columns)
    canvas, grid = panels(len(rows), len(columns), sharey=figure.columns == "K" and "row")
    xs = view.values(figure.x)
    numeric = all(isinstance(x, int | float) for x in xs)
    for axes, (row, column) in zip(grid.flat, itertools.product(rows, columns), strict=True):
        for method in view.values("method"):
            where = {**figure.where, **row, **column, "method": method}
            samples = {x: view.by_seed(where | {figure.x: x}, figure.metric) for x in xs}
            named = {x if numeric else str(x): own for x, own in samples.items()}
            plot_band(axes, named, method_style(view, method))
        axes.set(title=describe(view, row | column), xlabel=figure.x)
        if numeric and figure.x != "step" and xs:
            if min(xs) > 0 and max(xs) / min(xs) > 50:
                axes.set_xscale("log")
            axes.set_xticks(xs, [f"{x:g}" for x in xs])
            axes.set_xticks([], minor=True)
    for axes in grid[:, 0]:
        axes.set_ylabel(view.metric(figure.metric).title)
    shared_legend(canvas)
    return canvas


def differences(view: View, figure: Figure) -> Canvas:
    """Differences paired by seed, with 95% intervals."""
    places = [{"task": task} for task in view.tasks] + [{}] * (len(view.tasks) > 1)
    rivals = [method for method in view.values("method") if method != figure.where["method"]]
    canvas, grid = panels(1, 1, height=0.9 + 0.09 * len(places) * (len(rivals) + 1))
    axes = grid[0, 0]
    for row, place in enumerate(places):
        for i, rival in enumerate(rivals):
            a, b = view.paired(place | dict(figure.where), place | {"method": rival}, figure.metric)
            if len(a):
                interval = mean_interval(a - b)
                half = interval.high - interval.estimate if interval.bounded else None
                height = row + (i - (len(rivals) - 1) / 2) * 0.75 / len(rivals)
                axes.errorbar(
                    interval.estimate, height, xerr=half, fmt="o", **method_style(view, rival)
                )
    axes.axvline(0, color="#555555", linewidth=0.8)
    axes.set_yticks(range(len(places)), [place.get("task", "Average") for place in places])
    axes.invert_yaxis()
    axes.grid(visible=False, axis="y")
    metric = view.metric(figure.metric).title
    axes.set_xlabel(f"{metric}: {describe(view, figure.where)} minus the method")
    shared_legend(canvas)
    return canvas


def selection(view: View, figure: Figure) -> Canvas:
    """The first seed's probabilities s, and its selected steps as dots.

    Grey is a histogram of the steps that all seeds selected.
    """
    columns = min(3, len(view.tasks))
    canvas, grid = panels(-(-len(view.tasks) // columns), columns, height=2.0, sharey=True)
    colour = method_style(view, "sewa")["color"]
    for axes, task in zip(grid.flat, view.tasks, strict=False):
        axes.set(title=task, xlabel="step", ylim=(0, 1.12))
        records = [r for r in view.select({**figure.where, "task": task}) if "selected" in r]
        if not records:
            continue
        first = min(records, key=lambda record: record["seed"])
        k, stride = first["params"]["k"], first["params"]["stride"]
        steps = first["step"] - stride * np.arange(k)[::-1]
        chosen = [step for record in records for step in record.get("selected", ())]
        counts, edges = np.histogram(chosen, min(20, k), (steps[0] - 0.5, steps[-1] + 0.5))
        axes.stairs(counts / counts.max(), edges, fill=True, color="#DDDDDD")
        s = first.get("details", {}).get("probabilities", {})
        axes.vlines(steps[[int(i) for i in s]], 0, list(s.values()), color=colour, linewidth=0.8)
        own = first.get("selected", ())
        axes.plot(own, [1.06] * len(own), "o", color=colour, ms=2.5)
    for axes in grid[:, 0]:
        axes.set_ylabel("s")
    for axes in grid.flat[len(view.tasks) :]:
        axes.remove()
    return canvas


def tradeoff(view: View, figure: Figure) -> Canvas:
    """Each method's mean result, with its 95% interval, against its time for selection."""
    columns = min(3, len(view.tasks))
    canvas, grid = panels(-(-len(view.tasks) // columns), columns)
    for axes, task in zip(grid.flat, view.tasks, strict=False):
        records = view.select({"task": task})
        metric = figure.metric or next((next(iter(r["metrics"])) for r in records), "")
        for method in view.values("method"):
            where = {"task": task, "method": method}
            if values := list(view.by_seed(where, metric).values()):
                seconds = np.mean(list(view.by_seed(where, "select_seconds").values()) or [0])
                interval = mean_interval(values)
                half = interval.high - interval.estimate if interval.bounded else None
                style = method_style(view, method)
                axes.errorbar(seconds, interval.estimate, half, fmt="o", elinewidth=0.6, **style)
        axes.set_xscale("symlog", linthresh=0.1, linscale=0.4)
        axes.xaxis.set_major_formatter("{x:g}")
        title = label(view, "task", task)
        axes.set(title=title, xlabel="seconds of selection", ylabel=view.metric(metric).title)
    for axes in grid.flat[len(view.tasks) :]:
        axes.remove()
    shared_legend(canvas)
    return canvas
