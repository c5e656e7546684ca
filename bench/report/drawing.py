"""Draws a declared figure, and saves it as PNG and PDF."""

import inspect
import io
import textwrap
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from ...tasks.storage import digest, replacing
from ..records.views import View
from ..spec.declarations import to_json
from ..spec.experiment import Figure
from . import figures, recovery_figures, theory_figures, trial_figures
from .labels import file_name, provenance
from .style import PAGE_INCHES, RC, Canvas, grow

KINDS = {
    "lines": figures.lines,
    "differences": figures.differences,
    "forest": figures.forest,
    "recovered": recovery_figures.recovered,
    "profile": recovery_figures.profile,
    "selection": figures.selection,
    "tradeoff": figures.tradeoff,
    "gains": trial_figures.gains,
    "lookalike": trial_figures.lookalike,
    "bounds": theory_figures.bounds,
    "landscape": theory_figures.landscape,
}
PNG_DPI = 145  # across a page; a column gets half as many more
DRAWN_FIELDS = ("key", "task", "method", "point", "window", "metrics", "cost", "selected")


def figure_name(view: View, figure: Figure) -> str:
    x = (
        figure.x.replace(".", "_")
        if figure.kind in ("lines", "recovered")
        else figure.where.get("task")
    )
    return f"{view.name}-" + file_name("-".join(filter(None, [figure.kind, figure.metric, x])))


def figure_caption(figure: Figure) -> str:
    return " ".join((inspect.getdoc(KINDS[figure.kind]) or "").split())


def stamp(view: View, figure: Figure) -> str:
    """A digest of all that a figure is drawn from. Its PNG file carries it."""
    experiment = view.experiment
    records = [*view.records, *(view.development.records if view.development else ())]
    shown = [[record.get(name) for name in DRAWN_FIELDS] for record in records]
    orders = experiment.tasks, experiment.methods, to_json(experiment.grid), dict(experiment.labels)
    return stamp_of(
        KINDS[figure.kind], shown, orders, to_json(figure), view.reference, provenance(view)
    )


def stamp_of(painter: Callable[..., Canvas], *content: Any) -> str:
    source = Path(inspect.getfile(painter))
    code = [path.read_text("utf-8") for path in (source, source.with_name("style.py"))]
    return f"sewa-{digest(code, content)}"


def carries(png: Path, mark: str) -> bool:
    return png.exists() and mark.encode() in png.read_bytes()


def draw(view: View, figure: Figure, folder: Path) -> None:
    paint, png = (
        partial(KINDS[figure.kind], view, figure),
        folder / f"{figure_name(view, figure)}.png",
    )
    save(paint, provenance(view, notes=False), png, stamp(view, figure))


def save(paint: Callable[[], Canvas], footer: str, png: Path, mark: str) -> None:
    """Writes the PNG file, and the PDF beside it, unless they are up to date."""
    pdf, current = png.with_suffix(".pdf"), carries(png, mark)
    if current and carries(pdf, mark):
        return
    import matplotlib

    with matplotlib.rc_context(RC):
        canvas = paint()
        lines = textwrap.wrap(footer, int(canvas.get_figwidth() * 21))
        canvas.supxlabel("\n".join(lines), fontsize=6, color="#555555")
        grow(canvas, len(lines))
        canvas.set_dpi(PNG_DPI * PAGE_INCHES / min(PAGE_INCHES, 1.5 * canvas.get_figwidth()))
        # Once for both files: with a layout engine, each would draw everything twice.
        if engine := canvas.get_layout_engine():
            engine.execute(canvas)
        canvas.set_layout_engine(None)
        with replacing(pdf) as scratch:  # undated, so that equal records give equal files
            canvas.savefig(scratch, format="pdf", metadata={"CreationDate": None, "Subject": mark})
        if not current:
            _save_png(canvas, png, mark)


def _save_png(canvas: Canvas, png: Path, mark: str) -> None:
    """In 256 colours, which look the same in a third of the bytes. report.html embeds them all."""
    from PIL import Image, PngImagePlugin

    canvas.savefig(pixels := io.BytesIO(), format="tiff", dpi=canvas.dpi)
    image = Image.open(pixels).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE)
    (text := PngImagePlugin.PngInfo()).add_text("Comment", mark)
    with replacing(png) as scratch:
        image.save(scratch, "png", pnginfo=text, dpi=(canvas.dpi, canvas.dpi))
