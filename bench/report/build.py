"""Writes a report, or checks one against its records."""

from pathlib import Path

from ...tasks.storage import replacing
from ..records.loading import experiment_folders, load_views
from .drawing import draw
from .pages import TITLE, Page, index_files


def load_pages(root: Path) -> list[Page]:
    return [Page(view, path) for path in experiment_folders(root) for view in load_views(path)]


def write_page(page: Page) -> None:
    _write(page.files())
    for figure in page.view.experiment.figures if page.view.records else ():
        draw(page.view, figure, page.folder)


def write_report(root: Path) -> list[Page]:
    pages, readme = load_pages(root), root / "README.md"
    if readme.exists() and not readme.read_bytes().startswith(f"# {TITLE}".encode()):
        raise ValueError(f"{readme} wasn't written by `sewa report`; move it away first")
    for page in pages:
        write_page(page)
    _write(index_files(root, pages))
    return pages


def stale_files(root: Path) -> list[Path]:
    """The text files that differ from what the records give or have none, and missing figures."""
    pages = load_pages(root)
    figures = [page.folder / name for page in pages for name in page.figures]
    if missing := [path for path in figures if not path.exists()]:
        return missing
    files = index_files(root, pages)
    for page in pages:
        files |= page.files()
    changed = [
        path for path, text in files.items() if not path.exists() or path.read_text("utf-8") != text
    ]
    present = {path for page in pages for path in page.folder.iterdir()}
    tables = {path for path in present if path.suffix in (".md", ".csv", ".tex")}
    return changed + sorted(tables - files.keys())


def _write(files: dict[Path, str]) -> None:
    for path, text in files.items():
        with replacing(path) as scratch:
            scratch.write_text(text, "utf-8")
