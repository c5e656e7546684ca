"""The objects whose methods are running, for hooks that aren't told who calls them."""

import inspect
from collections.abc import Iterator
from typing import Any


def callers() -> Iterator[Any]:
    """The `self` of each method on the call stack, innermost first."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_varnames[:1] == ("self",):
            yield frame.f_locals.get("self")
        frame = frame.f_back
