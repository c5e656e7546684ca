"""Figures of results. Each kind draws on a canvas, and says in a caption how to read it."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..records.views import View
from ..spec.experiment import Figure, Where
from ..spec.intervals import Interval, mean_interval
from .labels import describe
from .style import (
    Canvas,
    label_rows,
    method_style,
    panel_per,
    panels,
    plot_interval,
    shared_legend,
    tick_values,
)


def _panel_places(view: View, axis: str | None) -> list[dict[str, Any]]:
    return [{axis: value} for value in view.values(axis)] or [{}] if axis else [{}]


def plot_band(axes: Any, samples: dict[Any, dict[int, float]], style: dict[str, Any]) -> None:
    """From each x's values by seed."""
    intervals = {x: mean_interval(list(own.values())) for x, own in samples.items() if own}
    draw_intervals(axes, intervals, style)


def draw_intervals(
    axes: Any, intervals: Mapping[Any, Interval | None], style: dict[str, Any]
) -> None:
    if points := {x: interval for x, interval in intervals.items() if interval}:
        axes.plot(list(points), [point.estimate for point in points.values()], marker="o", **style)
        bounds = np.array([(point.low, point.high) for point in points.values()]).T
        axes.fill_between(list(points), *bounds, color=style["color"], alpha=0.1, linewidth=0)


def lines(view: View, figure: Figure) -> Canvas:
    """Means over seeds. A band is the 95% interval of the paired difference from the reference
    method or, if there is just one method, from its first point.
    """
    rows, columns = _panel_places(view, figure.rows), _panel_places(view, figure.columns)
    canvas, grid = panels(len(rows), len(columns), sharey=figure.columns == "K" and "row")
    xs, methods = view.values(figure.x), view.values("method")
    numeric = all(isinstance(x, int | float) for x in xs)
    for axes, (row, column) in zip(grid.flat, itertools.product(rows, columns), strict=True):
        for method in methods:
            samples = {}
            for x in xs:
                where = {**figure.where, **row, **column, "method": method, figure.x: x}
                base = {"method": view.reference} if len(methods) > 1 else {figure.x: xs[0]}
                samples[x if numeric else str(x)] = _paired_about_mean(
                    view, where, base, figure.metric
                )
            plot_band(axes, samples, method_style(view, method))
        axes.set(title=describe(view, row | column), xlabel=figure.x)
        if numeric and figure.x != "step" and xs:
            tick_values(axes, xs, min(xs) > 0 and max(xs) / min(xs) > 50)
    for axes in grid[:, 0]:
        axes.set_ylabel(view.metric(figure.metric).title)
    shared_legend(canvas)
    return canvas


def _paired_about_mean(view: View, where: Where, base: Where, metric: str) -> dict[int, float]:
    """Values that have the cell's mean, and the spread of its differences from `base`."""
    own, other = view.paired(where, {**where, **base}, metric)
    if len(own) < len(values := view.by_seed(where, metric)) or not values:
        return values
    return dict(enumerate(own - other + other.mean()))


def differences(view: View, figure: Figure) -> Canvas:
    """Differences paired by seed, with 95% intervals."""
    places = [{"task": task} for task in view.tasks] + [{}] * (len(view.tasks) > 1)
    rivals = [method for method in view.values("method") if method != figure.where["method"]]
    canvas, grid = panels(1, 1, height=0.7 + 0.085 * len(places) * (len(rivals) + 1))
    axes = grid[0, 0]
    for row, place in enumerate(places):
        for i, rival in enumerate(rivals):
            a, b = view.paired(place | dict(figure.where), place | {"method": rival}, figure.metric)
            if len(a):
                height = row + (i - (len(rivals) - 1) / 2) * 0.75 / len(rivals)
                plot_interval(axes, mean_interval(a - b), height, **method_style(view, rival))
    label_rows(axes, [place.get("task", "Average").replace("-", "\n", 1) for place in places])
    metric = view.metric(figure.metric).title
    axes.set_xlabel(f"{metric}: {describe(view, figure.where)} minus the method")
    shared_legend(canvas)
    return canvas


def forest(view: View, figure: Figure) -> Canvas:
    """Each method's difference from the reference, paired by seed, with its 95% interval."""
    methods, reference = view.values("method"), {"method": view.reference}
    canvas, grid = panel_per(view.tasks, 0.9 + 0.22 * len(methods), sharey=True)
    for axes, task in zip(grid, view.tasks, strict=True):
        metric, place = figure.metric or view.headline(task), {**figure.where, "task": task}
        styles = [method_style(view, method) for method in methods]
        for row, (method, style) in enumerate(zip(methods, styles, strict=True)):
            a, b = view.paired(place | {"method": method}, place | reference, metric)
            if len(a):
                plot_interval(axes, mean_interval(a - b), row, color=style["color"])
        label_rows(axes, [style["label"] for style in styles])
        axes.locator_params(axis="x", nbins=4)
        axes.set_xlabel(f"{view.metric(metric).title}, minus {describe(view, reference)}'s")
    return canvas


def selection(view: View, figure: Figure) -> Canvas:
    """The first seed's probabilities s, and its selected steps as dots.

    Grey is a histogram of the steps that all seeds selected.
    """
    canvas, grid = panel_per(view.tasks, height=2.0, sharey=True)
    colour = method_style(view, "sewa")["color"]
    for axes, task in zip(grid, view.tasks, strict=True):
        axes.set(xlabel="step", ylim=(0, 1.12))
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
    for axes in grid[::3]:
        axes.set_ylabel("s")
    return canvas


def tradeoff(view: View, figure: Figure) -> Canvas:
    """Each method's mean result, with its 95% interval, against its time for selection."""
    canvas, grid = panel_per(view.tasks)
    for axes, task in zip(grid, view.tasks, strict=True):
        metric = figure.metric or view.headline(task)
        for method, marker in zip(view.values("method"), itertools.cycle("os^Dv")):
            where = {"task": task, "method": method}
            if values := list(view.by_seed(where, metric).values()):
                seconds = np.mean(list(view.by_seed(where, "select_seconds").values()) or [0])
                interval = mean_interval(values)
                half = interval.high - interval.estimate if interval.bounded else None
                style = method_style(view, method)
                axes.errorbar(seconds, interval.estimate, half, fmt=marker, elinewidth=0.6, **style)
        axes.set_xscale("symlog", linthresh=0.1, linscale=0.4)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set(xlabel="seconds of selection", ylabel=view.metric(metric).title)
    shared_legend(canvas)
    return canvas
