"""`sewa cache`."""

from typing import Annotated

from typer import Option


def cache(
    trim: Annotated[bool, Option("--trim", help="Shrink it to its limit now.")] = False,
    clear: Annotated[bool, Option("--clear", help="Empty it. Records are kept.")] = False,
) -> None:
    """Show what the cache holds, or free it."""
    from ..run import cache
    from . import overviews

    if clear:
        cache.clear()
    elif trim:
        cache.trim()
    overviews.show_cache()
