"""Figures of results. Each kind draws on a canvas, and says in a caption how to read it."""

from typing import Any

import numpy as np

from ...records.record import Record
from ...records.views import View
from ...spec.claims import Where
from ...spec.experiment import Figure
from ...spec.intervals import mean_interval
from ..labels import describe
from .style import (
    GUIDE,
    PAPER,
    PAPER_LABEL,
    Canvas,
    label_rows,
    method_style,
    panel_per,
    plot_interval,
    row_styles,
    shared_legend,
)

MEAN = "mean of the tasks"


def differences(view: View, figure: Figure) -> Canvas:
    """One method minus each of the others, paired by seed, with 95% intervals as bars. Open
    diamonds, where there are any, are the paper's differences.
    """
    places: dict[str, Where] = {task: {"task": task} for task in view.tasks}
    if len(view.tasks) > 1:
        places = {MEAN: {}, **places}
    rivals = [method for method in view.values("method") if method != figure.where["method"]]
    styles = row_styles(view, rivals)
    canvas, grid = panel_per(list(places), _height(rivals), across=4, sharey=True)
    for axes, place in zip(grid, places.values(), strict=True):
        for row, (rival, style) in enumerate(zip(rivals, styles, strict=True)):
            a, b = {**place, **figure.where}, {**place, "method": rival}
            _plot_difference(axes, view, (a, b), figure.metric, row, style["color"])
            _plot_published(axes, view, (a, b), figure.metric, row)
        label_rows(axes, [style["label"] for style in styles])
        axes.set_xlabel(view.metric(figure.metric).title)
        axes.title.set_fontsize(6.5)  # four tasks' names share a line
    for axes in grid[::4]:
        axes.set_ylabel(f"{describe(view, figure.where)} minus")
    shared_legend(canvas)
    return canvas


def _height(rows: list[str]) -> float:
    return 0.9 + 0.18 * len(rows)


def _plot_difference(
    axes: Any, view: View, cells: tuple[Where, Where], metric: str, row: int, colour: str
) -> None:
    a, b = view.paired(*cells, metric)
    if len(a):
        plot_interval(axes, mean_interval(a - b), row, color=colour)


def _plot_published(
    axes: Any, view: View, cells: tuple[Where, Where], metric: str, row: int
) -> None:
    a, b = (view.published(cell, metric) for cell in cells)
    # Two forms of a method share the paper's one number, which says nothing of a gap.
    if view.as_published and a is not None and b is not None and a != b:
        axes.plot(a - b, row, color=GUIDE["color"], label=PAPER_LABEL, **PAPER)


def forest(view: View, figure: Figure) -> Canvas:
    """Each method's difference from the reference, paired by seed, with its 95% interval."""
    canvas, grid = panel_per(view.tasks, _height(view.values("method")), sharey=True)
    for axes, task in zip(grid, view.tasks, strict=True):
        _plot_gains(axes, view, figure, {**figure.where, "task": task})
    return canvas


def _plot_gains(axes: Any, view: View, figure: Figure, place: Where) -> None:
    metric = figure.metric or view.headline(place["task"])
    methods = view.values("method")
    reference: Where = {"method": view.reference}
    if figure.versus and figure.versus.get("method") in methods:
        reference = figure.versus
    styles = row_styles(view, methods)
    for row, (method, style) in enumerate(zip(methods, styles, strict=True)):
        cells = {**place, "method": method}, {**place, **reference}
        _plot_difference(axes, view, cells, metric, row, style["color"])
    label_rows(axes, [style["label"] for style in styles])
    axes.set_xlabel(f"{view.metric(metric).title}, minus {describe(view, reference)}'s")


def tradeoff(view: View, figure: Figure) -> Canvas:
    """Each method's difference from one of them, paired by seed, with its 95% interval. The last
    panel has the time that it takes to select, in the mean of the tasks. That leaves out any
    training of its own.
    """
    places: dict[str, Where] = {task: {"task": task} for task in view.tasks}
    if figure.metric and len(view.tasks) > 1:
        places = {MEAN: {}}
    methods = view.values("method")
    canvas, grid = panel_per([*places, "cost"], _height(methods), sharey=True)
    *for_gains, for_cost = grid
    for axes, place in zip(for_gains, places.values(), strict=True):
        _plot_gains(axes, view, figure, place)
    for row, (method, style) in enumerate(zip(methods, row_styles(view, methods), strict=True)):
        records = [record for record in view.records if record["method"] == method]
        seconds = [record["cost"].get("select_seconds", 0) for record in records]
        for_cost.barh(row, np.mean(seconds or [0]), 0.6, color=style["color"])
    for_cost.grid(visible=False, axis="y")
    for_cost.set_xlabel("seconds of selection")
    return canvas


def selection(view: View, figure: Figure) -> Canvas:
    """Which checkpoints SeWA selects. Lines are the first seed's probabilities s, and dots its
    selected steps. Grey is a histogram of all seeds' selected steps, with its tallest bar at 1.
    """
    canvas, grid = panel_per(view.tasks, height=2.0, sharey=True)
    colour = method_style(view, "sewa")["color"]
    for axes, task in zip(grid, view.tasks, strict=True):
        axes.set(xlabel="step", ylim=(0, 1.12))
        axes.locator_params(axis="x", nbins=3)
        records = view.select({**figure.where, "task": task})
        with_selection = [record for record in records if "selected" in record]
        if with_selection:
            _plot_selection(axes, with_selection, colour)
    for axes in grid[::3]:
        axes.set_ylabel("probability s")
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
