"""Runs one job. Each outcome goes to the cache as soon as it exists."""

import json
import os
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import nn

from ...methods.core.kinds import Averager, Method, Schedule
from ...methods.core.pool import Pool
from ...methods.core.registry import find_method
from ...tasks.base import Task
from ...tasks.storage import fetch, lock, store
from ..spec.job import Item, Job, error_file, outcome_file, schedule_of
from ..spec.lookup import build_task
from ..spec.settings import Protocol
from . import ranks
from .code_versions import ENGINE, code_of_task, engine_version, version_of
from .evaluation import averagers_of, evaluate, scoring_steps
from .heartbeat import HEARTBEAT
from .trainer import Trainer, starting_averagers
from .windows import collect_pool

Work = list[tuple[Item, Method]]
Finish = Callable[[Item, Method, Trainer, Pool | None], None]


def run_job(job: Job) -> None:
    # Another command on the same cache may be doing the same work: wait, then use its results.
    with ExitStack() as held:
        for run in sorted({item.run for item in job.items}) if ranks.leading() else ():
            held.enter_context(lock(run))
        items = ranks.agreed([item for item in job.items if fetch(outcome_file(item.key)) is None])
        if items:
            with failing_together(items):
                HEARTBEAT.start(job.name if ranks.leading() else None)
                _run_items(job, items, _store_outcome)


def _store_outcome(item: Item, method: Method, trainer: Trainer, pool: Pool | None) -> None:
    if outcome := evaluate(item, method, trainer, pool):
        store(outcome_file(item.key), json.dumps(outcome).encode())


def rebuild(job: Job) -> tuple[nn.Module, dict[str, float]]:
    """The model and the metrics of a job's one evaluation, whether or not it is cached."""
    (item,), models, outcomes = job.items, [], []
    error_file(item.key).unlink(missing_ok=True)
    with lock(item.run):
        _run_items(job, [item], lambda *stop: outcomes.append(evaluate(*stop, keep=models.append)))
    if not outcomes:
        raise ValueError((fetch(error_file(item.key)) or b"no result").decode())
    return models[0], outcomes[0]["metrics"]


def _run_items(job: Job, items: list[Item], finish: Finish) -> None:
    protocol = items[0].protocol
    torch.set_num_threads(protocol.threads)
    task = build_task(job.task, job.settings, job.data)
    if job.device == "cuda" and not torch.cuda.is_available():
        raise ValueError("it was planned for a GPU, and this machine has none")
    task.device, task.precision = torch.device(job.device), job.precision
    if job.device == "cuda":
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS repeats only with it
        torch.use_deterministic_algorithms(protocol.deterministic, warn_only=True)
        torch.backends.cudnn.allow_tf32 = job.precision != "float32"
    for part, version in ({ENGINE: engine_version()} | code_of_task(task, job.task)).items():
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
    _walk_all(task, job, runs, finish, protocol)


def _walk_all(
    task: Task, job: Job, runs: dict[str, Work], finish: Finish, protocol: Protocol
) -> None:
    """The plain run first. It keeps all that the forks need, so none repeats its steps."""
    schedule, compiled = schedule_of(task), protocol.compile
    watching = {run: _averagers(work) for run, work in runs.items()}
    rules = {
        run: rule for run, work in runs.items() if work and (rule := work[0][1].training_rule())
    }
    forks = {run: rule.fork_step(schedule) for run, rule in rules.items()}
    for run, rule in rules.items():
        needed = watching[run] | starting_averagers(rule)
        watching[job.plain_run] |= _started_by(forks[run], needed, schedule)

    plain = Trainer(task, job.seed, job.plain_run, watching[job.plain_run], compiled=compiled)
    plain.kept_steps |= set(forks.values())
    if steps := scoring_steps(task, plain.model, protocol):
        HEARTBEAT.expect_scoring(steps)
    _walk(plain, runs[job.plain_run], finish)
    for run in sorted(rules, key=forks.__getitem__):
        with failing_together([item for item, _ in runs[run]]):
            first_stop = min(method.last_step(item.step) for item, method in runs[run])
            if plain.step < forks[run] < first_stop:
                plain.seek(forks[run])
            fork = Trainer(task, job.seed, run, watching[run], rules[run], plain, compiled)
            _walk(fork, runs[run], finish)


def _averagers(work: Work) -> dict[str, Averager]:
    return {key: one for item, method in work for key, one in averagers_of(item, method).items()}


def _started_by(
    step: int, averagers: dict[str, Averager], schedule: Schedule
) -> dict[str, Averager]:
    starts = {key: one.collected_steps(schedule)[:1] for key, one in averagers.items()}
    return {key: one for key, one in averagers.items() if starts[key] and starts[key][0] <= step}


def _require_as_planned(what: str, found: str, planned: str) -> None:
    if found != planned:
        raise ValueError(f"{what} changed after the run was planned; give the command again")


def _walk(trainer: Trainer, work: Work, finish: Finish) -> None:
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
                with failing_together([item]), HEARTBEAT.timing(kind_of_work(item)):
                    finish(item, method, trainer, pool)
            del pool  # before the next one is allocated


def kind_of_work(item: Item) -> str:
    return f"{item.method} {item.settings}"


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
