"""Fills a folder with the records that a plan wants, computing only what is missing."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from ...tasks.storage import fetch
from ..plan.cells import Cell, checkpoints_in, jobs_for
from ..plan.footprint import require_space
from ..records.folder import RecordFolder
from ..records.record import FORMAT, Curve, Failure, Record, identity
from ..spec.job import error_file, outcome_file
from .backends import Backend
from .backends.local import Call, run_calls
from .forecast import Forecast
from .progress import Meter


def missing_cells(cells: list[Cell], folder: RecordFolder) -> list[Cell]:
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
    cells_of, keys = _by_job(cells), {cell.item.key for cell in cells}
    along = [cell for cell in later if cell.job in cells_of and cell.item.key not in keys]
    work = cells + [cell for cell in along if not outcome_file(cell.item.key).exists()]
    require_space(work, workers)
    _prepare(cells, folder, workers)
    for cell in cells:
        error_file(cell.item.key).unlink(missing_ok=True)

    jobs = jobs_for(work)
    logs = [_log_file(folder, f"{job.task}-seed{job.seed}-{job.name[:6]}") for job in jobs]
    open_jobs, done = dict(enumerate(jobs)), 0
    forecast = Forecast(_by_job(work), workers)
    forecast.start(job.name for job in jobs[:workers])
    try:
        with Meter(f"{cells[0].header['experiment']}: evaluations", len(cells)) as meter:
            for ended in backend(jobs, logs):
                for position, crash in ended:
                    own = cells_of[open_jobs.pop(position).name]
                    _close_job(own, folder, crash, logs[position])
                    done += len(own)
                    forecast.finish(own[0].job)
                front = [cells_of[job.name] for job in islice(open_jobs.values(), workers)]
                early = sum(outcome_file(cell.item.key).exists() for own in front for cell in own)
                forecast.start(own[0].job for own in front)
                meter.update(
                    done + early,
                    lambda: forecast.seconds_left([job.name for job in open_jobs.values()]),
                )
    except KeyboardInterrupt:
        _harvest([cell for job in open_jobs.values() for cell in cells_of[job.name]], folder)
        raise


def _by_job(cells: list[Cell]) -> dict[str, list[Cell]]:
    jobs = defaultdict(list)
    for cell in cells:
        jobs[cell.job].append(cell)
    return jobs


def _prepare(cells: list[Cell], folder: RecordFolder, workers: int) -> None:
    tasks = {id(cell.task): cell.task for cell in cells}.values()
    steps = {title: step for task in tasks for title, step in task.preparations().items()}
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
            meter.update(done := done + len(ended))


def _close_job(cells: list[Cell], folder: RecordFolder, crash: str | None, log: Path) -> None:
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
    records, curves, left = [], {}, []
    for cell in cells:
        if (content := fetch(outcome_file(cell.item.key))) is None:
            left.append(cell)
            continue
        header, outcome = cell.header, json.loads(content)
        curve = Curve(
            run=header["run"],
            task=header["task"],
            seed=header["seed"],
            format=FORMAT,
            trajectory=header["method"] if cell.method.training_rule() else "sgd",
            settings=cell.task.settings.keyed(),
            curve=outcome.pop("curve"),
        )
        if len(curve["curve"]) >= len(curves.get(header["run"], curve)["curve"]):
            curves[header["run"]] = curve
        records.append(Record(**header, **outcome, checkpoints=checkpoints_in(cell, outcome)))
    folder.add(records, list(curves.values()), [])
    return left


def _log_file(folder: RecordFolder, title: str) -> Path:
    return folder.path / "logs" / (re.sub(r"[^\w-]+", "_", title) + ".log")


def _drop_if_empty(log: Path) -> None:
    if log.exists() and not log.stat().st_size:
        log.unlink()
