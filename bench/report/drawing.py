"""Draws a declared figure, and saves it as PNG and PDF."""

import inspect
import textwrap
from pathlib import Path

from ...tasks.storage import digest, replacing
from ..records.views import View
from ..spec.declarations import to_json
from ..spec.experiment import Figure
from . import figures, theory_figures, trial_figures
from .labels import file_name, provenance
from .style import RC

KINDS = {
    "lines": figures.lines,
    "differences": figures.differences,
    "selection": figures.selection,
    "tradeoff": figures.tradeoff,
    "gains": trial_figures.gains,
    "lookalike": trial_figures.lookalike,
    "bounds": theory_figures.bounds,
    "landscape": theory_figures.landscape,
}
PNG_DPI = 130
DRAWN_FIELDS = ("key", "task", "method", "point", "window", "metrics", "cost", "selected")


def figure_name(view: View, figure: Figure) -> str:
    x = figure.x.replace(".", "_") if figure.kind == "lines" else figure.where.get("task")
    return f"{view.name}-" + file_name("-".join(filter(None, [figure.kind, figure.metric, x])))


def figure_caption(figure: Figure) -> str:
    return " ".join((inspect.getdoc(KINDS[figure.kind]) or "").split())


def stamp(view: View, figure: Figure) -> str:
    """A digest of all that a figure is drawn from. Its PNG file carries it."""
    experiment = view.experiment
    shown = [[record.get(name) for name in DRAWN_FIELDS] for record in view.records]
    source = Path(inspect.getfile(KINDS[figure.kind]))
    code = [path.read_text("utf-8") for path in (source, source.with_name("style.py"))]
    orders = experiment.tasks, experiment.methods, to_json(experiment.grid), dict(experiment.labels)
    return f"sewa-{digest(shown, code, orders, to_json(figure), provenance(view))}"


def is_current(view: View, figure: Figure, folder: Path) -> bool:
    png, pdf = (folder / f"{figure_name(view, figure)}.{kind}" for kind in ("png", "pdf"))
    return png.exists() and pdf.exists() and stamp(view, figure).encode() in png.read_bytes()


def draw(view: View, figure: Figure, folder: Path) -> None:
    import matplotlib

    with matplotlib.rc_context(RC):
        canvas = KINDS[figure.kind](view, figure)
        footer = textwrap.fill(provenance(view, notes=False), int(canvas.get_figwidth() * 17))
        canvas.supxlabel(footer, fontsize=7, color="#555555")
        # Once for both files: with a layout engine, each would draw everything twice.
        canvas.set_dpi(PNG_DPI)
        if engine := canvas.get_layout_engine():
            engine.execute(canvas)
        canvas.set_layout_engine(None)
        name = figure_name(view, figure)
        # Undated, so that equal records give equal files.
        with replacing(folder / f"{name}.pdf") as scratch:
            canvas.savefig(scratch, format="pdf", metadata={"CreationDate": None})
        with replacing(folder / f"{name}.png") as scratch:
            canvas.savefig(scratch, format="png", metadata={"Comment": stamp(view, figure)})
