"""The commands that show what is there: `list` and `cache`."""

from typing import Annotated

from typer import Argument, Option


def list_everything(task: Annotated[str | None, Argument()] = None) -> None:
    """Show the tasks, methods and experiments, or one task's settings at each scale."""
    from .overviews import show_catalog, show_task

    if task:
        show_task(task)
    else:
        show_catalog()


def cache(
    trim: Annotated[bool, Option("--trim", help="Shrink it to its limit now.")] = False,
    clear: Annotated[bool, Option("--clear", help="Empty it. Records are kept.")] = False,
) -> None:
    """Show what the cache holds, or free it."""
    from ..run import cache
    from .overviews import show_cache

    if clear:
        cache.clear()
    elif trim:
        cache.trim()
    show_cache()
