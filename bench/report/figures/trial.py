"""Figures of the trial: the controls, and the paper's result among studies of its size."""

from ...records.resampling import resampled
from ...records.views import View
from ...spec.experiment import Figure
from ...spec.intervals import mean_interval
from ..labels import describe, label
from .style import GUIDE, Canvas, method_style, panels, plot_bars, shared_legend


def gains(view: View, figure: Figure) -> Canvas:
    """Gains paired by seed, in the mean over tasks, with 95% intervals as bars.

    If the axis changes training, the factor under each value says how unsteady that is: the last
    checkpoint's held-out loss over that of the method at zero.
    """
    canvas, grid = panels(1, 1, height=3.0)
    axes = grid[0, 0]
    xs = view.values(figure.x)
    methods = [method for method in view.values("method") if method != figure.where["method"]]
    for order, method in enumerate(methods):
        differences = {}
        for position, x in enumerate(xs):
            cell = {"method": method, figure.x: x}
            values, baselines = view.paired(cell, {**figure.where, figure.x: x}, figure.metric)
            if len(values):
                differences[position] = mean_interval(values - baselines)
        shift = order - (len(methods) - 1) / 2
        plot_bars(axes, differences, method_style(view, method), shift)
    axes.axhline(0, **GUIDE)
    axes.set_xticks(range(len(xs)), [f"{x:g}{_unsteadiness(view, figure, x)}" for x in xs])
    title = view.metric(figure.metric).title
    axes.set(xlabel=figure.x, ylabel=f"{title} minus {describe(view, figure.where)}'s")
    shared_legend(canvas)
    return canvas


def _unsteadiness(view: View, figure: Figure, x: float) -> str:
    plain = [record for record in view.records if record["method"] == "sgd"]
    if not any(figure.x in record["point"] for record in plain):
        return ""
    last, mean = view.paired({"method": "sgd", figure.x: x}, {**figure.where, figure.x: x}, "loss")
    return f"\n×{last.mean() / mean.mean():.2f}" if len(last) else ""


def lookalike(view: View, figure: Figure) -> Canvas:
    """A histogram of the lead over the best rival, in each study of the paper's size that can be
    made from our seeds. The coloured line is the paper's lead.
    """
    canvas, grid = panels(1, 1)
    axes = grid[0, 0]
    asked = view.experiment.lookalike
    leads = resampled(view)
    if not asked or not leads:
        return canvas
    ours, paper = leads
    name = f"{len(ours.overall):,} studies of {view.experiment.published_seeds} of our seeds"
    axes.hist(ours.overall, 50, color="#999999", label=name)
    colour = method_style(view, asked.method)["color"]
    axes.axvline(paper.overall[0], color=colour, label="the paper")
    axes.axvline(0, **GUIDE)
    lead = f"{label(view, 'method', asked.method)}'s lead over the best rival"
    axes.set(xlabel=f"{lead}, in {view.metric(asked.metric).title}", ylabel="studies")
    shared_legend(canvas)
    return canvas
