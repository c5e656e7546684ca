"""`sewa report`."""

import gc
import warnings
from typing import Annotated

from typer import Option

from .arguments import LOCAL, Reference, Results


def report(
    folder: Results = LOCAL,
    check: Annotated[bool, Option("--check", help="Only test that the files match.")] = False,
    reference: Reference = None,
) -> None:
    """Rebuild every table, figure and verdict from records."""
    gc.set_threshold(100_000)  # matplotlib makes many small objects, and few are garbage
    from ..report.build import set_reference, stale_files, write_report

    if reference and not check:
        set_reference(folder, reference)
    if not check:
        pages = write_report(folder)
        for page in pages:
            for note in page.warnings if page.view.stale or page.view.disputed else ():
                warnings.warn(f"{page.anchor}: {note}", stacklevel=1)
        print(f"{len(pages)} pages: see {folder / 'README.md'} and {folder / 'report.html'}")
    elif stale := stale_files(folder):
        raise ValueError(f"these don't match their records: {', '.join(map(str, stale))}")
