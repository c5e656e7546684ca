"""Writes a report, or checks one against its records."""

from pathlib import Path

from ...methods.checkpoints.outputs import atomically
from ..records.folder import RecordFolder, Study
from ..records.loading import experiment_folders, load_views
from ..records.views import View
from .figures.drawing import carries, draw, figure_name, stamp
from .front import markdown, web
from .front.index import Index
from .pages import TITLE, Page
from .tables import sheet_names


def load_pages(root: Path) -> list[Page]:
    """A page for each view of each experiment under `root`."""
    return [Page(view, path) for path in experiment_folders(root) for view in load_views(path)]


def write_page(page: Page) -> None:
    """Write a page with its tables and figures, and remove those that it no longer has."""
    view = page.view
    files = page.files()
    _write(files)
    if view.records:
        for figure in view.experiment.figures:
            draw(view, figure, page.folder)
    else:
        _remove(page.folder, _figure_files(view))
    # A table whose records have all gone stale must not outlive them.
    _remove(page.folder, _table_files(view) - {path.name for path in files})


def remove_renamed(folder: Path, earlier: list[View], pages: list[Page]) -> None:
    """A view is named after its data, so a run that adds a data set moves it to other files."""
    names = {page.view.name for page in pages}
    for view in (view for view in earlier if view.name not in names):
        whole = {f"{view.name}.md", f"{view.name}.tex"}
        _remove(folder, whole | _table_files(view) | _figure_files(view))


def write_report(root: Path) -> list[Page]:
    """Write every page and figure of a folder of results, and the files that sum them up."""
    index = Index(root, load_pages(root))
    _guard_front_files(index)
    for page in index.pages:
        write_page(page)
    for picture in index.pictures:
        picture.draw()
    _write(_front_files(index))
    return index.pages


def set_reference(root: Path, method: str) -> None:
    """Make gains be over that method, in each folder that has records of it."""
    paths = {page.folder for page in load_pages(root) if method in page.view.values("method")}
    if not paths:
        raise ValueError(f"{root} has no records of {method}")
    for path in paths:
        RecordFolder(path).note(Study(reference={"method": method}))


def stale_files(root: Path) -> list[Path]:
    """The files that differ from what the records give. Only pages and PNG files must be there."""
    pages = load_pages(root)
    index = Index(root, pages)
    stamps = {picture.path: picture.stamp for picture in index.pictures}
    for page in pages:
        for figure in page.view.experiment.figures if page.view.records else ():
            stamps[page.folder / f"{figure_name(page.view, figure)}.png"] = stamp(page.view, figure)
    if outdated := [png for png, mark in stamps.items() if not carries(png, mark)]:
        return outdated
    files = _front_files(index)
    for page in pages:
        files |= page.files()
    checked = {path: text for path, text in files.items() if path.suffix == ".md" or path.exists()}
    present = {path for page in pages for path in page.folder.iterdir()}
    tables = {path for path in present if path.suffix in (".md", ".csv", ".tex")}
    changed = [path for path, text in checked.items() if not _holds(path, text)]
    return changed + sorted(tables - files.keys())


def _guard_front_files(index: Index) -> None:
    """Their names are common ones, so the user may have files that are called the same."""
    readme = index.root / "README.md"
    headings = {readme: f"# {TITLE}", index.root / markdown.APPENDIX: f"# {TITLE}"}
    headings[index.root / "report.html"] = f"<title>{TITLE}"
    foreign = [path for path, heading in headings.items() if not carries(path, heading)]
    for picture in index.pictures:
        if not carries(readme, f"({picture.path.name})"):  # as an earlier report shows it
            files = picture.path, picture.path.with_suffix(".pdf")
            foreign += [path for path in files if not carries(path, picture.stamp)]
    for path in foreign:
        if path.exists():
            raise ValueError(f"{path} wasn't written by `sewa report`; move it away first")


def _front_files(index: Index) -> dict[Path, str]:
    front = {
        index.root / "README.md": markdown.readme(index),
        index.root / markdown.APPENDIX: markdown.appendix(index),
    }
    pages = {page.path: page.markdown() for page in index.pages}
    return front | {index.root / "report.html": web.report(index.root, front | pages)}


def _table_files(view: View) -> set[str]:
    return {f"{view.name}-{name}.{kind}" for name in sheet_names(view) for kind in ("csv", "tex")}


def _figure_files(view: View) -> set[str]:
    names = [figure_name(view, figure) for figure in view.experiment.figures]
    return {f"{name}.{kind}" for name in names for kind in ("png", "pdf")}


def _remove(folder: Path, names: set[str]) -> None:
    for name in names:
        (folder / name).unlink(missing_ok=True)


def _holds(path: Path, text: str) -> bool:
    return path.exists() and path.read_text("utf-8", "replace") == text


def _write(files: dict[Path, str]) -> None:
    for path, text in files.items():
        if not _holds(path, text):
            with atomically(path) as scratch:
                scratch.write_text(text, "utf-8")
