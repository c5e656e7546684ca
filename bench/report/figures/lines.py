"""The figure of results along an axis, such as the steps of training or a swept setting."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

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
    method_style,
    panels,
    plot_bars,
    shared_legend,
    tick_values,
)

LAST_CHECKPOINTS = ("sgd", "sgd-own-bn")


def lines(view: View, figure: Figure) -> Canvas:
    """Means over seeds, and beside or below them differences that are paired by seed, with 95%
    intervals as bars. An average's line starts at the first point where it holds a checkpoint.
    Open diamonds, where there are any, are the paper's values.
    """
    rows = _panel_cells(view, figure.rows)
    columns = _panel_cells(view, figure.columns)
    if len(columns) == 1:
        canvas, grid = panels(len(rows), 2)
        for_means, for_differences = grid[:, :1], grid[:, 1:]
    else:
        canvas, grid = panels(2 * len(rows), len(columns), height=2.3)
        for_means, for_differences = grid[0::2], grid[1::2]

    for (i, row), (j, column) in itertools.product(enumerate(rows), enumerate(columns)):
        panel = Panel(view, figure, row | column)
        panel.plot_means(for_means[i, j])
        panel.plot_differences(for_differences[i, j])
        if j == 0:
            for_means[i, j].set_ylabel(view.metric(figure.metric).title)
            for_differences[i, j].set_ylabel(panel.difference_title)
    places = [row | column for row in rows for column in columns]
    for grid in (for_means, for_differences):
        _share_scales(list(grid.flat), [place.get("task") for place in places])
    shared_legend(canvas)
    return canvas


def _share_scales(panels: list[Any], tasks: list[str | None]) -> None:
    """Give the panels of each task one range."""
    for task in set(tasks):
        alike = [axes for axes, its in zip(panels, tasks, strict=True) if its == task]
        lows, highs = zip(*(axes.get_ylim() for axes in alike), strict=True)
        for axes in alike:
            axes.set_ylim(min(lows), max(highs))


def _panel_cells(view: View, axes: str | tuple[str, ...] | None) -> list[dict[str, Any]]:
    """A cell for each combination of the axes' values. Without any, there is one for everything."""
    names = [axes] if isinstance(axes, str) else axes or ()
    choices = [[(axis, value) for value in view.values(axis)] for axis in names]
    return [dict(choice) for choice in itertools.product(*filter(None, choices))]


@dataclass(frozen=True)
class Panel:
    """The part of a figure that holds at `place`, which gives values to its rows and columns."""

    view: View
    figure: Figure
    place: Where

    @property
    def xs(self) -> list[Any]:
        """The values along the horizontal axis."""
        return self.view.values(self.figure.x)

    @property
    def methods(self) -> list[str]:
        """The methods that are drawn: all, unless the figure names one."""
        named = self.figure.where.get("method")
        return [method for method in self.view.values("method") if named in (None, method)]

    @property
    def versus(self) -> Where:
        """What differences are from: the declared cell, the reference method or the first x."""
        declared = self.figure.versus
        if declared and all(value in self.view.values(axis) for axis, value in declared.items()):
            return declared
        if len(self.methods) > 1:
            return {"method": self.view.reference}
        return {self.figure.x: self.xs[0]} if self.xs else {}

    @property
    def difference_title(self) -> str:
        """The label of the differences' axis."""
        return f"minus {describe(self.view, self.versus)}"

    def plot_means(self, axes: Any) -> None:
        """Draw each method's mean at each x, and the paper's."""
        for method in self.methods:
            means = {}
            published = {}
            for x, cell in self._cells(method).items():
                means[x] = np.mean(list(self.view.by_seed(cell, self.figure.metric).values()))
                published[x] = self._published(cell)
            style = method_style(self.view, method)
            axes.plot(list(means), list(means.values()), marker="o", **style)
            _plot_published(axes, published, style["color"])
        self._label(axes)
        if self.view.metric(self.figure.metric).title.endswith("(%)"):
            low, high = axes.get_ylim()
            axes.set_ylim(max(low, 0), min(high, 100))

    def plot_differences(self, axes: Any) -> None:
        """Draw each method's paired difference from `versus` at each x, and the paper's."""
        self._label(axes)
        methods = self._compared_methods()
        for position, method in enumerate(methods):
            intervals = {}
            published = {}
            for x, cell in self._cells(method).items():
                base = {**cell, **self.versus}
                values, baselines = self.view.paired(cell, base, self.figure.metric)
                if len(values):
                    intervals[x] = mean_interval(values - baselines)
                first, second = self._published(cell), self._published(base)
                if first is not None and second is not None:
                    published[x] = first - second
            style = method_style(self.view, method)
            plot_bars(axes, intervals, style, shift=position - (len(methods) - 1) / 2)
            _plot_published(axes, published, style["color"])
        axes.axhline(0, **GUIDE)

    def _compared_methods(self) -> list[str]:
        """Against an average, the last checkpoint is left out: its gap would dwarf the others."""
        base = self.versus.get("method")
        others = [method for method in self.methods if method != base]
        if base and base not in LAST_CHECKPOINTS:
            return [method for method in others if method not in LAST_CHECKPOINTS] or others
        return others

    def _cells(self, method: str) -> dict[Any, Where]:
        """By position on the axis, the cells in which the method has a result of its own."""
        cells = {}
        for x in self.xs:
            cell = {**self.figure.where, **self.place, "method": method, self.figure.x: x}
            has_started = any(record.get("checkpoints") != 0 for record in self.view.select(cell))
            if has_started and self.view.by_seed(cell, self.figure.metric):
                cells[x if self._is_numeric else str(x)] = cell
        return cells

    def _published(self, cell: Where) -> float | None:
        """The paper's number, if this run follows its protocol. Its curves go by window."""
        records = self.view.select(cell)
        if not records or not self.view.as_published:
            return None
        if "step" in cell:
            cell = {**cell, "window": records[0]["window"]}
        return self.view.published(cell, self.figure.metric)

    @property
    def _is_numeric(self) -> bool:
        return all(isinstance(x, int | float) for x in self.xs)

    def _label(self, axes: Any) -> None:
        axes.set(title=describe(self.view, self.place), xlabel=self.figure.x)
        xs = self.xs
        if self._is_numeric and self.figure.x != "step" and xs:
            tick_values(axes, xs, logarithmic=min(xs) > 0 and max(xs) / min(xs) > 50)


def _plot_published(axes: Any, values: dict[Any, float | None], colour: str) -> None:
    points = {x: value for x, value in values.items() if value is not None}
    if points:
        axes.plot(list(points), list(points.values()), color=colour, **PAPER)
        axes.plot([], [], color=GUIDE["color"], label=PAPER_LABEL, **PAPER)
