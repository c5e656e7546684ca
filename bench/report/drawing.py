"""Draws a declared figure, and saves it as PNG and PDF."""

import inspect
import io
import textwrap
from pathlib import Path

import matplotlib
from PIL import Image

from ...tasks.storage import replacing
from ..experiment import Figure
from ..views import View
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
        name, raster = figure_name(view, figure), io.BytesIO()
        canvas.savefig(raster, format="png", dpi=PNG_DPI, pil_kwargs={"compress_level": 0})
        with replacing(folder / f"{name}.png") as scratch:  # a palette makes it a third the size
            Image.open(raster).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE).save(
                scratch, "png"
            )
        canvas.set_layout_engine("none")  # it is laid out already
        with replacing(
            folder / f"{name}.pdf"
        ) as scratch:  # undated, so equal records give equal files
            canvas.savefig(scratch, format="pdf", metadata={"CreationDate": None})
