"""report.html, which is the report's Markdown pages in one file that needs no other."""

import base64
import html
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote

from markdown_it import MarkdownIt

from ..pages import TITLE
from .markdown import APPENDIX

CSS = Path(__file__).with_name("page.css")


def report(root: Path, pages: Mapping[Path, str]) -> str:
    """Render Markdown files, given by their paths, as the sections of one page."""
    anchors = {path: "-".join(path.relative_to(root).with_suffix("").parts) for path in pages}
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{TITLE}</title>",
        f"<style>\n{CSS.read_text('utf-8')}</style>",
        f'<a class=to-contents href="#{anchors[root / APPENDIX]}">Contents</a>',
    ]
    for path, text in pages.items():
        body = _rendered(text, path.parent, anchors)
        parts.append(f'<section id="{html.escape(anchors[path])}">\n{body}</section>')
    return "\n".join([*parts, "</html>\n"])


def _rendered(text: str, folder: Path, anchors: Mapping[Path, str]) -> str:
    """A link to another page leads to its section, and an image goes inline. Tags stay text."""
    parser = MarkdownIt("commonmark", {"html": False}).enable("table")
    tokens = parser.parse(text)
    for token in (child for block in tokens for child in block.children or ()):
        if token.type == "image":
            image = folder / unquote(str(token.attrs["src"]))
            token.attrs["src"] = (
                f"data:image/png;base64,{base64.b64encode(image.read_bytes()).decode()}"
            )
        elif token.type == "link_open":
            token.attrs["href"] = f"#{anchors[folder / unquote(str(token.attrs['href']))]}"
    return parser.renderer.render(tokens, parser.options, {})
