"""Figures of how much of one method's gain the others recover."""

import itertools

import numpy as np

from ..records.gains import extra_cost, share_recovered
from ..records.views import View
from ..spec.experiment import Figure
from .figures import draw_intervals
from .labels import describe
from .style import (
    Canvas,
    label_rows,
    method_style,
    panels,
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
    title = f"% of the gain of {describe(view, figure.where)}"
    if figure.x != "cost":
        canvas, grid = panels(1, 1)
        axes, xs = grid[0, 0], view.values(figure.x)
        for method in methods:
            places = ({"method": method, figure.x: x} for x in xs)
            shares = (share_recovered(view, one, figure.where, figure.metric) for one in places)
            draw_intervals(axes, dict(zip(xs, shares, strict=True)), method_style(view, method))
        tick_values(axes, xs, logarithmic=True)
        axes.set(xlabel=figure.x, ylabel=title)
        shared_legend(canvas)
        return canvas

    canvas, grid = panels(1, 2, height=max(3.0, 0.7 + 0.19 * len(methods)))
    ranking, by_cost = grid[0]
    shares = {m: share_recovered(view, {"method": m}, figure.where, figure.metric) for m in methods}
    ranked = sorted(((m, s) for m, s in shares.items() if s), key=lambda pair: -pair[1].estimate)
    for row, (method, share) in enumerate(ranked):
        colour, cost = method_style(view, method)["color"], extra_cost(view, {"method": method})
        plot_interval(ranking, share, row, color=colour)
        by_cost.plot(cost, share.estimate, "o", color=colour, markersize=4)
        side = (4, -2) if row % 2 else (-4, -2)  # neighbours in rank often coincide
        place = {"textcoords": "offset points", "ha": "left" if row % 2 else "right"}
        by_cost.annotate(str(row + 1), (cost, share.estimate), side, size=6, **place)
    names = (method_style(view, method)["label"] for method, _ in ranked)
    label_rows(ranking, [f"{name}  {rank}" for rank, name in enumerate(names, 1)])
    ranking.axvline(100, color="#555555", linewidth=0.8)
    by_cost.axhline(100, color="#555555", linewidth=0.8)
    by_cost.margins(x=0.1)
    ranking.set_xlabel(title)
    by_cost.set(xlabel="extra cost, % of the run's batches", ylabel=title)
    return canvas


def profile(view: View, figure: Figure) -> Canvas:
    """On the development seeds' validation data: each method at each value of a tuned setting, with
    its other settings at their best. A ring marks its pick. 0% and 100% are those of the picks.
    """
    canvas, grid = panels(1, 2, height=3.4)
    tried, tuning = view.development, view.experiment.tuning
    if not (tried and tuning):
        return canvas
    xs, sign = tried.values(figure.x), tried.metric(figure.metric).sign
    others = {axis: values for axis, values in tuning.grid.items() if axis != figure.x}
    points = [dict(zip(others, own, strict=True)) for own in itertools.product(*others.values())]

    def best(method: str, x: float) -> float:
        found = (tried.by_seed({"method": method, figure.x: x, **p}, figure.metric) for p in points)
        means = [sign * np.mean(list(own.values())) for own in found if len(own) == tuning.seeds]
        return float(max(means, default=np.nan))

    curves = {m: np.array([best(m, x) for x in xs]) for m in tried.values("method")}
    ends = [curves.get(name) for name in (view.reference, figure.where["method"])]
    if ends[0] is None or ends[1] is None:
        return canvas
    zero, whole = (np.nanmax(end) for end in ends if end is not None)
    plain = {record["run"] for record in tried.records if record["method"] == view.reference}
    trains = {record["method"] for record in tried.records if record["run"] not in plain}
    for method, curve in curves.items():
        shares, style = 100 * (curve - zero) / (whole - zero), method_style(view, method)
        axes = grid[0, int(method not in trains)]
        axes.plot(xs, shares, marker="o", **style)
        if np.isfinite(shares).any():
            peak = int(np.nanargmax(shares))
            axes.plot(xs[peak], shares[peak], "o", ms=6, mfc="none", color=style["color"])
    top = max(axes.get_ylim()[1] for axes in grid[0])
    for axes, name in zip(grid[0], ("Changes training", "Leaves training alone"), strict=True):
        tick_values(axes, xs, logarithmic=True)
        axes.axhline(100, color="#555555", linewidth=0.8)
        axes.set(title=name, xlabel=figure.x, ylim=(LOWEST_SHARE, top))
    grid[0, 0].set_ylabel(f"% of the gain of {describe(view, figure.where)}")
    shared_legend(canvas)
    return canvas
