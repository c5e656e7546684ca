"""The figures at the front of a report: SeWA's leads on Table 2, and the gains on each task."""

from ..front.findings import Findings, Pair
from ..front.headline import Headline
from .style import (
    COLOURS,
    PAGE_INCHES,
    PAPER,
    Canvas,
    grow,
    label_rows,
    panels,
    plot_interval,
)

ARM_MARKERS = "os^v"
ARM_SPACING = 0.26  # of a row


def leads(headline: Headline) -> Canvas:
    """Draw a row for each baseline, with SeWA's lead over it on each arm and in the paper."""
    canvas, grid = panels(1, 1, height=0.9 + 0.4 * len(headline.rows))
    canvas.set_figwidth(0.85 * PAGE_INCHES)
    axes = grid[0, 0]
    rows = list(headline.rows.values())
    heights = range(len(rows))

    handles = []
    for position, arm in enumerate(headline.arms):
        shift = ARM_SPACING * (position - (len(headline.arms) - 1) / 2)
        intervals = [findings[position].interval for findings in rows]
        bars = axes.errorbar(
            [interval.estimate for interval in intervals if interval],
            [height + shift for height in heights],
            xerr=[interval.half_width for interval in intervals if interval],
            fmt=ARM_MARKERS[position % len(ARM_MARKERS)],
            color=COLOURS["sewa"],
            mfc="white" if position % 2 else None,
            ms=4,
            label=f"ours, with its 95% interval: {headline.arm_text(arm)}",
        )
        handles.append(bars)

    published = [findings[0].paper for findings in rows]
    experiment = headline.arms[0].experiment
    paper = f"the paper: {experiment.published_seeds} seeds on D4RL"
    handles += axes.plot(published, heights, color="black", label=paper, **PAPER | {"ms": 5})
    band = axes.barh(
        heights,
        [2 * margin for margin in headline.margins],
        height=1,
        left=[-margin for margin in headline.margins],
        color="#E2E2E2",
        label=f"no practical difference: ±{experiment.margin:.0%} of the baseline's return",
    )
    handles.append(band)

    label_rows(axes, list(headline.rows))
    axes.locator_params(axis="x", nbins=8)
    axes.use_sticky_edges = False
    axes.set_xlabel("difference in return, in the mean of six tasks (right: SeWA is better)")
    canvas.legend(handles=handles, loc="outside upper center")
    grow(canvas, len(handles))
    return canvas


def gains(findings: Findings, pair: Pair, axis_title: str) -> Canvas:
    """Draw a row for each case, with the gain of one method over another."""
    cases = findings.cases
    canvas, grid = panels(1, 1, height=0.9 + 0.2 * len(cases))
    canvas.set_figwidth(0.85 * PAGE_INCHES)
    axes = grid[0, 0]
    method, _ = pair
    for height, case in enumerate(cases):
        if gain := case.gain(pair):
            plot_interval(axes, gain, height, color=COLOURS[method])
    label_rows(axes, [findings.row_label(case) for case in cases])
    axes.locator_params(axis="x", nbins=8)
    axes.set_xlabel(axis_title)
    return canvas
