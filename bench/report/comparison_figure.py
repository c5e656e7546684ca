"""The figure of `sewa compare`, from its JSON."""

from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas
from matplotlib.ticker import MaxNLocator, NullLocator

from .figures.style import COLOURS, RC

OWN_COLOURS = {
    **{"wsm": "#E69F00", "power-ema": "#CC79A7", "bema": "#56B4E9"},
    **{"extra-merge": "#8C564B", "last": "#222222", "last+batchnorm": "#999999"},
}
CURVES = ("latest", "ema", "power-ema", "wsm")  # their settings are a window


def draw_comparison(comparison: dict[str, Any], path: Path) -> None:
    with matplotlib.rc_context(RC):
        canvas = Canvas((9.6, 3.8), layout="constrained")
        left, right = canvas.subplots(1, 2, width_ratios=(5, 4))
        _against_window(left, comparison)
        _intervals(right, comparison)
        canvas.savefig(path, dpi=130)


def _colour(method: str) -> str:
    return (OWN_COLOURS | COLOURS).get(method, "#332288")


def _against_window(axes: Axes, comparison: dict[str, Any]) -> None:
    last = comparison["candidates"][0]
    groups: dict[tuple[str, str], list[tuple[float, float]]] = {}
    for one in comparison["candidates"]:
        if one["method"] in CURVES and not one["skipped"]:
            key = one["method"], one["settings"].get("shape", "")
            groups.setdefault(key, []).append((one["window"], one["choosing"]))
    for (method, shape), points in groups.items():
        dashes = {"cosine": "--", "linear": ":"}.get(shape, "-")
        style: dict[str, Any] = {
            "color": _colour(method),
            "linestyle": dashes,
            "marker": "s" if dashes == ":" else "o",
        }
        axes.plot(*zip(*sorted(points), strict=True), label=f"{method} {shape}".strip(), **style)
    for one in comparison["candidates"]:
        if one["method"].startswith(last["method"]) and not one["skipped"]:
            axes.axhline(one["choosing"], color=_colour(one["method"]), lw=1, label=one["method"])
    k = len(comparison["checkpoints"])
    ticks = [2**power for power in range(k.bit_length())]
    axes.set_xscale("log")
    axes.set_xticks(ticks, [str(tick) for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.set_xlabel("window: checkpoints in a plain mean of the same age")
    axes.set_ylabel(comparison["measure"])
    axes.set_title(f"Choosing, on {comparison['batches']['choosing']} batches")
    axes.legend(fontsize=8)


def _intervals(axes: Axes, comparison: dict[str, Any]) -> None:
    rows = [one for one in comparison["candidates"] if one["interval"]]
    for height, one in enumerate(rows):
        axes.plot(one["interval"], [height] * 2, color=_colour(one["method"]))
        chosen = one["label"] == comparison["chosen"]
        marker, size = ("*", 11) if chosen else ("o", 4)
        axes.plot(one["difference"], height, marker, color=_colour(one["method"]), markersize=size)
    axes.axvline(0, color=_colour("last"), lw=1)
    axes.set_yticks(range(len(rows)), [one["label"] for one in rows], fontsize=8)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    better = "higher" if comparison["higher_is_better"] else "lower"
    axes.set_xlabel(
        f"{comparison['measure']} minus the last checkpoint's\n95% interval; {better} is better"
    )
    star = " (★ was chosen)" * any(one["label"] == comparison["chosen"] for one in rows)
    axes.set_title(f"Held out, on {comparison['batches']['held_out']} batches{star}")
