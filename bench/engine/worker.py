"""Runs one job. Each outcome goes to the cache as soon as it exists."""

import json
import os
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import torch
from torch import nn

from ...methods.core.kinds import Averager, Method, Rule, Schedule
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
from .memory import fit_to_machine
from .pools import collect_pool, discard_pool
from .trainer import Trainer, starting_averagers

Work = list[tuple[Item, Method]]
Finish = Callable[[Item, Method, Trainer, Pool | None], None]


class StopKey(NamedTuple):
    """Evaluations that agree in this are made at one stop of their run, from one pool."""

    step: int
    stride: int
    pool_gb: float
    pool_from_plain_run: bool


def run_job(job: Job) -> None:
    """Compute the job's outcomes that the cache lacks. An error goes to the cache in its place."""
    # Another command on the same cache may be doing the same work: wait, then use its results.
    with ExitStack() as held:
        if ranks.leading():
            for run in sorted({item.run for item in job.items}):
                held.enter_context(lock(run))
        items = ranks.agreed([item for item in job.items if fetch(outcome_file(item.key)) is None])
        if items:
            with failing_together(items):
                HEARTBEAT.start(job.name if ranks.leading() else None)
                _run_items(job, items, _store_outcome)


def _store_outcome(item: Item, method: Method, trainer: Trainer, pool: Pool | None) -> None:
    outcome = evaluate(item, method, trainer, pool)
    if outcome:
        store(outcome_file(item.key), json.dumps(outcome).encode())


def rebuild(job: Job) -> tuple[nn.Module, dict[str, float]]:
    """The model and the metrics of a job's one evaluation, whether or not it is cached."""
    (item,) = job.items
    models = []
    outcomes = []

    def keep_both(item: Item, method: Method, trainer: Trainer, pool: Pool | None) -> None:
        outcomes.append(evaluate(item, method, trainer, pool, keep=models.append))

    error_file(item.key).unlink(missing_ok=True)
    with lock(item.run):
        _run_items(job, [item], keep_both)
    if not outcomes:
        raise ValueError((fetch(error_file(item.key)) or b"no result").decode())
    return models[0], outcomes[0]["metrics"]


def _run_items(job: Job, items: list[Item], finish: Finish) -> None:
    """Train as far as these items need, and call `finish` for each at its step."""
    protocol = items[0].protocol
    torch.set_num_threads(protocol.threads)
    task = build_task(job.task, job.settings, job.data)
    _set_up_device(task, job, protocol)
    code = {ENGINE: engine_version()} | code_of_task(task, job.task)
    for part, version in code.items():
        _require_as_planned(f"the code of {part}", version, job.code.get(part))
    _require_as_planned("the data", task.describe_data().fingerprint, job.fingerprint)
    task.load()

    runs: dict[str, Work] = {job.plain_run: []}
    for item in items:
        with failing_together([item]):
            method_class = find_method(item.method)
            _require_as_planned(
                f"the code of {item.method}", version_of(method_class), item.version
            )
            method = method_class(**item.settings)
            runs.setdefault(item.run, []).append((item, method))
    _walk_all(task, job, runs, finish, protocol)


def _set_up_device(task: Task, job: Job, protocol: Protocol) -> None:
    if job.device == "cuda" and not torch.cuda.is_available():
        raise ValueError("it was planned for a GPU, and this machine has none")
    task.device = torch.device(job.device)
    task.precision = job.precision
    if job.device == "cuda":
        task.precision_on("cuda", job.precision, has_bfloat16())  # it raises if the GPU lacks that
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS repeats only with it
        torch.use_deterministic_algorithms(protocol.deterministic, warn_only=True)
        torch.backends.cudnn.allow_tf32 = job.precision != "float32"


def _walk_all(
    task: Task, job: Job, runs: dict[str, Work], finish: Finish, protocol: Protocol
) -> None:
    """Walk the plain run, and then its forks. It keeps all they need, so none repeats its steps."""
    schedule = schedule_of(task)
    watching = {run: _averagers(work) for run, work in runs.items()}
    rules = _rules(runs)
    fork_steps = {run: rule.fork_step(schedule) for run, rule in rules.items()}
    for run, rule in rules.items():
        needed = watching[run] | starting_averagers(rule)
        watching[job.plain_run] |= _started_by(fork_steps[run], needed, schedule)
        # Up to its fork, a run is the plain one.
        work = runs.pop(run)
        for item, method in work:
            has_forked = method.last_step(item.step) > fork_steps[run]
            runs.setdefault(run if has_forked else job.plain_run, []).append((item, method))

    plain = Trainer(
        task, job.seed, job.plain_run, watching[job.plain_run], compiled=protocol.compile
    )
    plain.kept_steps |= set(fork_steps.values())
    examples = max(task.settings.batch_size // task.settings.accumulate, protocol.select_batch)
    jobs = job.on_machine * ranks.world_size()
    plain.room = fit_to_machine(task, plain.model, examples, jobs, job.on_gpu)
    task.largest_pass = ranks.agreed(task.largest_pass)
    scoring = scoring_steps(task, plain.model, protocol)
    if scoring:
        HEARTBEAT.expect_scoring(scoring)
    _walk(plain, runs[job.plain_run], finish)

    for run in sorted((run for run in rules if run in runs), key=lambda run: fork_steps[run]):
        with failing_together([item for item, _ in runs[run]]):
            first_stop = min(method.last_step(item.step) for item, method in runs[run])
            if plain.step < fork_steps[run] < first_stop:
                plain.seek(fork_steps[run])
            fork = Trainer(
                task,
                job.seed,
                run,
                watching[run],
                rule=rules[run],
                plain=plain,
                compiled=protocol.compile,
            )
            _walk(fork, runs[run], finish)


def _rules(runs: dict[str, Work]) -> dict[str, Rule]:
    """The rule of each run that forks. All methods on one run train alike, so the first tells."""
    rules = {}
    for run, work in runs.items():
        if not work:
            continue
        _, method = work[0]
        rule = method.training_rule()
        if rule:
            rules[run] = rule
    return rules


def _averagers(work: Work) -> dict[str, Averager]:
    averagers = {}
    for item, method in work:
        averagers |= averagers_of(item, method)
    return averagers


def _started_by(
    step: int, averagers: dict[str, Averager], schedule: Schedule
) -> dict[str, Averager]:
    """The averagers that have collected something by that step."""
    started = {}
    for key, averager in averagers.items():
        collected = averager.collected_steps(schedule)
        if collected and collected[0] <= step:
            started[key] = averager
    return started


def _require_as_planned(what: str, found: str, planned: str | None) -> None:
    if found != planned:
        raise ValueError(f"{what} changed after the run was planned; give the command again")


def _walk(trainer: Trainer, work: Work, finish: Finish) -> None:
    """Go along one run, and evaluate at each stop."""
    stops: dict[StopKey, Work] = defaultdict(list)
    for item, method in work:
        protocol = item.protocol
        stop = StopKey(
            step=method.last_step(item.step),
            stride=protocol.stride,
            pool_gb=protocol.pool_gb,
            # A selector chooses from its own run, but a fork's landscape is the plain run's.
            pool_from_plain_run=trainer.plain is not None and not method.needs_pool,
        )
        stops[stop].append((item, method))
        if item.step == trainer.schedule.steps:  # a later sweep starts from the last window
            trainer.kept_steps.add(stop.step)
            if protocol.needs_pool(method):
                trainer.kept_steps.add(protocol.window(item.step)[0])

    in_order = sorted(stops)
    windows = [_largest_window(stop, stops[stop]) for stop in in_order]
    for position, (stop, window) in enumerate(zip(in_order, windows, strict=True)):
        # Later windows may overlap this one. The run then goes back to the next or the earliest.
        starts = [later.start for later in windows[position + 1 :] if later]
        starts = [start for start in starts if start < stop.step]
        trainer.saved_steps = {starts[0], min(starts)} if starts else set()
        trainer.return_steps = trainer.saved_steps | {window.start if window else stop.step}
        with failing_together([item for item, _ in stops[stop]]):
            _evaluate_at(stop, window, trainer, stops[stop], finish)


def _largest_window(stop: StopKey, work: Work) -> range | None:
    """The steps of the largest pool that any of this work needs. The others take its end."""
    wanted = [
        item.protocol.window(stop.step) for item, method in work if item.protocol.needs_pool(method)
    ]
    return max(wanted, key=len, default=None)


def _evaluate_at(
    stop: StopKey, window: range | None, trainer: Trainer, work: Work, finish: Finish
) -> None:
    source = trainer.plain if trainer.plain and stop.pool_from_plain_run else trainer
    pool = collect_pool(source, window, stop.pool_gb * 2**30) if window else None
    trainer.seek(stop.step)
    for item, method in work:
        with failing_together([item]), HEARTBEAT.timing(kind_of_work(item)):
            finish(item, method, trainer, pool)
    del pool  # it holds its file open
    if window and stop.step < trainer.schedule.steps:
        discard_pool(source, window)


def kind_of_work(item: Item) -> str:
    """A name under which evaluations that should take equally long are timed."""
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
        if ranks.world_size() > 1 and not isinstance(error, FloatingPointError):
            raise  # the other ranks may not have seen it, and would wait for this one


def has_bfloat16() -> bool:
    """Whether this machine's GPU, if any, has that type. cuDNN's convolutions can't emulate it."""
    return not torch.cuda.is_available() or torch.cuda.is_bf16_supported(including_emulation=False)


def choose_device(task: Task, wanted: str, gpu: bool | None = None) -> torch.device:
    """The device to train on. `gpu` says whether workers on other machines have one."""
    if not task.uses_gpu or wanted == "cpu":
        return torch.device("cpu")
    if wanted == "cuda":
        return torch.device("cuda")
    available = torch.cuda.is_available() if gpu is None else gpu
    return torch.device("cuda" if available else "cpu")
