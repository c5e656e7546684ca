"""The front of a report, in Markdown and in HTML: findings, verdicts, and then the details."""

import html
import re
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from urllib.parse import quote

from ..experiments import EXPERIMENTS
from ..records.views import View
from . import drawing, findings
from .labels import provenance
from .pages import TITLE, Page, html_figure
from .scorecard import scorecards, tally
from .sheet import markdown_text


@dataclass(frozen=True)
class Index:
    root: Path
    pages: list[Page]

    @cached_property
    def views(self) -> list[View]:
        return [page.view for page in self.pages]

    @cached_property
    def findings(self) -> findings.Findings:
        return findings.Findings(self.views)

    @property
    def figure(self) -> Path:
        return self.root / "findings.png"

    @property
    def stamp(self) -> str:
        return drawing.stamp_of(findings.forest, self.findings.numbers(), self.findings.footer)

    def draw(self) -> None:
        paint = partial(findings.forest, self.findings)
        drawing.save(paint, self.findings.footer, self.figure, self.stamp)

    @cached_property
    def summary(self) -> str:
        parts = ["Every number is computed from the records in this folder by `sewa report`."]
        if counts := tally(self.views):
            parts.append(
                f"The papers' claims, from runs at their scale: {counts}. A claim counts once for "
                "each run that tests it. Indications and our own claims stand apart, uncounted."
            )
        present = {view.experiment.name for view in self.views}
        absent = [name for name, one in EXPERIMENTS.items() if not {name, one.part_of} & present]
        if 0 < len(absent) < len(EXPERIMENTS) / 2:
            parts.append(f"No records are here of {', '.join(absent)}.")
        return " ".join(parts)

    def _page_of(self, view: View) -> Page:
        return next(page for page in self.pages if page.view is view)

    def _link(self, view: View) -> str:
        folder = self._page_of(view).folder.relative_to(self.root)
        return quote((folder / f"{view.name}.md").as_posix())

    def markdown(self) -> str:
        parts = [f"# {TITLE}\n"]
        if answers := self.findings.answers():
            parts += [f"**{question}** {answer}\n" for question, answer in answers.items()]
            parts.append(f"![The gains on each task]({self.figure.name})\n\n{findings.CAPTION}\n")
        parts.append(f"{self.summary} It also writes report.html, with all of it on one page.\n")
        parts += [f"## {c.title}\n\n{c.markdown()}" for c in scorecards(self.views, self._link)]
        parts.append("## Tables and figures\n")
        parts += [
            f"- [{markdown_text(view.experiment.title)}]({self._link(view)}). "
            + markdown_text(provenance(view, notes=False))
            for view in self.views
        ]
        return "\n".join(parts) + "\n"

    def html(self) -> str:
        parts = [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{TITLE}</title>",
            f"<style>\n{Path(__file__).with_name('page.css').read_text()}</style><h1>{TITLE}</h1>",
        ]
        if answers := self.findings.answers():
            parts += [
                f"<p><b>{ask}</b> {_with_code(answer)}</p>" for ask, answer in answers.items()
            ]
            parts.append(html_figure(self.figure, findings.CAPTION))
        cards = scorecards(self.views, lambda view: f"#{self._page_of(view).anchor}")
        entries = {f"claims-{i}": card.title for i, card in enumerate(cards)}
        for page in self.pages:
            twins = sum(other.folder == page.folder for other in self.pages) > 1
            about = f" ({provenance(page.view, notes=False)})" if twins else ""
            entries[page.anchor] = page.view.experiment.title + about
        links = (
            f'<li><a href="#{html.escape(a)}">{html.escape(t)}</a></li>' for a, t in entries.items()
        )
        parts += [
            f"<p>{_with_code(self.summary)}</p><nav><h2>Contents</h2><ul>",
            *links,
            "</ul></nav>",
        ]
        parts += [
            f'<h2 id="claims-{i}">{html.escape(card.title)}</h2>'
            f"<div class=claims>{card.html()}</div>"
            for i, card in enumerate(cards)
        ]
        return "\n".join([*parts, *(page.html() for page in self.pages), "</html>\n"])

    def files(self) -> dict[Path, str]:
        return {self.root / "README.md": self.markdown(), self.root / "report.html": self.html()}


def _with_code(text: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", html.escape(text))
