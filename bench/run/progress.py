"""Progress and time left: a live bar on a terminal, and plain lines in a log."""

import time
from datetime import timedelta
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

LOG_SECONDS = 20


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
        self.started = self.logged = time.monotonic()
        self.done = 0

    def __enter__(self) -> "Meter":
        self.bar.start()
        return self

    def __exit__(self, *error: Any) -> None:
        if self.console.is_terminal:
            self.bar.stop()

    def update(self, done: int) -> None:
        now = time.monotonic()
        times = f"{timedelta(seconds=round(now - self.started))} gone"
        if 0 < done < self.total:
            left = (now - self.started) * (self.total - done) / done
            times += f", about {timedelta(seconds=round(left))} left"
        self.bar.update(self.row, completed=done, times=times)
        due = done == self.total or now - self.logged > LOG_SECONDS
        if done > self.done and due and not self.console.is_terminal:
            self.console.print(f"{self.title}: {done}/{self.total}, {times}", soft_wrap=True)
            self.logged, self.done = now, done
