"""Progress and time left: a live bar on a terminal, and plain lines in a log."""

import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

LOG_SECONDS, FORECAST_SECONDS = 20, 2


class Meter:
    def __init__(self, title: str, total: int) -> None:
        self.title, self.total = title, total
        self.console = Console(stderr=True, markup=False, highlight=False)
        columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
        self.bar = Progress(
            *columns,
            TextColumn("{task.fields[times]}"),
            console=self.console,
            disable=not self.console.is_terminal,
        )
        self.row = self.bar.add_task(title, total=total, times="")
        self.started = self.logged = self.forecast_at = time.monotonic()
        self.end: float | None = None
        self.done = 0

    def __enter__(self) -> "Meter":
        self.bar.start()
        return self

    def __exit__(self, *error: Any) -> None:
        if self.console.is_terminal:
            self.bar.stop()

    def update(self, done: int, seconds_left: Callable[[], float | None] | None = None) -> None:
        """Without `seconds_left`, all parts are taken to be equally long."""
        now = time.monotonic()
        if seconds_left is None:
            self.end = now + (now - self.started) * (self.total - done) / done if done else None
        elif now - self.forecast_at > FORECAST_SECONDS:
            self.end, self.forecast_at = (left := seconds_left()) and now + left, now
        times = f"{timedelta(seconds=round(now - self.started))} gone"
        if self.end and done < self.total:
            times += f", about {timedelta(seconds=round(max(0, self.end - now)))} left"
        self.bar.update(self.row, completed=done, times=times)
        due = done == self.total > self.done or now - self.logged > LOG_SECONDS
        if due and not self.console.is_terminal:
            self.console.print(f"{self.title}: {done}/{self.total}, {times}", soft_wrap=True)
            self.logged, self.done = now, done
