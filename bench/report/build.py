"""Writes a report, or checks one against its records."""

from pathlib import Path

from ...tasks.storage import replacing
from ..records.loading import experiment_folders, load_views
from .drawing import draw, figure_name, is_current
from .pages import TITLE, Page, index_files
from .tables import sheet_names


def load_pages(root: Path) -> list[Page]:
    return [Page(view, path) for path in experiment_folders(root) for view in load_views(path)]


def write_page(page: Page) -> None:
    view, files = page.view, page.files()
    _write(files)
    for figure in view.experiment.figures:
        if not view.records:
            for kind in ("png", "pdf"):
                (page.folder / f"{figure_name(view, figure)}.{kind}").unlink(missing_ok=True)
        elif not is_current(view, figure, page.folder):
            draw(view, figure, page.folder)
    # A table whose records have all gone stale must not outlive them.
    for path in {page.folder / f"{view.name}-{name}.csv" for name in sheet_names(view)} - set(
        files
    ):
        path.unlink(missing_ok=True)


def write_report(root: Path) -> list[Page]:
    pages, readme = load_pages(root), root / "README.md"
    if readme.exists() and not readme.read_bytes().startswith(f"# {TITLE}".encode()):
        raise ValueError(f"{readme} wasn't written by `sewa report`; move it away first")
    for page in pages:
        write_page(page)
    _write(index_files(root, pages))
    return pages


def stale_files(root: Path) -> list[Path]:
    """The tables and figures that differ from what the records give, or have none."""
    pages = load_pages(root)
    if outdated := [
        page.folder / f"{figure_name(page.view, figure)}.png"
        for page in pages
        for figure in page.view.experiment.figures
        if page.view.records and not is_current(page.view, figure, page.folder)
    ]:
        return outdated
    files = index_files(root, pages)
    for page in pages:
        files |= page.files()
    changed = [path for path, text in files.items() if not _holds(path, text)]
    present = {path for page in pages for path in page.folder.iterdir()}
    tables = {path for path in present if path.suffix in (".md", ".csv", ".tex")}
    return changed + sorted(tables - files.keys())


def _holds(path: Path, text: str) -> bool:
    return path.exists() and path.read_text("utf-8", "replace") == text


def _write(files: dict[Path, str]) -> None:
    for path, text in files.items():
        if not _holds(path, text):
            with replacing(path) as scratch:
                scratch.write_text(text, "utf-8")
