"""The figure of `sewa compare` and `sewa soup`, drawn from what `--json` writes."""

import textwrap
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas
from matplotlib.ticker import MaxNLocator

from .figures.style import RC

SINGLE = "#222222"
AVERAGE = "#0072B2"
WINNER = "#D62728"
BASELINE = "#888888"
PALE = 0.3
MARK_KEYS = {"png": "Software", "pdf": "Creator", "svg": "Description"}  # of the file's metadata
Entry = dict[str, Any]


def draw_comparison(comparison: dict[str, Any], path: Path, suffix: str | None = None) -> None:
    """Draw the candidates as they were chosen on the left, and the test on the right.

    `suffix` is the format, if that is not the ending of `path`.
    """
    kind = (suffix or path.suffix).lower().removeprefix(".")
    scored = [entry for entry in comparison["candidates"] if not entry["skipped"]]
    tested = [entry for entry in scored if entry["gain"] is not None]
    with matplotlib.rc_context(RC | {"text.parse_math": False}):
        canvas = Canvas((9.6 if tested else 6, 3.8), layout="constrained")
        if tested:
            left, right = canvas.subplots(1, 2, width_ratios=(2, 1))
            _gains(right, comparison, tested)
        else:
            left = canvas.subplots()
        if comparison["unit"] == "model":
            _in_rows(left, comparison, scored)
        else:
            _along_the_run(left, comparison, scored)
        left.set_title(
            f"Choosing ({'higher' if comparison['higher_is_better'] else 'lower'} is better)"
        )
        canvas.savefig(path, format=kind, dpi=130, metadata={MARK_KEYS[kind]: comparison["about"]})


def _along_the_run(axes: Axes, comparison: dict[str, Any], scored: list[Entry]) -> None:
    """A checkpoint is a dot. An average is a line over its steps, with a dot at its centre."""
    steps = np.array(comparison["steps"])
    singles = []
    for entry in scored:
        weights = np.abs(entry["coefficients"])
        value = entry["choosing"]
        is_winner = entry["label"] == comparison["recommended"]
        if not weights.any():  # a baseline that has no place along the run
            label = f"recommended: {entry['description']}" if is_winner else entry["description"]
            axes.axhline(value, color=WINNER if is_winner else BASELINE, ls="--", label=label)
            continue
        used = steps[weights >= 0.001 * weights.max()]
        centre = np.average(steps, weights=weights)
        alpha = 1 if entry["batches"] == comparison["batches"]["choosing"] else PALE
        if entry["is_baseline"] and entry is not scored[0]:
            axes.plot(centre, value, "D", color=BASELINE, label=entry["description"])
        elif np.count_nonzero(weights) == 1:
            singles.append((centre, value))
            axes.plot(centre, value, "o", color=SINGLE, alpha=alpha)
        else:
            axes.plot(used[[0, -1]], [value, value], color=AVERAGE, alpha=alpha, linewidth=0.8)
            axes.plot(centre, value, "o", color=AVERAGE, alpha=alpha, markersize=3)
        if is_winner:
            label = f"recommended: {entry['description']}"
            axes.plot(centre, value, "*", color=WINNER, markersize=13, label=label, zorder=5)

    axes.plot(*zip(*sorted(singles), strict=True), color=SINGLE, alpha=PALE)
    single = "means of one interval" if comparison.get("are_means") else "single checkpoints"
    axes.plot([], [], "o", color=SINGLE, label=single)
    label = "averages, each drawn over its steps"
    axes.plot([], [], "o-", color=AVERAGE, markersize=3, linewidth=0.8, label=label)
    label = "pale: left the race early, so its value is a rough estimate"
    axes.plot([], [], "o", color=SINGLE, alpha=PALE, label=label)
    _zoom(axes, comparison, scored)
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.set_xlabel(comparison["unit"])
    axes.set_ylabel(comparison["measure"])
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.14), frameon=False)


def _zoom(axes: Axes, comparison: dict[str, Any], scored: list[Entry]) -> None:
    """Early checkpoints may be so bad that they would flatten all that matters."""
    sign = -1 if comparison["higher_is_better"] else 1
    badness = sign * np.array([entry["choosing"] for entry in scored])
    best = badness.min()
    reach = 2.5 * (max(np.quantile(badness, 0.6), badness[0]) - best)
    if 0 < reach < badness.max() - best:
        axes.set_ylim(*sorted([sign * (best - 0.08 * reach), sign * (best + reach)]))


def _in_rows(axes: Axes, comparison: dict[str, Any], scored: list[Entry]) -> None:
    for height, entry in enumerate(scored):
        _mark(axes, entry["choosing"], height, entry, comparison)
    _name_rows(axes, scored)
    axes.set_xlabel(f"{comparison['measure']} (the star is recommended)")


def _gains(axes: Axes, comparison: dict[str, Any], tested: list[Entry]) -> None:
    for height, entry in enumerate(tested):
        if entry["gain_interval"]:
            axes.plot(entry["gain_interval"], [height, height], color=BASELINE)
        _mark(axes, entry["gain"], height, entry, comparison)
    axes.axvline(0, color=SINGLE, linewidth=1)
    _name_rows(axes, tested)
    baseline = next(e for e in comparison["candidates"] if e["label"] == comparison["baseline"])
    axes.set_xlabel(textwrap.fill(f"gain over {baseline['description']}, with 95% interval", 40))
    axes.set_title("Held out")


def _mark(axes: Axes, value: float, height: int, entry: Entry, comparison: dict[str, Any]) -> None:
    if entry["label"] == comparison["recommended"]:
        axes.plot(value, height, "*", color=WINNER, markersize=13)
    else:
        axes.plot(value, height, "o", color=SINGLE if entry["is_baseline"] else AVERAGE)


def _name_rows(axes: Axes, entries: list[Entry]) -> None:
    names = [textwrap.fill(entry["description"], 28) for entry in entries]
    axes.set_yticks(range(len(entries)), names)
    axes.set_ylim(len(entries) - 0.5, -0.5)
    axes.xaxis.set_major_locator(MaxNLocator(4))
