"""The front of a report in Markdown: a short README, and an appendix with every verdict."""

from functools import partial
from urllib.parse import quote

from ...records.views import View
from ..labels import provenance
from ..pages import TITLE, Page
from ..scorecard import scorecards
from ..sheet import markdown_text
from . import groups
from .index import TERMS, Index

APPENDIX = "appendix.md"
APPENDIX_TITLE = f"{TITLE}, appendix"


def readme(index: Index) -> str:
    """README.md: the answers, a row for each of the papers' results, and links to the rest."""
    parts = [f"# {TITLE}"]
    if index.answers:
        parts.append(TERMS)
    for answer in index.answers:
        parts.append(f"**{answer.question}** {answer.text}".rstrip())
        if answer.picture:
            parts.append(f"![{answer.picture.title}]({answer.picture.path.name})")
    for position, sheet in enumerate(index.overviews(partial(_link, index))):
        lead = "" if position else index.how_to_read
        parts += [f"## {sheet.title}", lead, sheet.markdown().rstrip()]

    by_group = groups.grouped(index.pages)
    if groups.OTHERS in by_group:
        parts += [f"## {groups.OTHERS}", _page_list(index, by_group[groups.OTHERS])]
        parts += _verdicts(index, [page.view for page in by_group[groups.OTHERS]])
    parts.append("## Everything else")
    for heading in (groups.REGISTERED, groups.OURS):
        if heading in by_group:
            parts.append(f"{heading}: {_short_links(index, by_group[heading])}.")
    parts.append(
        f"[The appendix]({APPENDIX}) lists every page, gain and verdict. `sewa report` computes "
        "all of it from the records in this folder, and also writes it as one page, report.html."
    )
    return _joined(parts)


def appendix(index: Index) -> str:
    """appendix.md: the gains, every page by group, and every claim with its verdict."""
    parts = [f"# {APPENDIX_TITLE}", f"[The findings](README.md) come first. {index.summary}"]
    gains = index.findings.sheet
    if gains.rows:
        parts += [f"## {gains.title}", gains.markdown().rstrip()]
    for heading, pages in groups.grouped(index.pages).items():
        parts += [f"## {heading}", _page_list(index, pages)]
    parts += _verdicts(index, index.views)
    return _joined(parts)


def _verdicts(index: Index, views: list[View]) -> list[str]:
    parts = []
    for card in scorecards(views, partial(_link, index)):
        parts += [f"## {card.title}", card.markdown().rstrip()]
    return parts


def _page_list(index: Index, pages: list[Page]) -> str:
    lines = []
    for page in pages:
        title = markdown_text(page.view.experiment.title)
        about = markdown_text(provenance(page.view, notes=False))
        lines.append(f"- [{title}]({_link(index, page.view)}). {about}")
    return "\n".join(lines)


def _short_links(index: Index, pages: list[Page]) -> str:
    links = []
    for page in pages:
        name = markdown_text(page.view.experiment.name + groups.distinction(page, index.pages))
        links.append(f"[{name}]({_link(index, page.view)})")
    return ", ".join(links)


def _link(index: Index, view: View) -> str:
    return quote(index.page_of(view).path.relative_to(index.root).as_posix())


def _joined(paragraphs: list[str]) -> str:
    return "\n\n".join(filter(None, paragraphs)) + "\n"
