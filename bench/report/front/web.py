"""report.html, which holds the whole report and needs no other file."""

import html
import re
from pathlib import Path

from ...records.views import View
from ..pages import TITLE, html_figure
from ..scorecard import scorecards
from . import groups
from .index import TERMS, Index

CSS = Path(__file__).with_name("page.css")


def report(index: Index) -> str:
    """The answers, the papers' results, the contents, every page, and last every verdict."""

    def link(view: View) -> str:
        return f"#{index.page_of(view).anchor}"

    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{TITLE}</title>",
        f"<style>\n{CSS.read_text('utf-8')}</style><h1>{TITLE}</h1>",
        '<a class=to-contents href="#contents">Contents</a>',
        *_answers(index),
    ]
    for section in index.sections(link):
        parts.append(f"<h2>{html.escape(section.sheet.title)}</h2>")
        parts.append(f"<p>{_with_code(section.lead)}</p>")
        parts.append(f"<div class=overview>{section.sheet.html()}</div>")

    parts.append(_contents(index))
    for pages in groups.grouped(index.pages).values():
        parts += [page.html() for page in pages]

    parts.append('<h2 id="appendix">Appendix: every verdict</h2>')
    parts.append(f"<p>{_with_code(index.summary)}</p>")
    for card in scorecards(index.views, link):
        parts.append(f"<div class=claims>{card.html_section(opened=False)}</div>")
    parts.append("</html>\n")
    return "\n".join(parts)


def _answers(index: Index) -> list[str]:
    parts = [f"<p>{html.escape(TERMS)}</p>"] if index.answers else []
    for answer in index.answers:
        parts.append(f"<p><b>{answer.question}</b> {_with_code(answer.text)}</p>")
        picture = answer.picture
        if picture:
            parts.append(html_figure(picture.path, picture.caption, picture.title))
    return parts


def _contents(index: Index) -> str:
    lines = ['<nav id="contents"><h2>Contents</h2>']
    for heading, pages in groups.grouped(index.pages).items():
        lines.append(f"<h3>{heading}</h3><ul>")
        for page in pages:
            title = page.view.experiment.title + groups.distinction(page, index.pages)
            lines.append(f'<li><a href="#{html.escape(page.anchor)}">{html.escape(title)}</a></li>')
        lines.append("</ul>")
    lines.append('<h3><a href="#appendix">Appendix: every verdict</a></h3></nav>')
    return "\n".join(lines)


def _with_code(text: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", html.escape(text))
