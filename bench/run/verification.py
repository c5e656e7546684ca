"""Computes a sample of records again, from nothing but their data."""

import json
import random
import tempfile
import uuid
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...tasks.storage import digest, fetch
from ..plan.cells import Cell, jobs_for
from ..plan.options import Options
from ..plan.retracing import cell_behind, matching_records
from ..records.folder import RecordFolder
from ..records.migration import is_retired
from ..records.record import Record
from ..records.repeats import differences, is_exact
from ..records.views import View
from ..spec.job import error_file, outcome_file
from . import cache
from .backends import local
from .progress import Meter
from .runner import prepare

Drawn = Sequence[tuple[View, Record]]


def draw_sample(root: Path, wanted: Mapping[str, Any], count: int, seed: int | None) -> Drawn:
    """Draw among the records that fit `wanted`: among the exact ones, if there are any."""
    by_key = {}
    for view, record in matching_records(root, wanted):
        if not is_retired(record):
            by_key[record["key"]] = view, record
    if not by_key:
        raise ValueError(f"{root} has no such record on data that can still be made")
    candidates = [(view, record) for view, record in by_key.values() if is_exact(record)]
    if not candidates:
        candidates = list(by_key.values())
        message = "none of these records is exact, so only their own kind of machine repeats them"
        warnings.warn(message, stacklevel=1)
    return random.Random(seed).sample(candidates, min(count, len(candidates)))


def recompute(drawn: Drawn, data: str | None, options: Options) -> list[list[str]]:
    """For each record, the fields in which a new computation differs from it."""
    salt = uuid.uuid4().hex
    with cache.in_use() as keep, tempfile.TemporaryDirectory() as scratch:
        cells = [_unknown_to_the_cache(cell_behind(*pair, data), salt) for pair in drawn]
        workers = options.worker_count(max(cell.item.protocol.threads for cell in cells))
        prepare(cells, RecordFolder(Path(scratch)), workers)
        jobs = jobs_for(cells)
        keep(run for job in jobs for run in job.runs)
        logs = [Path(scratch, f"{job.name}.log") for job in jobs]
        try:
            with Meter("runs, trained again", len(jobs)) as meter:
                done = 0
                for ended in local.run_jobs(workers, jobs, logs):
                    done += len(ended)
                    meter.update(done)
            outcomes = [_outcome(cell) for cell in cells]
        finally:
            for job in jobs:
                cache.forget(job)
    pairs = zip(drawn, outcomes, strict=True)
    return [differences(record, outcome) for (_, record), outcome in pairs]


def _unknown_to_the_cache(cell: Cell, salt: str) -> Cell:
    """The cell under other keys, so that no saved state or outcome stands in for the work."""
    item = replace(cell.item, key=digest(cell.item.key, salt), run=digest(cell.item.run, salt))
    plain_run = digest(cell.plain_run, salt)
    return replace(cell, item=item, plain_run=plain_run, job=digest(cell.job, salt))


def _outcome(cell: Cell) -> dict[str, Any]:
    content = fetch(outcome_file(cell.item.key))
    if content is None:
        cause = (fetch(error_file(cell.item.key)) or b"its job crashed").decode()
        raise ValueError(f"{cell.header['method']} on {cell.header['task']} failed: {cause}")
    return json.loads(content)
