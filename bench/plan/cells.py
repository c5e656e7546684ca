"""From a request to the records that it wants, and the jobs behind them."""

import dataclasses
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from ...methods.core.assignments import split_method
from ...methods.core.kinds import Method
from ...methods.core.pool import require_disk
from ...tasks.base import DataInfo, Task
from ...tasks.storage import cache_folder
from ..engine.code_versions import ENGINE, code_of, code_of_task, engine_version
from ..engine.worker import choose_device, has_bfloat16
from ..records.record import FORMAT, Header, identity
from ..records.tuning import Pick, Place, place_of
from ..spec.experiment import Experiment
from ..spec.job import Item, Job, schedule_of
from ..spec.lookup import build_task
from . import keys
from .variants import Variant, check_keys, check_presets, resolve

MOST_JOBS = 100_000
MOST_EVALUATIONS = 1_000_000
UNCHECKED = DataInfo(dataset="", name="", fingerprint="", note="")

CodeReader = Callable[[type, str], dict[str, str]]  # gives a class's versions, by part


@dataclass(frozen=True)
class Request:
    """An experiment as the user wants it run, on one source of data."""

    experiment: Experiment  # already at its scale, with the chosen tasks, methods and seeds
    scale: str
    data: str | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)
    gpu: bool | None = None  # whether the workers have one, if they are on other machines
    bfloat16: bool = True  # whether that GPU has the type
    picks: Mapping[Place, Pick] = field(default_factory=dict)  # from the experiment's tuning


@dataclass(frozen=True)
class Cell:
    """A record that is wanted, and the work behind it."""

    header: Header
    item: Item
    task: Task
    plain_run: str
    job: str  # cells that agree in this are computed in one process
    method: Method
    task_code: dict[str, str]  # with the engine's


@dataclass(frozen=True)
class Line:
    """One method on one task at one point of the grid: its cells differ in seed and step."""

    task_name: str
    method_name: str
    variant: Variant
    task: Task
    data: DataInfo
    device: str
    has_bfloat16: bool  # whether a GPU that it trains on does

    @property
    def precision(self) -> str:
        """The precision that it trains in."""
        return self.task.precision_on(
            self.device, self.variant.protocol.precision, self.has_bfloat16
        )


def plan(request: Request, check_data: bool = True) -> list[Cell]:
    """All the cells that a request wants. Without `check_data`, no data is read or needed."""
    tasks: dict[tuple[str, Any], tuple[Task, DataInfo]] = {}
    cells = {}
    code = code_reader()
    for task_name, method_name, variant in checked_variants(request):
        if (task_name, variant.task) not in tasks:
            task = build_task(task_name, variant.task.model_dump(), request.data)
            if request.data is None and request.scale == "smoke":
                task.data = task.smoke_data
            tasks[task_name, variant.task] = task, _checked_data(task) if check_data else UNCHECKED
        task, data = tasks[task_name, variant.task]
        device = choose_device(task, variant.protocol.device, request.gpu).type
        on_this_gpu = device == "cuda" and request.gpu is None
        line = Line(
            task_name=task_name,
            method_name=method_name,
            variant=variant,
            task=task,
            data=data,
            device=device,
            has_bfloat16=has_bfloat16() if on_this_gpu else request.bfloat16,
        )
        for cell in cells_of(line, request, request.experiment.seed_range, code):
            cells[identity(cell.header)] = cell
    return list(cells.values())


def sketch(request: Request) -> list[Cell]:
    """The cells of one seed, planned without any data. All of the request is checked."""
    checked_variants(request)
    one_seed = dataclasses.replace(request.experiment, seeds=1)
    return plan(dataclasses.replace(request, experiment=one_seed), check_data=False)


def _checked_data(task: Task) -> DataInfo:
    """Describing the data may download it, so the disk must have room first."""
    size = task.disk_for_data()
    if size:
        cache_folder().mkdir(parents=True, exist_ok=True)
        require_disk(cache_folder(), size)
    return task.describe_data()


def checked_variants(request: Request) -> list[tuple[str, str, Variant]]:
    """The settings of each task and method at each point of the grid, after their names."""
    experiment = request.experiment
    grid = _narrowed_grid(request)
    check_keys([*request.overrides, *grid], experiment.tasks, experiment.methods)
    for task in experiment.tasks:
        check_presets(task, experiment.methods)

    variants = []
    evaluations = 0
    for task, method in itertools.product(experiment.tasks, experiment.methods):
        for point in _own_points(request, task, method, grid):
            variant = _variant_at(request, task, method, point)
            variants.append((task, method, variant))
            evaluations += experiment.seeds * variant.protocol.windows
            if evaluations > MOST_EVALUATIONS:
                raise ValueError(
                    f"jobs x methods x windows is over the limit of {MOST_EVALUATIONS:,}"
                )
    _check_all_takes_effect(request, [variant for _, _, variant in variants])
    return variants


def _own_points(
    request: Request, task: str, method: str, grid: dict[str, Any]
) -> list[dict[str, Any]]:
    """The points of the grid that differ for a method. Other axes keep their first values."""
    first = {axis: values[0] for axis, values in grid.items()}
    affecting = set(_variant_at(request, task, method, first).point)
    if "landscape" in grid:  # it gives any method a pool
        affecting = set(grid)
    own = {axis: values if axis in affecting else values[:1] for axis, values in grid.items()}
    experiment = request.experiment
    jobs = len(experiment.tasks) * experiment.seeds * math.prod(map(len, own.values()))
    if jobs > MOST_JOBS:
        raise ValueError(f"tasks x seeds x grid makes {jobs:,} jobs; the limit is {MOST_JOBS:,}")
    return [dict(zip(own, values, strict=True)) for values in itertools.product(*own.values())]


def _narrowed_grid(request: Request) -> dict[str, Any]:
    """Setting an axis narrows it to that value, in a table apart from the experiment's."""
    grid = dict(request.experiment.grid)
    for axis in grid.keys() & request.overrides.keys():
        grid[axis] = [request.overrides[axis]]
    return grid


def _variant_at(request: Request, task: str, method: str, point: dict[str, Any]) -> Variant:
    """The variant at a point of the grid, with the settings that tuning picked there."""
    layers = [request.experiment.settings, request.overrides]
    variant = resolve(task, method, request.scale, layers, point)
    pick = request.picks.get(place_of(task, method, variant.point, {}))
    if pick:
        return resolve(task, method, request.scale, layers, point | pick.point)
    return variant


def _check_all_takes_effect(request: Request, variants: list[Variant]) -> None:
    """Refuse an axis that affects no method, and an override that the grid always overrules."""
    experiment = request.experiment
    unused = set(experiment.grid) - {axis for variant in variants for axis in variant.point}
    if unused and not experiment.tables:  # a paper's experiment may be rerun for SGD alone
        methods = ", ".join(experiment.methods)
        raise ValueError(f"{min(unused)} affects none of {methods}; name others with --methods")
    for key in request.overrides:
        overruled = any(key in variant.overruled for variant in variants)
        applied = any(key in variant.applied for variant in variants)
        if overruled and not applied:
            axes = " or ".join(experiment.grid)
            raise ValueError(f"the grid overrules {key}; set its own axis: {axes}")


def code_reader() -> CodeReader:
    """A `code_of` that adds the engine and reads each source once, so a plan has one version."""
    engine = {ENGINE: engine_version()}
    return cache(lambda kind, name: engine | code_of(kind, name))


def cells_of(
    line: Line, request: Request, seeds: Iterable[int], code: CodeReader
) -> Iterator[Cell]:
    """The line's cell for each of those seeds and each window."""
    task = line.task
    method = line.variant.method
    protocol = line.variant.protocol
    params = line.variant.params
    name, _ = split_method(line.method_name)
    task_code = code_of_task(task, line.task_name, code)
    method_code = code(type(method), name)
    _engine, *method_versions = method_code.values()
    version = "+".join(method_versions)
    steps = protocol.report_steps(task.settings.steps)

    training = keys.training_key(
        task,
        protocol,
        fingerprint=line.data.fingerprint,
        device=line.device,
        precision=line.precision,
        task_code=task_code,
    )
    evaluation = keys.evaluation_key(task, method, version, params)
    setup = keys.setup_key(training, evaluation, steps)
    recipe = keys.recipe_key(task, protocol)
    for seed in seeds:
        plain_run = keys.plain_run_key(training, seed)
        run = keys.run_key(plain_run, method, version)
        job = keys.job_key(task, method, plain_run, run)
        for window, step in enumerate(steps, 1):
            key = keys.result_key(run, evaluation, step)
            header = Header(
                format=FORMAT,
                experiment=request.experiment.name,
                task=line.task_name,
                method=line.method_name,
                scale=request.scale,
                data=line.data.name,
                dataset=line.data.dataset,
                data_note=line.data.note,
                fingerprint=line.data.fingerprint,
                overrides=dict(sorted(request.overrides.items())),
                point=line.variant.point,
                params=params,
                code=task_code | method_code,
                recipe=recipe,
                device=line.device,
                precision=line.precision,
                setup=setup,
                seed=seed,
                step=step,
                window=window,
                windows=len(steps),
                key=key,
                run=run,
            )
            item = Item(
                key=key,
                method=name,
                settings=dataclasses.asdict(method),
                version=version,
                protocol=protocol,
                step=step,
                run=run,
            )
            yield Cell(
                header=header,
                item=item,
                task=task,
                plain_run=plain_run,
                job=job,
                method=method,
                task_code=task_code,
            )


def checkpoints_in(cell: Cell, outcome: Mapping[str, Any]) -> int:
    """How many checkpoints the cell's model is an average of."""
    if "selected" in outcome:
        return len(outcome["selected"])
    return cell.method.checkpoints_seen(
        schedule_of(cell.task), cell.item.step, cell.item.protocol.k
    )


def by_job(cells: Iterable[Cell]) -> dict[str, list[Cell]]:
    """The cells, grouped by the name of their job."""
    groups = defaultdict(list)
    for cell in cells:
        groups[cell.job].append(cell)
    return dict(groups)


def tasks_of(cells: Iterable[Cell]) -> list[Task]:
    """The cells' task objects, each once."""
    return list({id(cell.task): cell.task for cell in cells}.values())


def jobs_for(cells: list[Cell]) -> list[Job]:
    """The jobs behind the cells, seed by seed, so that a study that is stopped has whole rows."""
    in_order = sorted(cells, key=lambda cell: cell.header["seed"])
    jobs = []
    for name, group in by_job(in_order).items():
        first = group[0]
        items = {cell.item.key: cell.item for cell in group}  # two cells may want one result
        job = Job(
            name=name,
            task=first.header["task"],
            settings=first.task.settings.model_dump(),
            data=first.task.data,
            seed=first.header["seed"],
            plain_run=first.plain_run,
            items=tuple(items.values()),
            device=first.header["device"],
            code=first.task_code,
            fingerprint=first.header["fingerprint"],
            precision=first.header["precision"],
        )
        jobs.append(job)
    return jobs
