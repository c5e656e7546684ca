"""Runs one job. Each outcome goes to the cache as soon as it exists."""

import json
import traceback
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from ...methods.core.kinds import Averager, Method, Rule
from ...methods.core.registry import find_method
from ...tasks.base import Task
from ...tasks.storage import fetch, lock, store
from ..spec.job import Item, Job, error_file, outcome_file, schedule_of
from ..spec.lookup import build_task
from . import ranks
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
    protocol = items[0].protocol
    torch.set_num_threads(protocol.threads)
    task = build_task(job.task, job.settings, job.data)
    task.device = choose_device(task, protocol.device)
    task.load()

    runs: dict[str, Work] = defaultdict(list, {job.plain_run: []})
    for item in items:
        runs[item.run].append((item, find_method(item.method)(**item.settings)))
    plain = None
    for run, work in runs.items():
        averagers = {averager_key(item): one for item, one in work if isinstance(one, Averager)}
        rule = next((method for _, method in work if isinstance(method, Rule)), None)
        trainer = Trainer(task, job.seed, run, averagers, rule, plain)
        if plain is None:
            plain = trainer
            rules = [one for work in runs.values() for _, one in work if isinstance(one, Rule)]
            plain.kept_steps |= {rule.fork_step(schedule_of(task)) for rule in rules}
        _walk(trainer, work)


def _walk(trainer: Trainer, work: Work) -> None:
    """Go along one run, and evaluate at each stop."""
    stops: dict[tuple[int, int, float], Work] = defaultdict(list)
    for item, method in work:
        protocol = item.protocol
        stops[method.last_step(item.step), protocol.stride, protocol.pool_gb].append((item, method))
        trainer.kept_steps.add(method.last_step(item.step))
        if protocol.needs_pool(method):
            trainer.kept_steps.add(protocol.window(item.step)[0])

    for (step, _, pool_gb), here in sorted(stops.items()):
        with failing_together([item for item, _ in here]):
            windows = [i.protocol.window(step) for i, one in here if i.protocol.needs_pool(one)]
            pool = None
            if windows:  # a fork's landscape, too, is the plain run's
                pool = collect_pool(
                    trainer.plain or trainer, max(windows, key=len), pool_gb * 2**30
                )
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


def choose_device(task: Task, wanted: str) -> torch.device:
    available = wanted == "cuda" or (wanted == "auto" and torch.cuda.is_available())
    return torch.device("cuda" if task.uses_gpu and available else "cpu")
