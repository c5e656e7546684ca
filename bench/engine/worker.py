"""Runs one job. Each outcome goes to the cache as soon as it exists."""

import json
import traceback
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from ...methods.core.kinds import Method
from ...methods.core.registry import find_method
from ...tasks.base import Task
from ...tasks.storage import fetch, lock, store
from ..spec.job import Item, Job, error_file, outcome_file
from ..spec.lookup import build_task
from . import ranks
from .code_versions import ENGINE, code_of, engine_version, version_of
from .evaluation import averager_key, evaluate
from .trainer import Trainer
from .windows import collect_pool

Work = list[tuple[Item, Method]]


def run_job(job: Job) -> None:
    # Another command on the same cache may be doing the same work: wait, then use its results.
    with ExitStack() as held:
        for run in sorted({item.run for item in job.items}) if ranks.leading() else ():
            held.enter_context(lock(run))
        items = ranks.agreed([item for item in job.items if fetch(outcome_file(item.key)) is None])
        if items:
            with failing_together(items):
                _run_items(job, items)


def _run_items(job: Job, items: list[Item]) -> None:
    torch.set_num_threads(items[0].protocol.threads)
    task = build_task(job.task, job.settings, job.data)
    if job.device == "cuda" and not torch.cuda.is_available():
        raise ValueError("it was planned for a GPU, and this machine has none")
    task.device = torch.device(job.device)
    for part, version in ({ENGINE: engine_version()} | code_of(type(task), job.task)).items():
        _require_as_planned(f"the code of {part}", version, job.code.get(part, version))
    if job.fingerprint:
        _require_as_planned("the data", task.describe_data().fingerprint, job.fingerprint)
    task.load()

    runs: dict[str, Work] = defaultdict(list, {job.plain_run: []})
    for item in items:
        with failing_together([item]):
            kind = find_method(item.method)
            _require_as_planned(f"the code of {item.method}", version_of(kind), item.version)
            runs[item.run].append((item, kind(**item.settings)))
    rules = {run: work[0][1].training_rule() for run, work in runs.items() if work}
    plain = None
    for run, work in runs.items():
        watching = {averager_key(item): method.running_averager() for item, method in work}
        averagers = {key: averager for key, averager in watching.items() if averager}
        trainer = Trainer(task, job.seed, run, averagers, rules.get(run), plain)
        if plain is None:
            plain = trainer
            plain.kept_steps |= {one.fork_step(plain.schedule) for one in rules.values() if one}
        _walk(trainer, work)


def _require_as_planned(what: str, found: str, planned: str) -> None:
    if found != planned:
        raise ValueError(f"{what} changed after the run was planned; give the command again")


def _walk(trainer: Trainer, work: Work) -> None:
    """Go along one run, and evaluate at each stop."""
    stops: dict[tuple[int, int, float, bool], Work] = defaultdict(list)
    for item, method in work:
        protocol, step = item.protocol, method.last_step(item.step)
        # A selector chooses from its own run, but a fork's landscape is the plain run's.
        from_plain = trainer.plain is not None and not method.needs_pool
        stops[step, protocol.stride, protocol.pool_gb, from_plain].append((item, method))
        trainer.kept_steps.add(step)
        if protocol.needs_pool(method):
            trainer.kept_steps.add(protocol.window(item.step)[0])

    for (step, _, pool_gb, from_plain), here in sorted(stops.items()):
        with failing_together([item for item, _ in here]):
            windows = [i.protocol.window(step) for i, one in here if i.protocol.needs_pool(one)]
            pool = None
            if windows:
                source = trainer.plain if trainer.plain and from_plain else trainer
                pool = collect_pool(source, max(windows, key=len), pool_gb * 2**30)
            trainer.seek(step)
            for item, method in here:
                with failing_together([item]):
                    if outcome := evaluate(item, method, trainer, pool):
                        store(outcome_file(item.key), json.dumps(outcome).encode())
            del pool  # before the next one is allocated


@contextmanager
def failing_together(items: list[Item]) -> Iterator[None]:
    """An error in the block fails these items, and lets the job go on with the others."""
    try:
        yield
    except Exception as error:
        traceback.print_exc()
        for item in items:
            store(error_file(item.key), f"{type(error).__name__}: {error}".encode())
        if ranks.count() > 1 and not isinstance(error, FloatingPointError):
            raise  # the other ranks may not have seen it, and would wait for this one


def choose_device(task: Task, wanted: str, gpu: bool | None = None) -> torch.device:
    """`gpu` says whether the workers have one, where they run on other machines."""
    if not task.uses_gpu or wanted == "cpu":
        return torch.device("cpu")
    available = wanted == "cuda" or (torch.cuda.is_available() if gpu is None else gpu)
    return torch.device("cuda" if available else "cpu")
