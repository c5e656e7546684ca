"""Figures of how much of one method's gain the others recover, and of their tuning."""

import itertools
from typing import Any

import numpy as np

from ...records.gains import extra_cost, ranked_shares, share_recovered
from ...records.views import View
from ...spec.experiment import Figure, Tuning
from ..labels import describe, label
from .style import (
    GUIDE,
    PAGE_INCHES,
    Canvas,
    label_rows,
    method_style,
    panels,
    plot_bars,
    row_styles,
    shared_legend,
    tick_values,
)


def recovered(view: View, figure: Figure) -> Canvas:
    """Each method's gain over the reference, in percent of one method's, with 95% intervals as
    bars. There is a share only where that method's own gain is clear. A cost, where one is given,
    is the batches through the network beyond the plain run's.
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
    for position, method in enumerate(methods):
        shares = {}
        for x in xs:
            where = {"method": method, figure.x: x}
            share = share_recovered(view, where, figure.where, figure.metric)
            if share:
                shares[x] = share
        plot_bars(axes, shares, method_style(view, method), position - (len(methods) - 1) / 2)
    tick_values(axes, xs, logarithmic=True)
    axes.set(xlabel=figure.x, ylabel=_share_title(view, figure))
    shared_legend(canvas)
    return canvas


def _shares_and_costs(view: View, figure: Figure, methods: list[str]) -> Canvas:
    canvas, grid = panels(1, 1, height=max(2.0, 0.7 + 0.19 * len(methods)))
    canvas.set_figwidth(0.75 * PAGE_INCHES)
    axes = grid[0, 0]
    shares = ranked_shares(view, methods, figure.where, figure.metric)
    styles = row_styles(view, list(shares))
    names = []
    for row, ((method, share), style) in enumerate(zip(shares.items(), styles, strict=True)):
        axes.plot([share.low, share.high], [row, row], color=style["color"])
        axes.plot(share.estimate, row, "o", color=style["color"])
        cost = extra_cost(view, {"method": method})
        names.append(f"{style['label']}, cost {cost:.0f}%" if cost >= 0.5 else style["label"])
    label_rows(axes, names)
    axes.axvline(100, **GUIDE)
    axes.set_xlabel(_share_title(view, figure))
    return canvas


def profile(view: View, figure: Figure) -> Canvas:
    """Each method's result on the tuning seeds' validation data, at each value of a tuned setting
    and with its other settings at their best. Darker is better, and a frame marks the pick. A cell
    is empty if a run failed.
    """
    methods = view.development.values("method") if view.development else []
    canvas, grid = panels(1, 1, height=max(2.0, 0.7 + 0.21 * len(methods)))
    canvas.set_figwidth(0.75 * PAGE_INCHES)
    axes = grid[0, 0]
    tried = view.development
    tuning = view.experiment.tuning
    if not (tried and tuning and methods):
        return canvas

    metric = tried.metric(figure.metric)
    scores = np.array([_best_along_x(tried, tuning, figure, method) for method in methods])
    if not np.isfinite(scores).any():
        return canvas
    # The worst quarter share one shade, or they would leave no contrast for the rest.
    lightest, best = np.nanpercentile(scores, [25, 100])
    darkest = best + 0.6 * (best - lightest)  # so that the numbers stay legible
    axes.imshow(scores, cmap="Blues", vmin=lightest, vmax=darkest, aspect="auto")
    for row, line in enumerate(scores):
        _write_row(axes, row, line, [metric.format(metric.sign * score) for score in line])

    xs = tried.values(figure.x)
    axes.set_xticks(range(len(xs)), [f"{x:g}" for x in xs])
    axes.set_yticks(range(len(methods)), [label(view, "method", method) for method in methods])
    axes.grid(visible=False)
    axes.set(xlabel=figure.x, title=metric.title)
    return canvas


def _write_row(axes: Any, row: int, scores: np.ndarray, texts: list[str]) -> None:
    for column, (score, text) in enumerate(zip(scores, texts, strict=True)):
        if np.isfinite(score):
            is_best = score == np.nanmax(scores)
            frame = {"boxstyle": "square,pad=0.2", "fill": False, "lw": 0.7} if is_best else None
            axes.text(column, row, text, ha="center", va="center", size=6.5, bbox=frame)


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
