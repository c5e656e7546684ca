"""The text files of a report: a view's page, and its tables in each form."""

import base64
import html
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

from ..records.views import View
from . import notices
from .drawing import figure_caption, figure_name
from .labels import failure_text, provenance
from .scorecard import claim_sheets
from .sheet import Sheet, markdown_text
from .tables import sheets

TITLE = "sewa-bench: results"


@dataclass(frozen=True)
class Page:
    view: View
    folder: Path

    @cached_property
    def tables(self) -> list[Sheet]:
        return sheets(self.view)

    @cached_property
    def claims(self) -> list[Sheet]:
        return claim_sheets(self.view)

    @property
    def figures(self) -> dict[str, str]:
        """Captions by file name."""
        declared = self.view.experiment.figures if self.view.records else ()
        return {f"{figure_name(self.view, one)}.png": figure_caption(one) for one in declared}

    @cached_property
    def warnings(self) -> list[str]:
        return notices.warnings(self.view)

    @property
    def notes(self) -> list[str]:
        failed = [f"Failed: {failure_text(one)}." for one in self.view.failures]
        return [
            provenance(self.view),
            *self.warnings,
            *self.view.experiment.notes,
            *dict.fromkeys(failed),
        ]

    def files(self) -> dict[Path, str]:
        name = self.view.name
        files = {self.folder / f"{name}.md": self.markdown()}
        for sheet in self.tables:
            files[self.folder / f"{name}-{sheet.name}.csv"] = sheet.csv()
        # The label is the same whatever the data, so that a paper's references outlive a rerun.
        latex = {s.name: s.latex(f"{self.view.experiment.name}-{s.name}") for s in self.tables}
        files |= {self.folder / f"{name}-{sheet}.tex": text for sheet, text in latex.items()}
        files[self.folder / f"{name}.tex"] = "\n".join(latex.values())
        return files

    def markdown(self) -> str:
        parts = [f"# {markdown_text(self.view.experiment.title)}\n"]
        parts += [f"{markdown_text(note)}\n" for note in self.notes]
        for sheet in [*self.claims, *self.tables]:
            parts.append(f"## {markdown_text(sheet.title)}\n\n{sheet.markdown()}")
        parts += ["## Figures\n"] * bool(self.figures)
        parts += [f"![]({quote(name)})\n\n{caption}\n" for name, caption in self.figures.items()]
        return "\n".join(parts)

    def html(self) -> str:
        title = html.escape(self.view.experiment.title)
        parts = [f'<h2 id="{html.escape(self.anchor)}">{title}</h2>']
        parts += [f"<p>{html.escape(note)}</p>" for note in self.notes]
        parts += [sheet.html_section(i < 2) for i, sheet in enumerate([*self.tables, *self.claims])]
        for name, caption in self.figures.items():
            parts.append(html_figure(self.folder / name, caption))
        return "\n".join(parts)

    @property
    def anchor(self) -> str:
        return f"{self.folder.name}-{self.view.name}"


def html_figure(png: Path, caption: str) -> str:
    """Inline, so that the page works offline and on its own."""
    image, text = base64.b64encode(png.read_bytes()).decode(), html.escape(caption)
    return f'<img alt="{text}" src="data:image/png;base64,{image}">\n<p class=caption>{text}</p>'
