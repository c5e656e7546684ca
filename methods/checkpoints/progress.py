"""Long work says how far it is. Nothing shows unless the caller has a display."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

Advance = Callable[[float], object]
Display = Callable[[str, float | None], AbstractContextManager[Advance]]

_display: ContextVar[Display | None] = ContextVar("display", default=None)


@contextmanager
def shown_by(display: Display) -> Iterator[None]:
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)


def progress(what: str, total: float | None) -> AbstractContextManager[Advance]:
    """Gives a function to call with each amount that is done."""
    display = _display.get()
    return display(what, total) if display else nullcontext(lambda amount: None)
