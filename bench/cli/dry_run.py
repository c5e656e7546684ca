"""`--dry-run`: the jobs, hours, disk and memory that a run would take."""

from collections import Counter, defaultdict
from dataclasses import astuple
from pathlib import Path
from typing import Any

import numpy as np

from ...methods.core.libraries import CORES
from ...tasks.storage import digest
from ..plan.cells import Cell, Request, by_job, sketch, tasks_of
from ..plan.footprint import Footprint, disk_needed, downloads, footprints
from ..plan.options import Options
from ..plan.pace import Seconds, Timer
from ..plan.tuning import development, tried_cells
from ..records.folder import RecordFolder
from ..records.migration import is_retired
from ..report.sheet import Entry, Sheet
from ..run import cache, rivals
from ..run.backends import gpus
from ..run.backends.slurm import SlurmSettings
from ..spec.experiment import Experiment
from ..spec.values import validated

SIZES = ["task", "parameters", "jobs", "evaluations", "steps", "disk (GB)", "memory (GB)"]
TIMES = ["task", "parameters", "training", "selection", "evaluation"]
SAME_WITHOUT_DATA = ("task", "method", "scale", "overrides", "step", "recipe", "code")

Job = tuple[Footprint, Seconds | None]


def show_dry_run(experiments: list[Experiment], options: Options) -> None:
    """Print what a run would take. All is planned first, so that a mistake shows at once."""
    cache.limit_bytes()
    validated(SlurmSettings, options.slurm_settings, "slurm")
    plans = []
    for experiment in experiments:
        for request in options.requests(experiment):
            title = f"{experiment.name} at {request.scale} scale"
            if request.data:
                title += f", on {request.data}"
            if tried := tried_cells(request, sketch):
                plans.append((f"The tuning of {title}", development(request), tried))
            plans.append((title, request, sketch(request)))
    timer = Timer()
    needs = [_show_plan(title, request, cells, options, timer) for title, request, cells in plans]
    if len(plans) > 1:
        seconds, disk = np.sum(needs, axis=0)
        hours = f"about {_duration(seconds)} and " if seconds else ""
        print(
            f"\nTogether they take {hours}{disk / 1e9:.1f} GB of cache. Experiments that share "
            "training runs take less."
        )


def _show_plan(
    title: str, request: Request, cells: list[Cell], options: Options, timer: Timer
) -> tuple[float, int]:
    """Show one seed's `cells` for all seeds, and return their seconds and bytes of disk."""
    is_here = options.backend == "local"
    jobs: list[Job] = []
    for positions, seeds in _missing(request, cells, options.out).items():
        missing = [cells[position] for position in positions]
        times = [timer.seconds(job) if is_here else None for job in by_job(missing).values()]
        jobs += list(zip(footprints(missing), times, strict=True)) * seeds
    if not jobs:
        print(f"{title}: everything is recorded already.")
        return 0, 0
    workers = min(gpus.local_workers(cells, options), len(jobs))
    by_network = defaultdict(list)
    for footprint, seconds in jobs:
        by_network[footprint.cell.header["task"], footprint.parameters].append((footprint, seconds))

    rows = [_size_row(task, size, group, workers) for (task, size), group in by_network.items()]
    Sheet("", title, _size_caption(cells, jobs, workers), SIZES, rows).show()
    lanes = _lanes(cells, workers)
    total = _wall_seconds(jobs, lanes, threads=max(cell.item.protocol.threads for cell in cells))
    if total:
        rows = [_time_row(task, size, group) for (task, size), group in by_network.items()]
        caption = _time_caption(jobs, total, lanes)
        Sheet("", "The time of all jobs, one after the other", caption, TIMES, rows).show()
    return total, disk_needed([footprint for footprint, _ in jobs], workers)


def _missing(request: Request, cells: list[Cell], out: Path) -> Counter[tuple[int, ...]]:
    """Count the seeds that lack each set of `cells`. The data is taken to be as it was."""
    folders = [RecordFolder(out / request.experiment.name)]
    if request.experiment.ranked_by:  # a run takes its rivals from there
        folders.append(rivals.committed_folder(request.experiment))
    tuning = request.experiment.tuning
    tuned = tuning.grid.keys() - request.experiment.grid.keys() if tuning else set()

    def evaluation(header: Any, seed: int) -> str:
        point = {axis: value for axis, value in header["point"].items() if axis not in tuned}
        return digest([header[name] for name in SAME_WITHOUT_DATA], point, seed)

    recorded = set()
    for folder in folders:
        sources = folder.study().sources
        for record in folder.all_records():
            if sources.get(record["data"]) == request.data and not is_retired(record):
                recorded.add(evaluation(record, record["seed"]))
    missing: Counter[tuple[int, ...]] = Counter()
    for seed in request.experiment.seed_range:
        held = [bool(recorded) and evaluation(cell.header, seed) in recorded for cell in cells]
        lacking = [position for position, is_held in enumerate(held) if not is_held]
        if lacking:
            missing[tuple(lacking)] += 1
    return missing


def _size_row(task: str, parameters: int, jobs: list[Job], workers: int) -> list[Entry]:
    sizes = [footprint for footprint, _ in jobs]
    evaluations = sum(job.evaluations for job in sizes)
    counts = parameters, len(sizes), evaluations, sum(job.steps for job in sizes)
    memory = max(job.memory_bytes(workers) for job in sizes)
    gigabytes = [f"{size / 1e9:.2f}" for size in (disk_needed(sizes, workers), memory)]
    return [Entry(text) for text in (task, *(f"{count:,}" for count in counts), *gigabytes)]


def _size_caption(cells: list[Cell], jobs: list[Job], workers: int) -> str:
    sizes = [footprint for footprint, _ in jobs]
    caption = (
        f"In all {len(sizes):,} jobs, {sum(job.steps for job in sizes):,} training steps and "
        f"{disk_needed(sizes, workers) / 1e9:.1f} GB of cache. Memory is the host's, per job. "
        "Both count weights and pools, and not data or activations."
    )
    for name, size in downloads(cells).items():
        caption += f" It downloads {name}, about {round(size / 1e9, 2):g} GB."
    if any(job.spills(workers) for job in sizes):
        caption += f" With {workers} jobs at a time, the largest pools go to disk."
    peak = max(task.disk_for_data() for task in tasks_of(cells))
    if peak:
        caption += f" Fetching and decoding takes up to {round(peak / 1e9, 2):g} GB of disk."
    return caption


def _time_row(task: str, parameters: int, jobs: list[Job]) -> list[Entry]:
    times = [astuple(seconds) for _, seconds in jobs if seconds]
    texts = [_duration(total) for total in np.sum(times, axis=0)] if times else [""] * 3
    return [Entry(text) for text in (task, f"{parameters:,}", *texts)]


def _lanes(cells: list[Cell], workers: int) -> int:
    """Jobs that share a GPU slow each other by an unknown amount, so they count one at a time."""
    on_gpus = any(cell.header["device"] == "cuda" for cell in cells)
    return min(workers, len(gpus.visible()) or workers) if on_gpus else workers


def _wall_seconds(jobs: list[Job], lanes: int, threads: int) -> float:
    """The time until the last job ends. Jobs that outnumber the cores share them, and slow down."""
    busy_until = np.zeros(lanes)
    for _, seconds in jobs:
        busy_until[busy_until.argmin()] += seconds.total if seconds else 0
    stretches = np.diff(np.sort(busy_until), prepend=0)  # after each, one lane fewer is at work
    at_work = np.arange(lanes, 0, -1)
    at_full_speed = max(1, CORES // threads)
    return float(stretches @ np.maximum(1, at_work / at_full_speed))


def _time_caption(jobs: list[Job], total: float, lanes: int) -> str:
    caption = (
        f"On this machine it takes about {_duration(total)}, with {lanes} at a time. "
        "That is from a few timed steps on made-up data, and leaves out getting the real data."
    )
    if not all(seconds for _, seconds in jobs):
        caption += " A blank task has no `stand_in` to time, and isn't counted."
    return caption


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 3600 else f"{seconds / 3600:,.1f} h"
