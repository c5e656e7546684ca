"""What a plan will take in steps, disk and memory, worked out before anything trains."""

from collections import defaultdict
from dataclasses import dataclass

import torch

from ...methods.core.kinds import Averager
from ...methods.core.layout import Layout
from ...methods.core.pool import require_disk
from ...tasks.storage import cache_folder
from ..spec.job import schedule_of
from .cells import Cell, by_job, tasks_of

TRAINER_COPIES = 3  # the weights and two moments
FLOAT_BYTES = 4


@dataclass(frozen=True)
class Footprint:
    """What one job takes. Memory counts weights and pools, and not data or activations."""

    cell: Cell
    evaluations: int
    parameters: int
    steps: int
    kept_bytes: int
    scratch_bytes: int
    memory_bytes: int


def footprints(cells: list[Cell]) -> list[Footprint]:
    """The footprint of each job behind these cells."""
    sizes = {}
    for task in tasks_of(cells):
        with torch.device("meta"):
            sizes[id(task)] = Layout.of(task.build_model()).size
    return [_footprint(group, sizes[id(group[0].task)]) for group in by_job(cells).values()]


def _footprint(cells: list[Cell], parameters: int) -> Footprint:
    """Sizes are counted in rows, each of which is one copy of the weights."""
    row_bytes = FLOAT_BYTES * parameters
    averagers = {cell.header["setup"] for cell in cells if isinstance(cell.method, Averager)}
    state_rows = TRAINER_COPIES + 2 * len(averagers)  # a running mean is in float64
    snapshots = {(cell.item.run, cell.item.step) for cell in cells}
    kept_pools = defaultdict(int)
    scratch_rows = 0
    memory_rows = 0
    for cell in cells:
        item = cell.item
        protocol = item.protocol
        if not protocol.needs_pool(cell.method):
            continue
        snapshots.add((item.run, protocol.window(item.step)[0]))
        rows = protocol.k
        if cell.method.needs_objective or protocol.landscape:
            rows *= 2  # it may hold a basis as large as the pool
        kept_rows = 0
        if protocol.stride > 1:
            kept_rows = protocol.k
            place = item.run, item.step, protocol.stride
            kept_pools[place] = max(kept_pools[place], kept_rows)
        if protocol.k * row_bytes > protocol.pool_gb * 2**30:
            scratch_rows = max(scratch_rows, rows - kept_rows)
        else:
            memory_rows = max(memory_rows, rows)
    return Footprint(
        cell=cells[0],
        evaluations=len(cells),
        parameters=parameters,
        steps=training_steps(cells),
        kept_bytes=row_bytes * (len(snapshots) * state_rows + sum(kept_pools.values())),
        scratch_bytes=row_bytes * scratch_rows,
        memory_bytes=row_bytes * (2 * state_rows + memory_rows),
    )


def training_steps(cells: list[Cell]) -> int:
    """The steps that one job trains. Its forks start from the plain run."""
    steps = defaultdict(int)
    for cell in cells:
        item = cell.item
        rule = cell.method.training_rule()
        fork = rule.fork_step(schedule_of(cell.task)) if rule else 0
        steps[item.run] = max(steps[item.run], cell.method.last_step(item.step) - fork)
        steps[cell.plain_run] = max(steps[cell.plain_run], fork)
    return sum(steps.values())


def disk_needed(jobs: list[Footprint], workers: int) -> int:
    """The bytes that all jobs keep, and the scratch space of the largest that run at once."""
    scratch = sorted(job.scratch_bytes for job in jobs)[-workers:]
    return sum(job.kept_bytes for job in jobs) + sum(scratch)


def downloads(cells: list[Cell]) -> dict[str, int]:
    """The rough number of bytes that the cells' tasks have still to fetch, by source."""
    sizes = {}
    for task in tasks_of(cells):
        sizes |= task.downloads()
    return sizes


def require_space(cells: list[Cell], workers: int) -> None:
    """Raise if the cache's disk has no room for what these cells will add to it."""
    cache_folder().mkdir(parents=True, exist_ok=True)
    runs = {cell.item.run for cell in cells}
    folders = [path for path in cache_folder().glob("runs/*") if path.name.split("-")[0] in runs]
    present = sum(path.stat().st_size for folder in folders for path in folder.glob("[!.]*"))
    require_disk(cache_folder(), disk_needed(footprints(cells), workers) - present)
