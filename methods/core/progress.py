"""Long work says what it does and how far it is. Nothing shows unless the caller has a display."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Protocol

Advance = Callable[[float], object]


class Display(Protocol):
    """Where progress and remarks go, such as a terminal."""

    def bar(self, what: str, total: float | None) -> AbstractContextManager[Advance]: ...

    def say(self, text: str) -> None: ...


_display: ContextVar[Display | None] = ContextVar("display", default=None)


@contextmanager
def shown_by(display: Display) -> Iterator[None]:
    """Send the progress of the block to `display`."""
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)


def progress(what: str, total: float | None) -> AbstractContextManager[Advance]:
    """A context that gives a function to call with each amount of `total` that is done."""
    display = _display.get()
    return display.bar(what, total) if display else nullcontext(lambda amount: None)


def say(text: str) -> None:
    """Tell the user what is about to happen."""
    display = _display.get()
    if display:
        display.say(text)
