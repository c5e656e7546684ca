"""The text files of a report: a page per view, and an index in Markdown and in HTML."""

import base64
import html
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

from ..experiments import EXPERIMENTS
from ..records.views import View
from . import notices
from .drawing import figure_caption, figure_name
from .labels import provenance
from .scorecard import claims_sheet, scorecards, tally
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
        return [claims_sheet(self.view)] if self.view.experiment.claims else []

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
        failed = [
            f"Failed: {f['task']}, {f['method']}, seed {f['seed']}: {f['error']} (see {f['log']})."
            for f in self.view.failures
        ]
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
        files[self.folder / f"{name}.tex"] = "\n".join(sheet.latex() for sheet in self.tables)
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
        for position, sheet in enumerate(self.tables):
            heading = f"<summary>{html.escape(sheet.title)}</summary>"
            shown = " open" if position < 2 or sheet.name == "cost" else ""
            parts.append(f"<details{shown}>{heading}{sheet.html()}</details>")
        for name, caption in self.figures.items():
            image = base64.b64encode((self.folder / name).read_bytes()).decode()
            parts.append(f'<img alt="{html.escape(caption)}" src="data:image/png;base64,{image}">')
            parts.append(f"<p class=caption>{html.escape(caption)}</p>")
        return "\n".join(parts)

    @property
    def anchor(self) -> str:
        return f"{self.folder.name}-{self.view.name}"


def index_files(root: Path, pages: list[Page]) -> dict[Path, str]:
    present = {page.view.experiment.name for page in pages}
    absent = [View(one, []) for name, one in EXPERIMENTS.items() if name not in present]
    views, page_of = [page.view for page in pages] + absent, {id(p.view): p for p in pages}

    def link(view: View) -> str:
        folder = page_of[id(view)].folder.relative_to(root)
        return quote((folder / f"{view.name}.md").as_posix())

    summary = (
        "Every number here is computed from the records in this folder by `sewa report`. "
        f"The papers' claims, from runs at their scale: {tally(views) or 'none'}. A claim counts "
        "once for each run that tests it. Indications and our own claims stand apart, uncounted."
    )
    contents = "\n".join(
        f"- [{markdown_text(page.view.experiment.title)}]({link(page.view)}). "
        + markdown_text(provenance(page.view, notes=False))
        for page in pages
    )
    markdown = (
        f"# {TITLE}\n\n{summary} [report.html](report.html) has it all on one page.\n\n"
        + "".join(f"## {card.title}\n\n{card.markdown()}\n" for card in scorecards(views, link))
        + f"## Tables and figures\n\n{contents}\n"
    )
    cards = scorecards(views, lambda view: f"#{page_of[id(view)].anchor}")
    document = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        f'<meta name="viewport" content="width=device-width"><title>{TITLE}</title>',
        f"<style>\n{Path(__file__).with_name('page.css').read_text()}</style>",
        f"<h1>{TITLE}</h1><p>{html.escape(summary.replace('`', ''))}</p>",
        *(f"<h2>{html.escape(card.title)}</h2>{card.html()}" for card in cards),
        *(page.html() for page in pages),
        "</html>\n",
    ]
    return {root / "README.md": markdown, root / "report.html": "\n".join(document)}
