"""What commands show without computing: the catalog, a dry run, and the cache."""

import dataclasses
import inspect
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from ...methods.core.registry import find_method, method_names
from ...tasks.catalog import TASKS
from ...tasks.storage import cache_folder
from ..experiments import EXPERIMENTS, GROUPS
from ..experiments.tuned import tuned_settings
from ..plan.cells import Cell, Request, checked_variants, plan
from ..plan.footprint import disk_needed, downloads, footprints
from ..plan.options import Options
from ..plan.tuning import development
from ..plan.variants import resolve
from ..report.sheet import Entry, Sheet
from ..run import cache
from ..run.backends.slurm import SlurmSettings
from ..spec.experiment import Experiment
from ..spec.lookup import find_task, task_names
from ..spec.settings import SCALES, Protocol
from ..spec.values import validated


def show_dry_run(experiments: list[Experiment], options: Options) -> None:
    """Print what a run would take. All is planned first, so that a mistake shows at once."""
    cache.limit_bytes()
    validated(SlurmSettings, options.slurm_settings, "slurm")
    sheets = []
    for experiment in experiments:
        for request in options.requests(experiment):
            if request.experiment.tuning:
                sheets.append(dry_run(development(request), options.worker_count))
            sheets.append(dry_run(request, options.worker_count))
    for sheet in sheets:
        sheet.show()


def dry_run(request: Request, worker_count: Callable[[int], int]) -> Sheet:
    """Seeds are alike, so one is planned."""
    checked_variants(request)
    experiment = request.experiment
    cells = plan(replace(request, experiment=replace(experiment, seeds=1)), check_data=False)
    workers = worker_count(max(cell.item.protocol.threads for cell in cells))
    sheet = dry_run_sheet(experiment, cells, workers, experiment.seeds)
    return replace(sheet, title=f"{sheet.title}, on {request.data}") if request.data else sheet


def dry_run_sheet(
    experiment: Experiment, cells: list[Cell], workers: int, copies: int = 1
) -> Sheet:
    """What each task's jobs take, if there are `copies` of each of these cells."""
    jobs, by_task = footprints(cells) * copies, defaultdict(list)
    for job in jobs:
        by_task[job.cell.header["task"], job.parameters].append(job)
    rows = []
    for (task, parameters), group in by_task.items():
        evaluations = sum(job.evaluations for job in group)
        counts = parameters, len(group), evaluations, sum(job.steps for job in group)
        sizes = disk_needed(group, workers), max(job.memory_bytes for job in group)
        texts = task, *(f"{count:,}" for count in counts), *(f"{size / 1e9:.2f}" for size in sizes)
        rows.append([Entry(text) for text in texts])
    header = ["task", "parameters", "jobs", "evaluations", "steps", "disk (GB)", "memory (GB)"]
    caption = (
        f"In all {len(jobs):,} jobs, {sum(job.steps for job in jobs):,} training steps and "
        f"{disk_needed(jobs, workers) / 1e9:.1f} GB of cache. Memory is per job. Both count "
        "weights and pools, and not data or activations."
        + "".join(
            f" It downloads {n}, about {round(size / 1e9, 2):g} GB."
            for n, size in downloads(cells).items()
        )
    )
    return Sheet(
        "", f"{experiment.name} at {cells[0].header['scale']} scale", caption, header, rows
    )


def show_catalog() -> None:
    """Print the tasks, the methods and the experiments."""

    def show(title: str, header: list[str], rows: list[list[str]], caption: str = "") -> None:
        entries = [[Entry(text) for text in row] for row in rows]
        Sheet("", title, caption, header, entries, len(header)).show(wrap=True)

    tasks = [[name, TASKS[name].summary if name in TASKS else "plug-in"] for name in task_names()]
    show("Tasks", ["name", "what"], tasks, "`sewa list TASK` shows its settings.")
    methods = []
    for name in method_names():
        method = find_method(name)
        settings = " ".join(f"{f.name}={f.default}" for f in dataclasses.fields(method))
        methods.append([name, (inspect.getdoc(method) or "").partition("\n")[0], settings])
    caption = f"Set one as NAME.KEY=VALUE. Settings of the run: {', '.join(Protocol.model_fields)}."
    show("Methods", ["name", "what", "settings"], methods, caption)
    experiments = [[name, e.title, e.default_scale] for name, e in EXPERIMENTS.items()]
    groups = " ".join(f"{name} runs {', '.join(members)}." for name, members in GROUPS.items())
    show("Experiments", ["name", "what", "default scale"], experiments, groups)


def show_task(name: str) -> None:
    """Print a task's settings at each of its scales."""
    columns, presets = [], find_task(name).presets
    scales = [scale for scale in SCALES if scale != "medium" or scale in presets]
    for scale in scales:
        variant = resolve(name, "sgd", scale, [], {})
        settings = variant.task.model_dump() | variant.protocol.model_dump()
        columns.append(settings | presets.get(scale, {}) | tuned_settings(name, scale))
    rows = []
    for key in dict.fromkeys(key for column in columns for key in column):
        rows.append([Entry(key), *(Entry(str(column.get(key, ""))) for column in columns)])
    caption = "Experiments change some of these. A blank is the method's own default."
    Sheet("", name, caption, ["setting", *scales], rows).show()


def show_cache() -> None:
    """Print what the cache holds."""
    rows, total = [], 0
    for kind, what in cache.KINDS.items():
        sizes = [entry.size for entry in cache.entries(kind)]
        total += sum(sizes)
        rows.append([Entry(t) for t in (kind, what, f"{len(sizes):,}", f"{sum(sizes) / 1e6:,.1f}")])
    caption = f"{total / 1e9:.2f} GB of a limit of {cache.limit_bytes() / 1e9:g} (SEWA_CACHE_GB)."
    Sheet("", str(cache_folder()), caption, ["folder", "what", "entries", "MB"], rows, 2).show()
