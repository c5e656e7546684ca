"""Progress and time left: a live bar on a terminal, and plain lines in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from tqdm import tqdm

LOG_SECONDS = 20
FORECAST_SECONDS = 2
QUIET_SECONDS = 2


class Meter:
    """Shows how far one piece of work is. A minor one shows only if it takes a while."""

    def __init__(self, title: str, total: float | None, is_minor: bool = False) -> None:
        self.title = title
        self.total = total
        self.is_minor = is_minor
        self.is_live = sys.stderr.isatty()
        self.bar = tqdm(
            desc=title,
            total=total,
            bar_format="{desc}: {bar:20}{postfix}" if total else "{desc}{postfix}",
            leave=not is_minor,
            delay=QUIET_SECONDS if is_minor else 0,
            miniters=0,
            disable=not self.is_live,
        )
        self.started = self.logged = self.forecast_at = time.monotonic()
        self.end: float | None = None
        self.done: float = 0

    def __enter__(self) -> "Meter":
        return self

    def __exit__(self, *error: Any) -> None:
        self.bar.close()

    def update(self, done: float, seconds_left: Callable[[], float | None] | None = None) -> None:
        """Note how many parts are done. Without `seconds_left`, all count as equally long."""
        now = time.monotonic()
        done = min(done, self.total or done)
        if seconds_left is None and self.total and done:
            self.end = now + (now - self.started) * (self.total - done) / done
        elif seconds_left and now - self.forecast_at > FORECAST_SECONDS:
            left = seconds_left()
            self.end, self.forecast_at = now + left if left else None, now

        has_finished = done == self.total and self.done < done
        if self.is_live:
            self.bar.set_postfix_str(self._status(done, now), refresh=False)
            self.bar.update(done - self.done)
        elif (has_finished and not self.is_minor) or now - self.logged > LOG_SECONDS:
            print(f"{self.title}: {self._status(done, now)}", file=sys.stderr, flush=True)
            self.logged = now
        self.done = done

    def _status(self, done: float, now: float) -> str:
        count = f"{done:.0f}/{self.total:.0f}" if self.total else f"{done:.0f}"
        status = f"{count}, {timedelta(seconds=round(now - self.started))} gone"
        if self.end and done != self.total:
            status += f", about {timedelta(seconds=round(max(0, self.end - now)))} left"
        return status


class Terminal:
    """The display for the progress of `sewa.methods`."""

    @contextmanager
    def bar(self, what: str, total: float | None) -> Iterator[Callable[[float], None]]:
        """Give a function to call with each amount of `total` that is done."""
        with Meter(what, total, is_minor=True) as meter:
            yield lambda amount: meter.update(meter.done + amount)

    def say(self, text: str) -> None:
        """Print a line above any bar."""
        tqdm.write(text, file=sys.stdout)
        sys.stdout.flush()
