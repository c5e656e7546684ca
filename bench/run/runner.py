"""Fills a folder with the records that a plan wants, computing only what is missing."""

import json
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from ...tasks.storage import fetch
from ..plan.cells import Cell, by_job, checkpoints_in, jobs_for, tasks_of
from ..plan.footprint import require_space
from ..records.folder import RecordFolder
from ..records.record import FORMAT, Curve, Failure, Record, identity
from ..spec.job import error_file, outcome_file
from .backends import Backend
from .backends.local import Call, run_calls
from .forecast import Forecast
from .progress import Meter


def missing_cells(cells: list[Cell], folder: RecordFolder) -> list[Cell]:
    """The cells for which the folder has no record with today's key."""
    held = {(identity(record), record["key"]) for record in folder.all_records()}
    return [cell for cell in cells if (identity(cell.header), cell.item.key) not in held]


def fill(
    cells: list[Cell],
    folder: RecordFolder,
    workers: int,
    backend: Backend,
    later: Sequence[Cell] = (),
) -> None:
    """Put a record or a failure in the folder for each cell. A failed job stops no other.

    The `later` cells that share a job with these are computed on the way, and wait in the cache.
    A second pass would train again, and on a GPU it would not retrace the first.
    """
    folder.path.mkdir(parents=True, exist_ok=True)
    cells = _harvest(cells, folder)
    if cells:
        _compute(cells, later, folder, workers, backend)
    folder.tidy()


def _compute(
    cells: list[Cell], later: Sequence[Cell], folder: RecordFolder, workers: int, backend: Backend
) -> None:
    """Run the cells' jobs, and record each as it ends."""
    wanted = by_job(cells)
    work = cells + _on_the_way(later, cells)
    require_space(work, workers)
    prepare(cells, folder, workers)
    for cell in cells:
        error_file(cell.item.key).unlink(missing_ok=True)

    jobs = jobs_for(work)
    logs = [_log_file(folder, f"{job.task}-seed{job.seed}-{job.name[:6]}") for job in jobs]
    unfinished = {job.name: wanted[job.name] for job in jobs}  # in the order that they start
    recorded = 0
    forecast = Forecast(by_job(work), workers)
    forecast.start(islice(unfinished, workers))
    try:
        with Meter(f"{cells[0].header['experiment']}: evaluations", len(cells)) as meter:
            for ended in backend(jobs, logs):
                for position, crash in ended:
                    name = jobs[position].name
                    _close_job(unfinished.pop(name), folder, crash, logs[position])
                    recorded += len(wanted[name])
                    forecast.finish(name)
                running = list(islice(unfinished, workers))
                cached = sum(_count_cached(wanted[name]) for name in running)
                forecast.start(running)
                meter.update(recorded + cached, lambda: forecast.seconds_left(list(unfinished)))
    except KeyboardInterrupt:
        _harvest([cell for group in unfinished.values() for cell in group], folder)
        raise


def _on_the_way(later: Sequence[Cell], cells: list[Cell]) -> list[Cell]:
    """The later cells that the jobs of `cells` can compute too, and that aren't cached."""
    jobs = {cell.job for cell in cells}
    keys = {cell.item.key for cell in cells}
    along = [cell for cell in later if cell.job in jobs and cell.item.key not in keys]
    return [cell for cell in along if not outcome_file(cell.item.key).exists()]


def _count_cached(cells: list[Cell]) -> int:
    return sum(outcome_file(cell.item.key).exists() for cell in cells)


def prepare(cells: list[Cell], folder: RecordFolder, workers: int) -> None:
    """Run the tasks' slow preparations, once for all jobs."""
    steps = {}
    for task in tasks_of(cells):
        steps |= task.preparations()
    if not steps:
        return
    calls = [Call(step, _log_file(folder, title)) for title, step in steps.items()]
    with Meter("data, prepared once", len(calls)) as meter:
        done = 0
        for ended in run_calls(calls, workers):
            for position, crash in ended:
                if crash:
                    raise ValueError(f"can't {list(steps)[position]}: {crash}")
                _drop_if_empty(calls[position].log)
            done += len(ended)
            meter.update(done)


def _close_job(cells: list[Cell], folder: RecordFolder, crash: str | None, log: Path) -> None:
    """Record the outcomes of a job that has ended, and a failure for each that is missing."""
    failures = []
    for cell in _harvest(cells, folder):
        error = (fetch(error_file(cell.item.key)) or b"").decode() or crash or "no result"
        log_name = log.relative_to(folder.path).as_posix()
        failures.append(Failure(**cell.header, error=error.splitlines()[0], log=log_name))
    if failures:
        folder.add([], [], failures)
    else:
        _drop_if_empty(log)


def _harvest(cells: list[Cell], folder: RecordFolder) -> list[Cell]:
    """Move finished outcomes from the cache into the folder; return the cells without one."""
    records = []
    curves = {}
    left = []
    for cell in cells:
        content = fetch(outcome_file(cell.item.key))
        if content is None:
            left.append(cell)
            continue
        header = cell.header
        outcome = json.loads(content)
        curve = Curve(
            run=header["run"],
            task=header["task"],
            seed=header["seed"],
            format=FORMAT,
            trajectory=header["method"] if cell.method.training_rule() else "sgd",
            settings=cell.task.settings.keyed(),
            curve=outcome.pop("curve"),
        )
        longest = curves.get(header["run"], curve)
        if len(curve["curve"]) >= len(longest["curve"]):
            curves[header["run"]] = curve
        records.append(Record(**header, **outcome, checkpoints=checkpoints_in(cell, outcome)))
    folder.add(records, list(curves.values()), [])
    return left


def _log_file(folder: RecordFolder, title: str) -> Path:
    return folder.path / "logs" / (re.sub(r"[^\w-]+", "_", title) + ".log")


def _drop_if_empty(log: Path) -> None:
    if log.exists() and not log.stat().st_size:
        log.unlink()
