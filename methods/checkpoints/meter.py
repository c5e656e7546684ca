"""Counts the work that is done in the user's model."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from .progress import Advance, progress

GRADIENT = 3  # what a gradient costs, in forward passes


class OverBudget(Exception):
    pass


class Meter:
    def __init__(self) -> None:
        self.batches = 0  # forward passes over one batch
        self.seconds = 0.0
        self.limit = float("inf")
        self._advance: Advance | None = None
        self._running = False

    @contextmanager
    def showing(self, what: str, batches: float | None = None) -> Iterator[None]:
        outer = self._advance
        with progress(what, batches) as self._advance:
            try:
                yield
            finally:
                self._advance = outer

    @contextmanager
    def spending(self, batches: int) -> Iterator[None]:
        """Work within other work counts once."""
        if self._running:
            yield
            return
        if self.batches + batches > self.limit:
            raise OverBudget
        started, self._running = time.perf_counter(), True
        try:
            yield
        finally:
            self._running = False
            self.seconds += time.perf_counter() - started
            self.batches += batches
        if self._advance:
            self._advance(batches)
