"""Figures of the trial: the controls, and the paper's result among studies of its size."""

import numpy as np

from ..records.resampling import resampled
from ..records.views import View
from ..spec.experiment import Figure
from .figures import plot_band
from .labels import describe, label
from .style import Canvas, method_style, panels, shared_legend


def gains(view: View, figure: Figure) -> Canvas:
    """Gains paired by seed, in the mean over tasks, with 95% intervals as bands.

    If the axis changes training, the factor under each value says how unsteady that is: the last
    checkpoint's held-out loss over that of the method at zero.
    """
    canvas, grid = panels(1, 1, height=3.0)
    axes, xs = grid[0, 0], view.values(figure.x)
    for method in view.values("method"):
        if method != figure.where["method"]:
            places = [({"method": method, figure.x: x}, {**figure.where, figure.x: x}) for x in xs]
            differences = (np.subtract(*view.paired(a, b, figure.metric)) for a, b in places)
            samples = {i: dict(enumerate(own)) for i, own in enumerate(differences)}
            plot_band(axes, samples, method_style(view, method))
    axes.axhline(0, color="#555555", linewidth=0.8)
    axes.set_xticks(range(len(xs)), [f"{x:g}{_unsteadiness(view, figure, x)}" for x in xs])
    title = view.metric(figure.metric).title
    axes.set(xlabel=figure.x, ylabel=f"{title} minus {describe(view, figure.where)}'s")
    shared_legend(canvas)
    return canvas


def _unsteadiness(view: View, figure: Figure, x: float) -> str:
    if not any(r["method"] == "sgd" and figure.x in r["point"] for r in view.records):
        return ""
    last, mean = view.paired({"method": "sgd", figure.x: x}, {**figure.where, figure.x: x}, "loss")
    return f"\n×{last.mean() / mean.mean():.2f}" if len(last) else ""


def lookalike(view: View, figure: Figure) -> Canvas:
    """The lead over the best rival in each study that our seeds allow, and in the paper's."""
    canvas, grid = panels(1, 1)
    axes, asked = grid[0, 0], view.experiment.lookalike
    if asked and (leads := resampled(view)):
        ours, paper = leads
        name = f"{len(ours.overall):,} studies of {view.experiment.published_seeds} of our seeds"
        axes.hist(ours.overall, 50, color="#999999", label=name)
        axes.axvline(
            paper.overall[0], color=method_style(view, asked.method)["color"], label="the paper"
        )
        axes.axvline(0, color="#555555", linewidth=0.8)
        lead = f"{label(view, 'method', asked.method)}'s lead over the best rival"
        axes.set(xlabel=f"{lead}, in {view.metric(asked.metric).title}", ylabel="studies")
        shared_legend(canvas)
    return canvas
