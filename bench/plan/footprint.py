"""What a plan will take in steps, disk and memory, worked out before anything trains."""

from collections import defaultdict
from dataclasses import dataclass

import torch

from ...methods.core.kinds import Averager
from ...methods.core.layout import Layout
from ...methods.core.pool import require_disk
from ...tasks.storage import cache_folder
from ..spec.job import schedule_of
from .cells import Cell

TRAINER_COPIES = 3  # the weights and two moments


@dataclass(frozen=True)
class Footprint:
    """Of one job. Memory counts weights and pools, and not data or activations."""

    cell: Cell
    evaluations: int
    parameters: int
    steps: int
    kept_bytes: int
    scratch_bytes: int
    memory_bytes: int


def footprints(cells: list[Cell]) -> list[Footprint]:
    jobs, sizes = defaultdict(list), {}
    for cell in cells:
        jobs[cell.job].append(cell)
        if id(cell.task) not in sizes:
            with torch.device("meta"):
                sizes[id(cell.task)] = Layout.of(cell.task.build_model()).size
    return [_footprint(own, sizes[id(own[0].task)]) for own in jobs.values()]


def _footprint(cells: list[Cell], parameters: int) -> Footprint:
    stops, averagers, kept_pools = set(), set(), defaultdict(int)
    scratch = in_memory = 0
    for cell in cells:
        item, protocol, method = cell.item, cell.item.protocol, cell.method
        stops.add((item.run, item.step))
        if isinstance(method, Averager):
            averagers.add(cell.header["setup"])
        if protocol.needs_pool(method):
            stops.add((item.run, protocol.window(item.step)[0]))
            if protocol.stride > 1:
                place = item.run, item.step, protocol.stride
                kept_pools[place] = max(kept_pools[place], protocol.k)
            # A selector may hold a basis as large as the pool.
            rows = protocol.k * (1 + (method.needs_objective or protocol.landscape))
            if 4 * protocol.k * parameters > protocol.pool_gb * 2**30:
                scratch = max(scratch, rows - protocol.k * (protocol.stride > 1))
            else:
                in_memory = max(in_memory, rows)
    state = TRAINER_COPIES + 2 * len(averagers)
    kept = len(stops) * state + sum(kept_pools.values())
    sizes = (4 * parameters * rows for rows in (kept, scratch, 2 * state + in_memory))
    return Footprint(cells[0], len(cells), parameters, training_steps(cells), *sizes)


def training_steps(cells: list[Cell]) -> int:
    """Of one job, whose forks share the plain run."""
    steps = defaultdict(int)
    for cell in cells:
        item, rule = cell.item, cell.method.training_rule()
        fork = rule.fork_step(schedule_of(cell.task)) if rule else 0
        steps[item.run] = max(steps[item.run], cell.method.last_step(item.step) - fork)
        steps[cell.plain_run] = max(steps[cell.plain_run], fork)
    return sum(steps.values())


def disk_needed(jobs: list[Footprint], workers: int) -> int:
    scratch = sorted(job.scratch_bytes for job in jobs)[-workers:]
    return sum(job.kept_bytes for job in jobs) + sum(scratch)


def downloads(cells: list[Cell]) -> dict[str, int]:
    tasks = {id(cell.task): cell.task for cell in cells}.values()
    return {source: size for task in tasks for source, size in task.downloads().items()}


def require_space(cells: list[Cell], workers: int) -> None:
    cache_folder().mkdir(parents=True, exist_ok=True)
    runs = {cell.item.run for cell in cells}
    folders = [path for path in cache_folder().glob("runs/*") if path.name.split("-")[0] in runs]
    present = sum(path.stat().st_size for folder in folders for path in folder.glob("[!.]*"))
    require_disk(cache_folder(), disk_needed(footprints(cells), workers) - present)
