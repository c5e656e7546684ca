"""Draws a declared figure, and saves it as PNG and PDF."""

import inspect
import textwrap
from pathlib import Path

import matplotlib

from ...tasks.storage import replacing
from ..records.views import View
from ..spec.experiment import Figure
from . import figures, theory_figures
from .labels import provenance
from .style import RC

KINDS = {
    "lines": figures.lines,
    "differences": figures.differences,
    "selection": figures.selection,
    "tradeoff": figures.tradeoff,
    "bounds": theory_figures.bounds,
    "landscape": theory_figures.landscape,
}
PNG_DPI = 130


def figure_name(view: View, figure: Figure) -> str:
    x = figure.x.replace(".", "_") if figure.kind == "lines" else figure.where.get("task")
    return "-".join(filter(None, [view.name, figure.kind, figure.metric, x]))


def figure_caption(figure: Figure) -> str:
    return " ".join((inspect.getdoc(KINDS[figure.kind]) or "").split())


def draw(view: View, figure: Figure, folder: Path) -> None:
    with matplotlib.rc_context(RC):
        canvas = KINDS[figure.kind](view, figure)
        footer = textwrap.fill(provenance(view, notes=False), int(canvas.get_figwidth() * 17))
        canvas.supxlabel(footer, fontsize=7, color="#555555")
        name = figure_name(view, figure)
        with replacing(folder / f"{name}.png") as scratch:
            canvas.savefig(scratch, format="png", dpi=PNG_DPI)
        canvas.set_layout_engine("none")  # it is laid out already
        # Undated, so that equal records give equal files.
        with replacing(folder / f"{name}.pdf") as scratch:
            canvas.savefig(scratch, format="pdf", metadata={"CreationDate": None})
