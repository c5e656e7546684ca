"""Runs calls in parallel on this machine, each in a process of its own."""

import math
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

from ...engine.worker import run_job
from ...spec.job import Job
from . import Ended, gpus

POLL_SECONDS = 0.5
START_METHOD = "spawn" if os.name == "nt" else "forkserver"
WORKER_ENVIRONMENT = {
    # Only torch computes on several threads, and only as many as the job's setting says.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # glibc would hand each large tensor back to the kernel, and fault it in again every step.
    "MALLOC_MMAP_THRESHOLD_": str(2**30),
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
}


@dataclass(frozen=True)
class Call:
    """A function to run in a process of its own, and the file that its output goes to."""

    function: Callable[[], Any]
    log: Path
    needs_gpu: bool = False


@dataclass(frozen=True)
class _Worker:
    position: int  # of its call
    slot: int  # decides its GPU
    process: Any


def run_jobs(workers: int, jobs: Sequence[Job], logs: Sequence[Path]) -> Iterator[Ended]:
    """The local back end: run the jobs in order, `workers` at a time."""
    at_once = min(workers, len(jobs))
    calls = []
    for job, log in zip(jobs, logs, strict=True):
        needs_gpu = job.device == "cuda"
        on_gpu = math.ceil(at_once / max(1, len(gpus.visible()))) if needs_gpu else 1
        placed = replace(job, on_machine=at_once, on_gpu=on_gpu)
        calls.append(Call(partial(run_job, placed), log, needs_gpu))
    return run_calls(calls, workers)


def run_calls(calls: Sequence[Call], workers: int) -> Iterator[Ended]:
    """Run the calls, `workers` at a time. Twice a second or more, yield those that have ended."""
    for name, value in WORKER_ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    context: Any = multiprocessing.get_context(START_METHOD)
    tasks = [name for name in sys.modules if name.startswith("sewa.tasks.")]
    multiprocessing.set_forkserver_preload(["sewa.bench.engine.worker", "torch._dynamo", *tasks])
    waiting = deque(enumerate(calls))
    running: dict[Any, _Worker] = {}  # by the handle that is ready when its process ends
    devices = gpus.visible() if any(call.needs_gpu for call in calls) else []
    try:
        while waiting or running:
            while waiting and len(running) < workers:
                position, call = waiting.popleft()
                taken = {worker.slot for worker in running.values()}
                slot = min(set(range(len(running) + 1)) - taken)
                gpu = gpus.environment(slot, devices if call.needs_gpu else [])
                environment = dict(os.environ) | gpu
                process = context.Process(target=_logged, args=(call, environment, Path.cwd()))
                process.start()
                running[process.sentinel] = _Worker(position, slot, process)
            ended = []
            for sentinel in wait(list(running), POLL_SECONDS):
                worker = running.pop(sentinel)
                worker.process.join()
                crash = _failure(worker.process.exitcode, calls[worker.position].log)
                ended.append((worker.position, crash))
            yield ended
    finally:
        for worker in running.values():
            worker.process.kill()
            worker.process.join()


def _logged(call: Call, environment: dict[str, str], folder: Path) -> None:
    os.environ.clear()
    os.environ.update(environment)  # the fork server keeps those of its own start
    os.chdir(folder)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C, the parent ends its workers
    threading.Thread(target=_end_with_parent, daemon=True).start()
    redirect_output(call.log)
    call.function()


def redirect_output(log: Path, append: bool = False) -> None:
    """Send all of this process's output to `log`, also that of libraries in C."""
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab" if append else "wb") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    if parent:
        parent.join()
        os._exit(1)


def _failure(exit_code: int, log: Path) -> str | None:
    if exit_code < 0:
        return f"killed by {signal.Signals(-exit_code).name}"
    if exit_code:
        lines = log.read_text(errors="replace").splitlines() if log.exists() else []
        return lines[-1] if lines else f"exit status {exit_code}"
    return None
