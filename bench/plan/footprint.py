"""What a plan will take in steps, disk and memory, worked out before anything trains."""

from collections import defaultdict
from dataclasses import dataclass

import torch

from ...methods.core.kinds import Averager
from ...methods.core.layout import Layout
from ...methods.core.pool import require_disk
from ...tasks.base import Task
from ...tasks.storage import cache_folder
from ..engine.memory import HOST_SHARE, host_memory
from ..spec.job import schedule_of
from .cells import Cell, by_job, tasks_of

TRAINER_COPIES = 3  # the weights and two moments
ROLLING_SNAPSHOTS = 2  # the newest, and the last one before the window at hand


@dataclass(frozen=True)
class Footprint:
    """What one job takes.

    Attributes:
        cell: One of its cells.
        evaluations: The number of its cells.
        parameters: The size of its network.
        steps: The steps that it trains.
        kept_bytes: What stays in the cache after it.
        passing_bytes: What it has in the cache besides while it runs.
        state_bytes: The memory of its networks, optimizers and running means.
        pool_bytes: Its largest pool, with the most that a selector may make of it.
        room_bytes: The memory that this machine has for the pools of all jobs.
    """

    cell: Cell
    evaluations: int
    parameters: int
    steps: int
    kept_bytes: int
    passing_bytes: int
    state_bytes: int
    pool_bytes: int
    room_bytes: float

    def spills(self, workers: int) -> bool:
        """Whether its pools may go to disk, with that many jobs at a time on this machine."""
        is_whole = self.pool_bytes / 2 <= self.cell.item.protocol.pool_gb * 2**30
        return not is_whole and self.pool_bytes > self.room_bytes / workers

    def memory_bytes(self, workers: int) -> int:
        """It counts weights and pools, and not data or activations."""
        return self.state_bytes + (0 if self.spills(workers) else self.pool_bytes)

    def scratch_bytes(self, workers: int) -> int:
        """The disk that it takes only while it runs."""
        return self.passing_bytes + (self.pool_bytes if self.spills(workers) else 0)


def footprints(cells: list[Cell]) -> list[Footprint]:
    """The footprint of each job behind these cells."""
    sizes = {id(task): parameter_count(task) for task in tasks_of(cells)}
    return [_footprint(group, sizes[id(group[0].task)]) for group in by_job(cells).values()]


def parameter_count(task: Task) -> int:
    """The number of weights of its network, which is built without any."""
    with torch.device("meta"):
        return Layout.of(task.build_model()).size


def _footprint(cells: list[Cell], parameters: int) -> Footprint:
    """Sizes are counted in rows, each of which is one copy of the weights."""
    row_bytes = parameters * (8 if cells[0].header["precision"] == "float64" else 4)
    means = defaultdict(set)  # by run
    snapshots = set()
    kept_pools = defaultdict(int)
    pool_rows = 0
    for cell in cells:
        item = cell.item
        protocol = item.protocol
        if isinstance(cell.method, Averager):
            means[item.run].add(cell.header["setup"])
        if cell.header["window"] < cell.header["windows"]:
            continue  # only the last window leaves anything behind
        snapshots.add((item.run, cell.method.last_step(item.step)))
        if fork_step(cell):
            snapshots.add((cell.plain_run, fork_step(cell)))
        if not protocol.needs_pool(cell.method):
            continue
        snapshots.add((item.run, protocol.window(item.step)[0]))
        may_make_a_basis = cell.method.needs_objective or protocol.landscape
        pool_rows = max(pool_rows, protocol.k * (2 if may_make_a_basis else 1))
        if protocol.stride > 1:
            place = item.run, protocol.stride
            kept_pools[place] = max(kept_pools[place], protocol.k)

    def state_rows(run: str) -> int:
        return TRAINER_COPIES + 2 * len(means[run])  # a running mean is in float64

    largest_state = max(state_rows(cell.item.run) for cell in cells)
    kept_rows = sum(state_rows(run) for run, _ in snapshots) + sum(kept_pools.values())
    return Footprint(
        cell=cells[0],
        evaluations=len(cells),
        parameters=parameters,
        steps=training_steps(cells),
        kept_bytes=row_bytes * kept_rows,
        passing_bytes=row_bytes * ROLLING_SNAPSHOTS * largest_state,
        state_bytes=row_bytes * 2 * largest_state,
        pool_bytes=row_bytes * pool_rows,
        room_bytes=HOST_SHARE * host_memory(),
    )


def fork_step(cell: Cell) -> int:
    """The last step that a rule shares with the plain run. It is 0 for any other method."""
    rule = cell.method.training_rule()
    return rule.fork_step(schedule_of(cell.task)) if rule else 0


def training_steps(cells: list[Cell]) -> int:
    """The steps that one job trains. Its forks start from the plain run."""
    steps = defaultdict(int)
    for cell in cells:
        item = cell.item
        fork = fork_step(cell)
        steps[item.run] = max(steps[item.run], cell.method.last_step(item.step) - fork)
        steps[cell.plain_run] = max(steps[cell.plain_run], fork)
    return sum(steps.values())


def disk_needed(jobs: list[Footprint], workers: int) -> int:
    """The bytes that all jobs keep, and the scratch space of the largest that run at once."""
    workers = min(workers, len(jobs))
    scratch = sorted(job.scratch_bytes(workers) for job in jobs)[-workers:]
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
