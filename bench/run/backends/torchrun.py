"""Runs jobs one after the other, each on all the ranks that torchrun started."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from datetime import timedelta
from pathlib import Path

import torch
from torch import distributed

from ...engine import ranks
from ...engine.worker import run_job
from ...spec.job import Job
from . import Ended

PATIENCE = timedelta(days=1)  # the other ranks wait while the first decodes data or evaluates


@contextmanager
def process_group() -> Iterator[None]:
    """Join the ranks for the block. At its end, the first rank tells the others to stop."""
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
    distributed.init_process_group(backend, timeout=PATIENCE)
    yield
    if ranks.leading():
        ranks.agreed(None)
    distributed.destroy_process_group()


def follow() -> None:
    """On every rank but the first: run each job that the first sends, until it sends None."""
    while (job := ranks.agreed(None)) is not None:
        run_job(job)


def run_jobs(jobs: Sequence[Job], logs: Sequence[Path]) -> Iterator[Ended]:
    """The torchrun back end, on the first rank: send each job to all ranks, and run it."""
    for position, (job, log) in enumerate(zip(jobs, logs, strict=True)):
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("w", encoding="utf-8") as file, redirect_stderr(file):
            run_job(ranks.agreed(job))
        yield [(position, None)]
