"""Sends jobs to Slurm as throttled arrays, or attaches to the ones that are there already.

An array has a name of its own, and the cache lists its evaluations before it is submitted. So
`squeue` alone tells what is under way, even if an earlier command was killed while submitting.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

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
    """What `--set slurm.KEY=VALUE` takes. An empty value leaves the choice to the cluster."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    partition: Word = ""
    account: Word = ""
    qos: Word = ""
    constraint: Constraint = ""
    gpus: NonNegativeInt = 0
    gres: Word = ""  # for clusters that take gpu:a100:1, and not --gpus-per-node
    wckey: Word = ""
    memory_gb: NonNegativeInt = 0  # 0 is the partition's default
    minutes: int = Field(240, ge=5)  # a job that runs out of them is requeued, and resumes
    parallel: PositiveInt = 16  # jobs of an array at a time


class Requeueable:
    """Runs a job on a node. To be requeued it just starts again, and resumes from the cache."""

    def __call__(self, job: Job, log: Path) -> None:
        redirect_output(log, append=True)
        run_job(job)

    def checkpoint(self, job: Job, log: Path) -> Any:
        """What submitit requeues."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, job, log)


def require_slurm() -> None:
    """Raise unless Slurm is there, and can write to the cache's path."""
    if not shutil.which("sbatch"):
        raise ValueError("--backend slurm needs Slurm's sbatch, which is not on the PATH")
    if re.search(r"[%\\\n'\"]", str(cache_folder())):
        raise ValueError(f"Slurm would misread the path {cache_folder()}; move SEWA_CACHE")


def run_jobs(settings: SlurmSettings, jobs: Sequence[Job], logs: Sequence[Path]) -> Iterator[Ended]:
    """The Slurm back end: get the jobs into the queue, and yield those that have left it."""
    waiting = dict(enumerate(_attach_or_submit(settings, jobs, logs)))
    started = time.monotonic()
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
        place_of = _queued_evaluations()
        wanted = [_unsettled_keys(job) for job in jobs]
        new = [position for position, keys in enumerate(wanted) if set(keys) - place_of.keys()]
        size = min(LARGEST_ARRAY, _array_limit())
        for start in range(0, len(new), size):
            positions = new[start : start + size]
            place_of |= _submit_array(
                settings,
                jobs=[jobs[position] for position in positions],
                keys=[wanted[position] for position in positions],
                logs=[logs[position].resolve() for position in positions],
            )
    print(
        f"Slurm: submitted {len(new)} jobs, and attached to {len(jobs) - len(new)}. They go on "
        "after Ctrl-C, and the same command collects them.",
        file=sys.stderr,
    )
    return [{place_of[key] for key in keys} for keys in wanted]


def _queued_evaluations() -> dict[str, Place]:
    """The place in the queue of each evaluation that is under way, by its key."""
    queued = squeue.queued()
    arrays = {name for name, _ in queued}
    keys = {name: json.loads(fetch(_folder(name) / "keys") or "{}") for name in arrays}
    place_of = {}
    for name, index in queued:
        for key in keys[name].get(str(index), []):
            place_of[key] = name, index
    return place_of


def _submit_array(
    settings: SlurmSettings, jobs: list[Job], keys: list[list[str]], logs: list[Path]
) -> dict[str, Place]:
    """List the jobs' keys and runs in the cache, submit them, and return each key's place."""
    name = f"sewa-{uuid.uuid4().hex[:12]}"
    store(_folder(name) / "keys", json.dumps(dict(enumerate(keys))).encode())
    runs = {run for job in jobs for run in job.runs}
    store(_folder(name) / "runs", json.dumps(sorted(runs)).encode())
    _submit(settings, name, jobs, logs)
    return {key: (name, index) for index, job_keys in enumerate(keys) for key in job_keys}


def _array_limit() -> int:
    """The cluster's MaxArraySize and max_array_tasks, where it tells them."""
    if not shutil.which("scontrol"):
        return LARGEST_ARRAY
    config = subprocess.run(["scontrol", "show", "config"], capture_output=True, text=True).stdout
    limits = re.findall(r"(?:MaxArraySize|max_array_tasks)\s*=\s*(\d+)", config)
    return max(1, min(map(int, limits), default=LARGEST_ARRAY))


def _unsettled_keys(job: Job) -> list[str]:
    return [item.key for item in job.items if not _settled(item.key)]


def _settled(key: str) -> bool:
    return fetch(outcome_file(key)) is not None or error_file(key).exists()


def _submit(settings: SlurmSettings, name: str, jobs: list[Job], logs: list[Path]) -> None:
    for variable, value in WORKER_ENVIRONMENT.items():
        os.environ.setdefault(variable, value)  # sbatch passes the environment on
    given = settings.model_dump(include={"partition", "account", "qos", "constraint", "gres"})
    given["gpus_per_node"] = settings.gpus
    if settings.memory_gb:
        given["mem"] = f"{settings.memory_gb}G"
    requested = {option: value for option, value in given.items() if value}
    import submitit

    executor = submitit.SlurmExecutor(_folder(name), max_num_timeout=MOST_TIMEOUTS)
    executor.update_parameters(
        job_name=name,
        wckey=settings.wckey or None,  # submitit would ask for one of its own
        time=settings.minutes,
        array_parallelism=settings.parallel,
        cpus_per_task=max(item.protocol.threads for job in jobs for item in job.items),
        additional_parameters={"requeue": True},
        **requested,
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
