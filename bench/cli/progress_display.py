"""Shows the progress of `sewa average` and `sewa compare`, once a part has taken a while."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

from ...methods.checkpoints.progress import Advance

BAR_AFTER, LINE_EVERY = 2, 20  # seconds


@contextmanager
def progress_display(what: str, total: float | None) -> Iterator[Advance]:
    """A bar in a terminal, and a line now and then in a log file."""
    form = "{desc}: {percentage:3.0f}% {bar:20} {elapsed} so far, {remaining} to go"
    form = form if total else "{desc}: {n} in {elapsed}"
    if sys.stderr.isatty():
        with tqdm(desc=what, total=total, leave=False, bar_format=form, delay=BAR_AFTER) as bar:
            yield lambda amount: bar.update(min(amount, total - bar.n) if total else amount)
        return
    done, shown = 0.0, time.monotonic()

    def advance(amount: float) -> None:
        nonlocal done, shown
        done += amount
        if time.monotonic() - shown > LINE_EVERY:
            shown = time.monotonic()
            how_far = f"{min(done / total, 1):.0%}" if total else f"{done:g}"
            print(f"{what}: {how_far}", file=sys.stderr)

    yield advance
