"""From a request to jobs. Every mistake that can be seen before training is raised here."""

import dataclasses
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ...methods.core.kinds import Rule
from ...tasks.base import DataInfo, Task
from ...tasks.storage import digest
from ..engine.code_versions import engine_version, version_of
from ..records.folder import FORMAT, Record, identity
from ..spec.experiment import Experiment
from ..spec.job import Item, Job, schedule_of
from ..spec.lookup import build_task
from .variants import Variant, check_keys, resolve

SCALES = ("paper", "small", "smoke")
MOST_JOBS = 100_000


@dataclass(frozen=True)
class Request:
    experiment: Experiment  # already at its scale, with the chosen tasks, methods and seeds
    scale: str
    data: str | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Cell:
    """A record that is wanted, and the work behind it."""

    header: Record
    item: Item
    task: Task
    plain_run: str
    job: str  # cells that agree in this share a process


def plan(request: Request, check_data: bool = True) -> list[Cell]:
    experiment = request.experiment
    # Setting an axis of the grid narrows the grid to that value.
    grid = {
        axis: [request.overrides[axis]] if axis in request.overrides else values
        for axis, values in experiment.grid.items()
    }
    overrides = {key: value for key, value in request.overrides.items() if key not in grid}
    jobs = len(experiment.tasks) * experiment.seeds * math.prod(map(len, grid.values()))
    if jobs > MOST_JOBS:
        raise ValueError(f"tasks x seeds x grid makes {jobs:,} jobs; the limit is {MOST_JOBS:,}")
    check_keys([*overrides, *grid], experiment.tasks, experiment.methods)

    layers = [experiment.settings, overrides]
    points = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    variants = [
        (task, method, resolve(task, method, request.scale, layers, point))
        for task, point, method in itertools.product(experiment.tasks, points, experiment.methods)
    ]
    unused = set(grid) - {axis for _, _, variant in variants for axis in variant.point}
    if unused and not experiment.tables:  # a paper's experiment may be rerun for SGD alone
        raise ValueError(f"{unused.pop()} affects none of {', '.join(experiment.methods)}")

    tasks: dict[tuple[str, Any], tuple[Task, DataInfo]] = {}
    cells = {}
    for task_name, method, variant in variants:
        if (task_name, variant.task) not in tasks:
            task = build_task(task_name, variant.task.model_dump(), request.data)
            if request.data is None and request.scale == "smoke":
                task.data = task.smoke_data
            info = task.describe_data() if check_data else DataInfo("", "", "", "")
            tasks[task_name, variant.task] = task, info
        task, info = tasks[task_name, variant.task]
        shared = {
            "format": FORMAT,
            "experiment": experiment.name,
            "task": task_name,
            "method": method,
            "scale": request.scale,
            "data": info.name,
            "dataset": info.dataset,
            "data_note": info.note,
            "fingerprint": info.fingerprint,
            "overrides": dict(sorted(overrides.items())),
            "point": variant.point,
            "params": variant.params,
        }
        for cell in _cells(experiment, shared, task, variant):
            cells[identity(cell.header)] = cell
    return list(cells.values())


def _cells(experiment: Experiment, shared: Record, task: Task, variant: Variant) -> Iterator[Cell]:
    method, protocol = variant.method, variant.protocol
    settings, version = dataclasses.asdict(method), version_of(type(method))
    recipe = task.settings.model_dump(exclude=set(task.evaluation_settings))
    code = engine_version(), version_of(type(task))
    training = digest(type(task).__name__, recipe, shared["fingerprint"], protocol.threads, code)
    if protocol.ranks > 1:
        training = digest(training, protocol.ranks)
    evaluation = digest(task.settings.model_dump(), type(method).__name__, version, variant.params)
    steps = protocol.report_steps(task.settings.steps)
    for seed in range(experiment.first_seed, experiment.first_seed + experiment.seeds):
        run = plain_run = trunk = digest(training, seed)
        if isinstance(method, Rule):
            run = digest(plain_run, type(method).__name__, method.training_settings(), version)
            if method.fork_step(schedule_of(task)) == 0:  # it shares nothing, so it runs apart
                trunk = run
        job = digest(trunk, task.settings.model_dump(), protocol.device)
        for window, step in enumerate(steps, 1):
            key = digest(run, evaluation, step)
            place = {"seed": seed, "step": step, "window": window, "windows": len(steps)}
            item = Item(key, shared["method"], settings, version, protocol, step, run)
            yield Cell(shared | place | {"key": key, "run": run}, item, task, plain_run, job)


def jobs_for(cells: list[Cell]) -> list[Job]:
    """Seed by seed, so that a study that is stopped early has whole rows."""
    groups = defaultdict(list)
    for cell in sorted(cells, key=lambda cell: cell.header["seed"]):
        groups[cell.job].append(cell)
    jobs = []
    for name, group in groups.items():
        first = group[0]
        task, seed = first.header["task"], first.header["seed"]
        items = tuple({cell.item.key: cell.item for cell in group}.values())
        settings = first.task.settings.model_dump()
        jobs.append(Job(name, task, settings, first.task.data, seed, first.plain_run, items))
    return jobs
