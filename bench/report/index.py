"""The front of a report, in Markdown and in HTML: findings, verdicts, and then the details."""

import html
import re
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from urllib.parse import quote

from ..experiments import EXPERIMENTS
from ..records.views import View
from .figures import drawing
from .figures.findings import CAPTION, forest
from .findings import Findings
from .labels import provenance
from .pages import TITLE, Page, html_figure
from .scorecard import scorecards, tally
from .sheet import Sheet, markdown_text


@dataclass(frozen=True)
class Index:
    """The files at the top of a folder of results, which sum up its pages."""

    root: Path
    pages: list[Page]

    @cached_property
    def views(self) -> list[View]:
        """The view of each page."""
        return [page.view for page in self.pages]

    @cached_property
    def findings(self) -> Findings:
        """What the views say together."""
        return Findings(self.views)

    @property
    def figure(self) -> Path:
        """The path of the findings' figure."""
        return self.root / "findings.png"

    @property
    def stamp(self) -> str:
        """A digest of all that the findings' figure is drawn from."""
        return drawing.stamp_of(forest, self.findings.numbers(), self.findings.footer)

    def draw(self) -> None:
        """Save the findings' figure, unless it is up to date."""
        paint = partial(forest, self.findings)
        drawing.save(paint, self.findings.footer, self.figure, self.stamp)

    @cached_property
    def summary(self) -> str:
        """A paragraph that counts the verdicts, and names the experiments that are missing."""
        parts = ["Every number is computed from the records in this folder by `sewa report`."]
        counts = tally(self.views)
        if counts:
            parts.append(
                f"The papers' claims, from runs at their scale: {counts}. A claim counts once for "
                "each run that tests it. Indications and our own claims stand apart, uncounted."
            )
        present = {view.experiment.name for view in self.views}
        absent = [
            name
            for name, experiment in EXPERIMENTS.items()
            if name not in present and experiment.part_of not in present
        ]
        if 0 < len(absent) < len(EXPERIMENTS) / 2:
            parts.append(f"No records are here of {', '.join(absent)}.")
        return " ".join(parts)

    def _page_of(self, view: View) -> Page:
        return next(page for page in self.pages if page.view is view)

    def _link(self, view: View) -> str:
        folder = self._page_of(view).folder.relative_to(self.root)
        return quote((folder / f"{view.name}.md").as_posix())

    def markdown(self) -> str:
        """README.md, which links to each view's page."""
        parts = [f"# {TITLE}\n"]
        answers = self.findings.answers()
        if answers:
            parts += [f"**{question}** {answer}\n" for question, answer in answers.items()]
        if self.findings.rows:
            parts.append(f"![The gains on each task]({self.figure.name})\n\n{CAPTION}\n")
        parts.append(f"{self.summary} It also writes report.html, with all of it on one page.\n")
        for card in scorecards(self.views, self._link):
            parts.append(f"## {card.title}\n\n{card.markdown()}")
        parts.append("## Tables and figures\n")
        for view in self.views:
            title = markdown_text(view.experiment.title)
            about = markdown_text(provenance(view, notes=False))
            parts.append(f"- [{title}]({self._link(view)}). {about}")
        return "\n".join(parts) + "\n"

    def html(self) -> str:
        """report.html, which holds every page and figure."""
        css = Path(__file__).with_name("page.css").read_text()
        parts = [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{TITLE}</title>",
            f"<style>\n{css}</style><h1>{TITLE}</h1>",
        ]
        answers = self.findings.answers()
        if answers:
            for question, answer in answers.items():
                parts.append(f"<p><b>{question}</b> {_with_code(answer)}</p>")
        if self.findings.rows:
            parts.append(html_figure(self.figure, CAPTION))

        cards = scorecards(self.views, lambda view: f"#{self._page_of(view).anchor}")
        cards_by_anchor = {f"claims-{i}": card for i, card in enumerate(cards)}
        parts.append(f"<p>{_with_code(self.summary)}</p>{self._contents(cards_by_anchor)}")
        for anchor, card in cards_by_anchor.items():
            heading = f'<h2 id="{anchor}">{html.escape(card.title)}</h2>'
            parts.append(f"{heading}<div class=claims>{card.html()}</div>")
        parts += [page.html() for page in self.pages]
        parts.append("</html>\n")
        return "\n".join(parts)

    def _contents(self, cards: dict[str, Sheet]) -> str:
        titles = {anchor: card.title for anchor, card in cards.items()}
        for page in self.pages:
            title = page.view.experiment.title
            if sum(other.folder == page.folder for other in self.pages) > 1:
                title += f" ({provenance(page.view, notes=False)})"
            titles[page.anchor] = title
        lines = ["<nav><h2>Contents</h2><ul>"]
        for anchor, title in titles.items():
            lines.append(f'<li><a href="#{html.escape(anchor)}">{html.escape(title)}</a></li>')
        lines.append("</ul></nav>")
        return "\n".join(lines)

    def files(self) -> dict[Path, str]:
        """The text of each file, by its path."""
        return {self.root / "README.md": self.markdown(), self.root / "report.html": self.html()}


def _with_code(text: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", html.escape(text))
