"""Figures of how much of one method's gain the others recover."""

import itertools
from typing import Any

import numpy as np

from ...records.gains import extra_cost, ranked_shares, share_recovered
from ...records.views import View
from ...spec.experiment import Figure, Tuning
from ..labels import describe
from .style import (
    GUIDE,
    Canvas,
    label_rows,
    method_style,
    panels,
    plot_band,
    plot_interval,
    shared_legend,
    tick_values,
)

LOWEST_SHARE = -25  # percent; what lies below would squeeze the rest


def recovered(view: View, figure: Figure) -> Canvas:
    """The share of the gain that each method recovers, with its 95% interval, where the whole gain
    is clear. Extra cost is batches through the network beyond the plain run's.
    """
    methods = [method for method in view.values("method") if method != view.reference]
    if figure.x == "cost":
        return _shares_and_costs(view, figure, methods)
    return _shares_along_an_axis(view, figure, methods)


def _share_title(view: View, figure: Figure) -> str:
    return f"% of the gain of {describe(view, figure.where)}"


def _shares_along_an_axis(view: View, figure: Figure, methods: list[str]) -> Canvas:
    canvas, grid = panels(1, 1)
    axes = grid[0, 0]
    xs = view.values(figure.x)
    for method in methods:
        shares = {}
        for x in xs:
            where = {"method": method, figure.x: x}
            shares[x] = share_recovered(view, where, figure.where, figure.metric)
        plot_band(axes, shares, method_style(view, method))
    tick_values(axes, xs, logarithmic=True)
    axes.set(xlabel=figure.x, ylabel=_share_title(view, figure))
    shared_legend(canvas)
    return canvas


def _shares_and_costs(view: View, figure: Figure, methods: list[str]) -> Canvas:
    canvas, grid = panels(1, 2, height=max(3.0, 0.7 + 0.19 * len(methods)))
    ranking, by_cost = grid[0]
    names = []
    shares = ranked_shares(view, methods, figure.where, figure.metric)
    for row, (method, share) in enumerate(shares.items()):
        style = method_style(view, method)
        cost = extra_cost(view, {"method": method})
        plot_interval(ranking, share, row, color=style["color"])
        by_cost.plot(cost, share.estimate, "o", color=style["color"], markersize=4)
        _write_rank(by_cost, row + 1, (cost, share.estimate))
        names.append(f"{style['label']}  {row + 1}")
    label_rows(ranking, names)
    ranking.axvline(100, **GUIDE)
    ranking.set_xlabel(_share_title(view, figure))
    by_cost.axhline(100, **GUIDE)
    by_cost.margins(x=0.1)
    by_cost.set(xlabel="extra cost, % of the run's batches", ylabel=_share_title(view, figure))
    return canvas


def _write_rank(axes: Any, rank: int, point: tuple[float, float]) -> None:
    """On alternate sides, since neighbours in rank often coincide."""
    if rank % 2:
        offset, alignment = (-4, -2), "right"
    else:
        offset, alignment = (4, -2), "left"
    axes.annotate(str(rank), point, offset, size=6, textcoords="offset points", ha=alignment)


def profile(view: View, figure: Figure) -> Canvas:
    """On the development seeds' validation data: each method at each value of a tuned setting, with
    its other settings at their best. A ring marks its pick. 0% and 100% are those of the picks.
    """
    canvas, grid = panels(1, 2, height=3.4)
    tried = view.development
    tuning = view.experiment.tuning
    if not (tried and tuning):
        return canvas
    xs = tried.values(figure.x)
    curves = {
        method: _best_along_x(tried, tuning, figure, method) for method in tried.values("method")
    }
    target = figure.where["method"]
    if view.reference not in curves or target not in curves:
        return canvas
    zero = np.nanmax(curves[view.reference])
    whole = np.nanmax(curves[target])

    plain_runs = {record["run"] for record in tried.records if record["method"] == view.reference}
    rules = {record["method"] for record in tried.records if record["run"] not in plain_runs}
    left, right = grid[0]
    for method, curve in curves.items():
        shares = 100 * (curve - zero) / (whole - zero)
        style = method_style(view, method)
        axes = left if method in rules else right
        axes.plot(xs, shares, marker="o", **style)
        if np.isfinite(shares).any():
            peak = int(np.nanargmax(shares))
            axes.plot(xs[peak], shares[peak], "o", ms=6, mfc="none", color=style["color"])

    top = max(left.get_ylim()[1], right.get_ylim()[1])
    for axes, title in ((left, "Changes training"), (right, "Leaves training alone")):
        tick_values(axes, xs, logarithmic=True)
        axes.axhline(100, **GUIDE)
        axes.set(title=title, xlabel=figure.x, ylim=(LOWEST_SHARE, top))
    left.set_ylabel(_share_title(view, figure))
    shared_legend(canvas)
    return canvas


def _best_along_x(tried: View, tuning: Tuning, figure: Figure, method: str) -> np.ndarray:
    """At each x, the method's best mean over the other tuned axes, signed so that higher wins."""
    sign = tried.metric(figure.metric).sign
    others = {axis: values for axis, values in tuning.grid.items() if axis != figure.x}
    curve = []
    for x in tried.values(figure.x):
        means = []
        for values in itertools.product(*others.values()):
            point = dict(zip(others, values, strict=True))
            by_seed = tried.by_seed({"method": method, figure.x: x, **point}, figure.metric)
            if len(by_seed) == tuning.seeds:
                means.append(sign * np.mean(list(by_seed.values())))
        curve.append(float(max(means, default=np.nan)))
    return np.array(curve)
