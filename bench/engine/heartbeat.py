"""What a worker has done so far, and how long it took, for the estimate of the time left."""

import json
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ...tasks.storage import cache_folder, fetch, store

STEP = "a step of training"  # the other kinds of work go by their method's name
RESUMED = "a step that an earlier command trained"
SCORING = "a step's worth of one evaluation"
WRITE_SECONDS = 1.0

Done = dict[str, list[float]]  # by kind of work: how many, and their seconds


class Heartbeat:
    """Counts and times a worker's pieces of work, and writes the totals to the cache."""

    def __init__(self) -> None:
        self.start(None)

    def start(self, job: str | None) -> None:
        """Count from zero, for the named job. With None, nothing is written."""
        self.job = job
        self.written = time.monotonic()
        self.counts: Counter[str] = Counter()
        self.seconds: dict[str, float] = {}

    def resumed(self, steps: int) -> None:
        """Note steps that a snapshot has saved the job from training."""
        self.counts[RESUMED] += steps
        self.seconds[RESUMED] = 0

    def expect_scoring(self, steps: int) -> None:
        """Note what one evaluation should cost, in steps of training."""
        self.counts[SCORING] = steps
        self.seconds[SCORING] = 0

    @contextmanager
    def timing(self, kind: str) -> Iterator[None]:
        """Count the block as one piece of work of that kind."""
        started = time.monotonic()
        yield
        now = time.monotonic()
        self.counts[kind] += 1
        self.seconds[kind] = self.seconds.get(kind, 0) + now - started
        if self.job and (kind != STEP or now - self.written > WRITE_SECONDS):
            done = {kind: [count, self.seconds[kind]] for kind, count in self.counts.items()}
            with suppress(OSError):  # an estimate isn't worth a failure
                store(_file(self.job), json.dumps(done).encode())
            self.written = now


HEARTBEAT = Heartbeat()  # a process runs one job at a time


def _file(job: str) -> Path:
    return cache_folder() / "outcomes" / f"{job}.done"


def work_done(job: str) -> Done:
    """What the job's worker last reported."""
    return json.loads(fetch(_file(job)) or "{}")


def forget(job: str) -> None:
    """Delete the job's report."""
    _file(job).unlink(missing_ok=True)
