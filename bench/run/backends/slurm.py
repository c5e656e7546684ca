"""Sends jobs to Slurm as throttled arrays, or attaches to the ones that are there already.

An array has a name of its own, and the cache lists its evaluations before it is submitted. So
`squeue` alone tells what is under way, even if an earlier command was killed while submitting.
"""

import json
import os
import re
import shutil
import sys
import time
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import submitit
from filelock import FileLock
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt

from ....tasks.storage import cache_folder, fetch, store
from ...engine.worker import run_job
from ...spec.job import Job, error_file, outcome_file
from . import Ended, squeue
from .local import WORKER_ENVIRONMENT, redirect_output
from .squeue import Place

LARGEST_ARRAY = 1000  # Slurm's default MaxArraySize allows no more
MOST_TIMEOUTS = 100
LONGEST_POLL_SECONDS = 30

Word = Annotated[str, Field(pattern=r"^[\w,.:+-]*$")]  # it goes into the job script
Constraint = Annotated[str, Field(pattern=r"^[\w,.:+|&*()\[\]-]*$")]  # as in a100|v100


class SlurmSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    partition: Word = ""
    account: Word = ""
    qos: Word = ""
    constraint: Constraint = ""
    gpus: NonNegativeInt = 0
    memory_gb: NonNegativeInt = 0  # 0 is the partition's default
    minutes: int = Field(240, ge=5)  # a job that runs out of them is requeued, and resumes
    parallel: PositiveInt = 16  # jobs of an array at a time


class Requeueable(submitit.helpers.Checkpointable):
    """Starting again is all it takes, because a job resumes from the cache."""

    def __call__(self, job: Job, log: Path) -> None:
        redirect_output(log, append=True)
        run_job(job)


def require_slurm() -> None:
    if not shutil.which("sbatch"):
        raise ValueError("--backend slurm needs Slurm's sbatch, which is not on the PATH")
    if re.search(r"[%\\\n'\"]", str(cache_folder())):
        raise ValueError(f"Slurm would misread the path {cache_folder()}; move SEWA_CACHE")


def run_jobs(settings: SlurmSettings, jobs: Sequence[Job], logs: Sequence[Path]) -> Iterator[Ended]:
    waiting, started = dict(enumerate(_attach_or_submit(settings, jobs, logs))), time.monotonic()
    while waiting:
        time.sleep(min(1 + (time.monotonic() - started) / 30, LONGEST_POLL_SECONDS))
        try:
            queued = squeue.queued()
        except OSError as error:  # the jobs outlive a controller's restart
            print(f"{error}; still waiting", file=sys.stderr)
            continue
        ended = [position for position, places in waiting.items() if not places & queued]
        yield [(position, _last_words(waiting.pop(position))) for position in ended]


def _attach_or_submit(
    settings: SlurmSettings, jobs: Sequence[Job], logs: Sequence[Path]
) -> list[set[Place]]:
    """For each job, the places in the queue that hold its evaluations."""
    _folder("").mkdir(parents=True, exist_ok=True)
    with FileLock(_folder("submit.lock")):
        queued = squeue.queued()
        lists = {name: json.loads(fetch(_folder(name) / "keys") or "{}") for name, _ in queued}
        holder = {key: (name, i) for name, i in queued for key in lists[name].get(str(i), [])}
        wanted = [[item.key for item in job.items if not _settled(item.key)] for job in jobs]
        new = [i for i, keys in enumerate(wanted) if not holder.keys() >= set(keys)]
        for start in range(0, len(new), LARGEST_ARRAY):
            name, part = f"sewa-{uuid.uuid4().hex[:12]}", new[start : start + LARGEST_ARRAY]
            keys = {index: wanted[position] for index, position in enumerate(part)}
            store(_folder(name) / "keys", json.dumps(keys).encode())
            runs = {run for i in part for run in jobs[i].runs}
            store(_folder(name) / "runs", json.dumps(sorted(runs)).encode())
            _submit(settings, name, [jobs[i] for i in part], [logs[i].resolve() for i in part])
            holder |= {key: (name, index) for index, own in keys.items() for key in own}
    print(
        f"Slurm: submitted {len(new)} jobs, and attached to {len(jobs) - len(new)}. They go on "
        "after Ctrl-C, and the same command collects them.",
        file=sys.stderr,
    )
    return [{holder[key] for key in keys} for keys in wanted]


def _settled(key: str) -> bool:
    return fetch(outcome_file(key)) is not None or error_file(key).exists()


def _submit(settings: SlurmSettings, name: str, jobs: list[Job], logs: list[Path]) -> None:
    for variable, value in WORKER_ENVIRONMENT.items():
        os.environ.setdefault(variable, value)  # sbatch passes the environment on
    given = settings.model_dump(include={"partition", "account", "qos", "constraint"})
    given |= {
        "gpus_per_node": settings.gpus,
        "mem": settings.memory_gb and f"{settings.memory_gb}G",
    }
    executor = submitit.SlurmExecutor(_folder(name), max_num_timeout=MOST_TIMEOUTS)
    executor.update_parameters(
        job_name=name,
        time=settings.minutes,
        array_parallelism=settings.parallel,
        cpus_per_task=max(item.protocol.threads for job in jobs for item in job.items),
        additional_parameters={"requeue": True},
        **{option: value for option, value in given.items() if value},
    )
    try:
        executor.map_array(Requeueable(), jobs, logs)
    except submitit.core.utils.FailedJobError as error:  # pyright: ignore[reportAttributeAccessIssue]
        raise ValueError(f"Slurm refused the jobs: {error}") from error


def _last_words(places: set[Place]) -> str:
    folders = ", ".join(sorted({str(_folder(name)) for name, _ in places}))
    return f"the Slurm job ended without a result; Slurm's own logs are in {folders}"


def _folder(name: str) -> Path:
    return cache_folder() / "slurm" / name
