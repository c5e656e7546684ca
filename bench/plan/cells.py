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
from ...tasks.storage import cache_folder, digest
from ..engine.code_versions import ENGINE, code_of, code_of_task, engine_version
from ..engine.worker import choose_device
from ..records.record import FORMAT, Header, identity
from ..records.tuning import Pick, Place, place_of
from ..spec.experiment import Experiment
from ..spec.job import Item, Job, schedule_of
from ..spec.lookup import build_task
from ..spec.settings import SCALES as SCALES
from ..spec.settings import TRAINING_SWITCHES
from .variants import Variant, check_keys, check_presets, resolve

DOWNLOAD_COPIES = 2  # a download is unpacked beside itself before it is decoded
MOST_JOBS = 100_000
MOST_EVALUATIONS = 1_000_000


@dataclass(frozen=True)
class Request:
    experiment: Experiment  # already at its scale, with the chosen tasks, methods and seeds
    scale: str
    data: str | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)
    gpu: bool | None = None  # whether the workers have one, if they are on other machines
    picks: Mapping[Place, Pick] = field(default_factory=dict)  # from the experiment's tuning


@dataclass(frozen=True)
class Cell:
    """A record that is wanted, and the work behind it."""

    header: Header
    item: Item
    task: Task
    plain_run: str
    job: str  # cells that agree in this share a process
    method: Method = field(default_factory=Method)
    task_code: dict[str, str] = field(default_factory=dict)  # with the engine's


@dataclass(frozen=True)
class Line:
    """One method on one task at one point of the grid: its cells differ in seed and step."""

    task_name: str
    method_name: str
    variant: Variant
    task: Task
    data: DataInfo
    device: str

    @property
    def precision(self) -> str:
        return self.task.precision_on(self.device, self.variant.protocol.precision)


def plan(request: Request, check_data: bool = True) -> list[Cell]:
    tasks: dict[tuple[str, Any], tuple[Task, DataInfo]] = {}
    cells, code = {}, code_reader()
    for task_name, method, variant in checked_variants(request):
        if (task_name, variant.task) not in tasks:
            task = build_task(task_name, variant.task.model_dump(), request.data)
            if request.data is None and request.scale == "smoke":
                task.data = task.smoke_data
            if check_data and (size := sum(task.downloads().values())):
                cache_folder().mkdir(parents=True, exist_ok=True)
                require_disk(cache_folder(), DOWNLOAD_COPIES * size)
            info = task.describe_data() if check_data else DataInfo("", "", "", "")
            tasks[task_name, variant.task] = task, info
        task, info = tasks[task_name, variant.task]
        device = choose_device(task, variant.protocol.device, request.gpu).type
        line = Line(task_name, method, variant, task, info, device)
        for cell in cells_of(line, request, request.experiment.seed_range, code):
            cells[identity(cell.header)] = cell
    return list(cells.values())


def checked_variants(request: Request) -> list[tuple[str, str, Variant]]:
    experiment, overrides = request.experiment, request.overrides
    # Setting an axis narrows the grid to that value, in a table apart from the experiment's own.
    grid = {
        axis: [overrides[axis]] if axis in overrides else own
        for axis, own in experiment.grid.items()
    }
    jobs = len(experiment.tasks) * experiment.seeds * math.prod(map(len, grid.values()))
    if jobs > MOST_JOBS:
        raise ValueError(f"tasks x seeds x grid makes {jobs:,} jobs; the limit is {MOST_JOBS:,}")
    check_keys([*overrides, *grid], experiment.tasks, experiment.methods)
    for task in experiment.tasks:
        check_presets(task, experiment.methods)

    points = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    variants, evaluations = [], 0
    for task, point, method in itertools.product(experiment.tasks, points, experiment.methods):
        layers = [experiment.settings, overrides]
        variant = resolve(task, method, request.scale, layers, point)
        if pick := request.picks.get(place_of(task, method, variant.point, {})):
            variant = resolve(task, method, request.scale, layers, point | pick.point)
        variants.append((task, method, variant))
        if (
            evaluations := evaluations + experiment.seeds * variant.protocol.windows
        ) > MOST_EVALUATIONS:
            raise ValueError(f"jobs x methods x windows is over the limit of {MOST_EVALUATIONS:,}")
    unused = set(grid) - {axis for _, _, variant in variants for axis in variant.point}
    if unused and not experiment.tables:  # a paper's experiment may be rerun for SGD alone
        raise ValueError(f"{unused.pop()} affects none of {', '.join(experiment.methods)}")
    for key in overrides:
        if any(key in v.overruled for *_, v in variants) and not any(
            key in v.applied for *_, v in variants
        ):
            raise ValueError(f"the grid overrules {key}; set its own axis: {' or '.join(grid)}")
    return variants


def code_reader() -> Callable[[type, str], dict[str, str]]:
    """It reads each part's source once, so that one plan has one version of it."""
    engine = {ENGINE: engine_version()}
    return cache(lambda kind, name: engine | code_of(kind, name))


def cells_of(
    line: Line, request: Request, seeds: Iterable[int], code: Callable[[type, str], dict[str, str]]
) -> Iterator[Cell]:
    task, method, protocol = line.task, line.variant.method, line.variant.protocol
    name, rule = split_method(line.method_name)[0], method.training_rule()
    task_code = code_of_task(task, line.task_name, code)
    method_code = code(type(method), name)
    (engine, *task_parts), (_, *method_parts) = task_code.values(), method_code.values()
    version, settings, params = "+".join(method_parts), task.settings.keyed(), line.variant.params

    recipe = {key: value for key, value in settings.items() if key not in task.evaluation_settings}
    versions = engine, "+".join(task_parts)
    training = digest(
        type(task).__name__, recipe, line.data.fingerprint, protocol.threads, versions
    )
    if protocol.ranks > 1:
        training = digest(training, protocol.ranks)
    if (line.device, line.precision) != ("cpu", "float32"):
        training = digest(training, line.device, line.precision)
    if (line.device, line.precision) == ("cuda", "float32"):
        training = digest(training, "without TF32")  # stored results may have had it
    if switches := [name for name in TRAINING_SWITCHES if getattr(protocol, name)]:
        training = digest(training, switches)
    evaluation = digest(settings, type(method).__name__, version, params)
    steps = protocol.report_steps(task.settings.steps)
    setup = digest(training, evaluation, steps.start, len(steps))
    for seed in seeds:
        run = plain_run = trunk = digest(training, seed)
        if rule:
            run = digest(plain_run, type(method).__name__, rule.training_settings(), version)
            if rule.fork_step(schedule_of(task)) == 0:  # it shares nothing, so it runs apart
                trunk = run
        job = digest(trunk, settings)
        for window, step in enumerate(steps, 1):
            key = digest(run, evaluation, step)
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
                recipe=digest(settings, protocol.threads, protocol.ranks),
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
            item = Item(key, name, dataclasses.asdict(method), version, protocol, step, run)
            yield Cell(header, item, task, plain_run, job, method, task_code)


def checkpoints_in(cell: Cell, outcome: Mapping[str, Any]) -> int:
    seen = cell.method.checkpoints_seen(
        schedule_of(cell.task), cell.item.step, cell.item.protocol.k
    )
    return len(outcome["selected"]) if "selected" in outcome else seen


def jobs_for(cells: list[Cell]) -> list[Job]:
    """Seed by seed, so that a study that is stopped early has whole rows."""
    groups = defaultdict(list)
    for cell in sorted(cells, key=lambda cell: cell.header["seed"]):
        groups[cell.job].append(cell)
    jobs = []
    for name, group in groups.items():
        first, header = group[0], group[0].header
        items = tuple({cell.item.key: cell.item for cell in group}.values())
        task = header["task"], first.task.settings.model_dump(), first.task.data
        planned = header["device"], first.task_code, header["fingerprint"], header["precision"]
        jobs.append(Job(name, *task, header["seed"], first.plain_run, items, *planned))
    return jobs
