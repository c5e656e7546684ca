"""The record of the studies under scripts/, which run outside the benchmark."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from ...methods.checkpoints.outputs import atomically
from ..spec.commit import commit
from ..spec.intervals import mean_interval


def save(path: Path, measured: Any) -> None:
    """Write what a study measured, with the commit that it ran on."""
    with atomically(path) as scratch:
        record = {"commit": commit(), "measured": measured}
        scratch.write_text(json.dumps(record, separators=(",", ":")) + "\n", "utf-8")


def load(path: Path) -> Any:
    """Read what a study measured."""
    return json.loads(path.read_bytes())["measured"]


def made_at(paths: Iterable[Path]) -> str:
    """A sentence that names the commits behind some records."""
    commits = sorted({json.loads(path.read_bytes())["commit"] for path in paths})
    return f"Measured at commit {' and '.join(commits)}."


def interval_text(values: np.ndarray, digits: int) -> str:
    """The mean of one value for each seed, with the half-width of its 95% interval."""
    interval = mean_interval(values)
    return f"{interval.estimate:.{digits}f} ± {interval.high - interval.estimate:.{digits}f}"
