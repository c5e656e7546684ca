"""Measuring, within the process that is measured."""

import importlib
import resource
import sys
import time
from collections.abc import Callable
from typing import Any


def peak_mb() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    users = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    return max(resource.getrusage(user).ru_maxrss for user in users) * unit / 1e6


def timed(work: Callable[[], Any], repeats: int = 1) -> float:
    """Wall-clock seconds; the least of several tries."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def call(reference: str, *arguments: Any) -> dict[str, Any]:
    module, name = reference.split(":")
    result = getattr(importlib.import_module(module), name)(*arguments) or {}
    return result if module == "probe" else result | {"peak_mb": peak_mb()}


def worker_environment() -> dict[str, str]:
    """Ours and the yardsticks all get what the runner gives its workers."""
    from sewa.bench.run.backends.local import WORKER_ENVIRONMENT

    return WORKER_ENVIRONMENT
