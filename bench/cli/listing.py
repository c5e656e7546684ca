"""`sewa list`."""

from typing import Annotated

from typer import Argument


def list_everything(task: Annotated[str | None, Argument()] = None) -> None:
    """Show the tasks, methods and experiments, or one task's settings at each scale."""
    from .overviews import show_catalog, show_task

    if task:
        show_task(task)
    else:
        show_catalog()
