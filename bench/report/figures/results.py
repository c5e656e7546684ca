"""Figures of results. Each kind draws on a canvas, and says in a caption how to read it."""

import itertools
from typing import Any

import numpy as np

from ...records.record import Record
from ...records.views import View
from ...spec.claims import Where
from ...spec.experiment import Figure
from ...spec.intervals import mean_interval
from ..labels import describe
from .style import (
    Canvas,
    label_rows,
    method_style,
    panel_per,
    panels,
    plot_interval,
    plot_means,
    shared_legend,
    tick_values,
)


def lines(view: View, figure: Figure) -> Canvas:
    """Means over seeds. A band is the 95% interval of the paired difference from the reference
    method or, if there is just one method, from its first point.
    """
    rows = _panel_cells(view, figure.rows)
    columns = _panel_cells(view, figure.columns)
    canvas, grid = panels(len(rows), len(columns), sharey="row" if figure.columns == "K" else False)
    for axes, (row, column) in zip(grid.flat, itertools.product(rows, columns), strict=True):
        _plot_lines(axes, view, figure, row | column)
    for axes in grid[:, 0]:
        axes.set_ylabel(view.metric(figure.metric).title)
    shared_legend(canvas)
    return canvas


def _panel_cells(view: View, axis: str | None) -> list[dict[str, Any]]:
    """A cell for each value of the axis. Without any, there is one panel for everything."""
    if not axis:
        return [{}]
    return [{axis: value} for value in view.values(axis)] or [{}]


def _plot_lines(axes: Any, view: View, figure: Figure, panel: Where) -> None:
    xs = view.values(figure.x)
    methods = view.values("method")
    numeric = all(isinstance(x, int | float) for x in xs)
    for method in methods:
        samples = {}
        for x in xs:
            where = {**figure.where, **panel, "method": method, figure.x: x}
            base = {"method": view.reference} if len(methods) > 1 else {figure.x: xs[0]}
            position = x if numeric else str(x)
            samples[position] = _paired_about_mean(view, where, base, figure.metric)
        plot_means(axes, samples, method_style(view, method))
    axes.set(title=describe(view, panel), xlabel=figure.x)
    if numeric and figure.x != "step" and xs:
        tick_values(axes, xs, logarithmic=min(xs) > 0 and max(xs) / min(xs) > 50)


def _paired_about_mean(view: View, where: Where, base: Where, metric: str) -> list[float]:
    """Values that have the cell's mean, and the spread of its differences from `base`."""
    unpaired = list(view.by_seed(where, metric).values())
    values, baselines = view.paired(where, {**where, **base}, metric)
    if not unpaired or len(values) < len(unpaired):
        return unpaired
    return list(values - baselines + baselines.mean())


def differences(view: View, figure: Figure) -> Canvas:
    """Differences paired by seed, with 95% intervals."""
    places = [{"task": task} for task in view.tasks]
    if len(view.tasks) > 1:
        places.append({})  # the mean over tasks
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
    methods = view.values("method")
    reference = {"method": view.reference}
    canvas, grid = panel_per(view.tasks, 0.9 + 0.22 * len(methods), sharey=True)
    for axes, task in zip(grid, view.tasks, strict=True):
        metric = figure.metric or view.headline(task)
        place = {**figure.where, "task": task}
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
        records = view.select({**figure.where, "task": task})
        with_selection = [record for record in records if "selected" in record]
        if with_selection:
            _plot_selection(axes, with_selection, colour)
    for axes in grid[::3]:
        axes.set_ylabel("s")
    return canvas


def _plot_selection(axes: Any, records: list[Record], colour: str) -> None:
    first = min(records, key=lambda record: record["seed"])
    k = first["params"]["k"]
    steps = first["step"] - first["params"]["stride"] * np.arange(k)[::-1]

    chosen_by_any = [step for record in records for step in record.get("selected", ())]
    counts, edges = np.histogram(chosen_by_any, min(20, k), (steps[0] - 0.5, steps[-1] + 0.5))
    axes.stairs(counts / counts.max(), edges, fill=True, color="#DDDDDD")

    s = first.get("details", {}).get("probabilities", {})
    axes.vlines(steps[[int(i) for i in s]], 0, list(s.values()), color=colour, linewidth=0.8)

    chosen = first.get("selected", ())
    axes.plot(chosen, [1.06] * len(chosen), "o", color=colour, ms=2.5)


def tradeoff(view: View, figure: Figure) -> Canvas:
    """Each method's mean result, with its 95% interval, against its time for selection."""
    canvas, grid = panel_per(view.tasks)
    for axes, task in zip(grid, view.tasks, strict=True):
        metric = figure.metric or view.headline(task)
        for method, marker in zip(view.values("method"), itertools.cycle("os^Dv")):
            where = {"task": task, "method": method}
            values = list(view.by_seed(where, metric).values())
            if not values:
                continue
            seconds = np.mean(list(view.by_seed(where, "select_seconds").values()) or [0])
            mean = mean_interval(values)
            style = method_style(view, method)
            axes.errorbar(
                seconds, mean.estimate, mean.half_width, fmt=marker, elinewidth=0.6, **style
            )
        axes.set_xscale("symlog", linthresh=0.1, linscale=0.4)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set(xlabel="seconds of selection", ylabel=view.metric(metric).title)
    shared_legend(canvas)
    return canvas
