"""The text files of a report: a view's page, and its tables in each form."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

from ..records.views import View
from . import notices
from .commands import rebuild_command
from .figures.drawing import figure_caption, figure_name
from .labels import failure_text, provenance
from .scorecard import claim_sheets
from .sheet import Sheet, markdown_code, markdown_text
from .tables import sheets

TITLE = "sewa-bench: results"


@dataclass(frozen=True)
class Page:
    """All that is shown of one view, and the folder that its files go into."""

    view: View
    folder: Path

    @cached_property
    def tables(self) -> list[Sheet]:
        """The tables of results."""
        return sheets(self.view)

    @cached_property
    def claims(self) -> list[Sheet]:
        """The tables of verdicts."""
        return claim_sheets(self.view)

    @property
    def figures(self) -> dict[str, str]:
        """The caption of each figure, by the name of its PNG file."""
        if not self.view.records:
            return {}
        return {
            f"{figure_name(self.view, figure)}.png": figure_caption(figure)
            for figure in self.view.experiment.figures
        }

    @cached_property
    def warnings(self) -> list[str]:
        """The notes on records that are left out, or that hold no average."""
        return notices.warnings(self.view)

    @cached_property
    def command(self) -> str:
        """What runs its evaluations again, if it is of a built-in experiment."""
        return rebuild_command(self.view)

    @property
    def notes(self) -> list[str]:
        """The paragraphs above the tables."""
        failed = [f"Failed: {failure_text(failure)}." for failure in self.view.failures]
        return [
            provenance(self.view),
            *notices.origin(self.view),
            *self.warnings,
            *self.view.experiment.notes,
            *dict.fromkeys(failed),
        ]

    def files(self) -> dict[Path, str]:
        """The text of the page, and of each table as CSV and LaTeX, by path."""
        name = self.view.name
        files = {self.path: self.markdown()}
        latex = {}
        for sheet in self.tables:
            # The label is the same whatever the data, so that a paper's references outlive a rerun.
            latex[sheet.name] = sheet.latex(label=f"{self.view.experiment.name}-{sheet.name}")
            files[self.folder / f"{name}-{sheet.name}.csv"] = sheet.csv()
            files[self.folder / f"{name}-{sheet.name}.tex"] = latex[sheet.name]
        files[self.folder / f"{name}.tex"] = "\n".join(latex.values())
        return files

    def markdown(self) -> str:
        """The page as a Markdown file."""
        parts = [f"# {markdown_text(self.view.experiment.title)}\n"]
        parts += [f"{markdown_text(note)}\n" for note in self.notes]
        if self.command:
            parts.append(f"To run it again: {markdown_code(self.command)}\n")
        for sheet in [*self.claims, *self.tables]:
            parts.append(f"## {markdown_text(sheet.title)}\n\n{sheet.markdown()}")
        if self.figures:
            parts.append("## Figures\n")
        parts += [f"![]({quote(name)})\n\n{caption}\n" for name, caption in self.figures.items()]
        return "\n".join(parts)

    @property
    def path(self) -> Path:
        """Its Markdown file."""
        return self.folder / f"{self.view.name}.md"

    @property
    def anchor(self) -> str:
        """What messages call the page."""
        return f"{self.folder.name}-{self.view.name}"
