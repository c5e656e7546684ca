"""Where jobs run."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ...spec.job import Job

# The jobs that have just ended: their positions, and why they crashed if they did.
Ended = list[tuple[int, str | None]]
# Given jobs and their log files, a backend yields again and again until all have ended.
Backend = Callable[[Sequence[Job], Sequence[Path]], Iterator[Ended]]
