"""What users type or put in a settings file, as a request for the planner."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ...methods.core.assignments import names, parse_value, read_assignments, split_assignment
from ...methods.core.libraries import CORES
from ...tasks.catalog import TASKS
from ...tasks.storage import digest
from ..spec.experiment import Experiment, Tuning
from ..spec.settings import SCALES
from ..spec.values import read_config, read_seeds
from .cells import Request
from .variants import check_keys, default_entry, method_class, short_name

DEFAULT_METHODS = ("sgd", "swa", "ema", "lawa", "random", "sewa")
LONGEST_NAME = 200
BACKENDS = ("local", "slurm")
SLURM = "slurm."  # the prefix of the back end's settings


@dataclass(frozen=True)
class Options:
    """The options of `sewa run`, `sweep` and `reproduce`. None takes the experiment's default."""

    tasks: str | None = None
    methods: str | None = None
    scale: str | None = None
    seeds: int | str | None = None  # a count, or a range such as 100-109
    data: str | None = None
    assignments: list[str] = field(default_factory=list)
    config: Path | None = None
    out: Path = Path("results/local")
    workers: int | None = None
    backend: str = "local"
    dry_run: bool = False
    reference: str | None = None

    def __post_init__(self) -> None:
        if self.scale is not None and self.scale not in SCALES:
            raise ValueError(f"unknown scale {self.scale!r}; choose from {', '.join(SCALES)}")
        if self.backend not in BACKENDS:
            raise ValueError(f"unknown backend {self.backend!r}; choose from {', '.join(BACKENDS)}")
        if self.workers is not None and self.workers < 1:
            raise ValueError(f"--workers must be at least 1, but is {self.workers}")
        if self.seeds is not None:
            read_seeds(self.seeds)  # it raises if they are malformed

    @property
    def ranks(self) -> int:
        """The number of processes that torchrun started, or 1 without it."""
        return int(os.environ["WORLD_SIZE"]) if "TORCHELASTIC_RUN_ID" in os.environ else 1

    @property
    def slurm_settings(self) -> dict[str, Any]:
        """The settings that start with "slurm.", without that prefix."""
        return {
            key.removeprefix(SLURM): value
            for key, value in self.settings.items()
            if key.startswith(SLURM)
        }

    @cached_property
    def settings(self) -> dict[str, Any]:
        """Those of the settings file, with those of `--set` on top."""
        from_file = read_config(self.config) if self.config else {}
        return from_file | read_assignments(self.assignments)

    def declared(self, experiment: Experiment) -> Experiment:
        """The whole experiment at the chosen scale, with any methods that enter it."""
        declared = experiment.at(self.scale or experiment.default_scale)
        entrants = [name for name in names(self.methods) if name not in declared.methods]
        tuning = declared.tuning and _with_own_grids(
            declared.tuning, (*declared.methods, *entrants)
        )
        if not (entrants and declared.ranked_by):
            return replace(declared, tuning=tuning)
        papers = {name: vars(method_class(name)).get("paper", "") for name in entrants}
        return replace(
            declared,
            methods=(*declared.methods, *entrants),
            tuning=tuning,
            papers={**declared.papers, **papers},
        )

    def requests(self, experiment: Experiment) -> list[Request]:
        """One request for each source of data that the experiment runs on."""
        scale = self.scale or experiment.default_scale
        declared = self.declared(experiment)
        if declared.settings:
            check_keys(declared.settings, declared.tasks, declared.methods)
        chosen = self._narrowed(declared)
        if declared.methods != experiment.at(scale).methods:  # those named join the others
            chosen = replace(
                chosen, methods=tuple(dict.fromkeys(declared.methods + chosen.methods))
            )
        overrides = {
            key: value for key, value in self.settings.items() if not key.startswith(SLURM)
        }
        if "ranks" in overrides or "ranks" in chosen.grid:
            raise ValueError(
                "ranks can't be set; it is the number of processes that torchrun starts"
            )
        if declared.registered:
            _require_registered_seeds(declared, chosen.seed_range)
        data = self.data or chosen.data
        sources = data if isinstance(data, tuple) else (data,)
        if chosen.grid and not (chosen.title or self.reference):
            chosen = _with_yardsticks(chosen, scale, overrides)
        gpu = self._workers_have_gpu()
        return [
            Request(chosen, scale, data=source, overrides=overrides, gpu=gpu) for source in sources
        ]

    def _narrowed(self, experiment: Experiment) -> Experiment:
        """The experiment with the tasks, methods and seeds that the user chose."""
        usual_tasks = tuple(task for task in experiment.tasks if task not in experiment.skipped)
        methods = list(names(self.methods) or experiment.methods)
        if self.reference:
            methods.append(self.reference)
        first_seed = None
        seeds = experiment.seeds
        if self.seeds is not None:
            first_seed, seeds = read_seeds(self.seeds)
        return replace(
            experiment,
            tasks=names(self.tasks) or usual_tasks,
            settings={**experiment.settings, "ranks": self.ranks},
            methods=tuple(dict.fromkeys(methods)),
            seeds=seeds,
            first_seed=experiment.first_seed if first_seed is None else first_seed,
        )

    def _workers_have_gpu(self) -> bool | None:
        """None if they run on this machine, where torch can tell."""
        if self.backend != "slurm":
            return None
        slurm = self.slurm_settings
        return bool(slurm.get("gpus")) or "gpu" in str(slurm.get("gres"))

    def worker_count(self, threads: int) -> int:
        """How many jobs run at a time: as many as asked for, or as the cores have room for."""
        return self.workers or max(1, CORES // threads)


def _with_own_grids(tuning: Tuning, methods: Iterable[str]) -> Tuning:
    """Add the grids that the methods' classes declare."""
    own = {}
    for name in methods:
        for key, values in method_class(name).grid.items():
            own[f"{short_name(name)}.{key}"] = values
    return replace(tuning, grid=own | dict(tuning.grid))


def _with_yardsticks(sweep: Experiment, scale: str, overrides: dict[str, Any]) -> Experiment:
    """Add the last checkpoint to a sweep of one method, and its defaults as the reference."""
    swept = [method for method in sweep.methods if method != "sgd"]
    if len(swept) != 1:
        return sweep
    check_keys([*overrides, *sweep.grid], sweep.tasks, sweep.methods)
    entries = {default_entry(task, swept[0], scale, overrides, sweep.grid) for task in sweep.tasks}
    reference = entries.pop() if len(entries) == 1 else swept[0]
    methods = tuple(dict.fromkeys([*sweep.methods, reference, "sgd"]))
    return replace(sweep, methods=methods, reference="sgd" if reference == swept[0] else reference)


def _require_registered_seeds(experiment: Experiment, wanted: range) -> None:
    declared = experiment.seed_range
    if wanted[0] not in declared or wanted[-1] not in declared:
        raise ValueError(
            f"{experiment.name} fixed its {len(declared)} seeds before it ran: "
            f"{declared[0]} to {declared[-1]}"
        )


def ad_hoc(task: str, grid_options: Iterable[str] = ()) -> Experiment:
    """The experiment behind `sewa run`, or behind `sewa sweep` if there is a grid."""
    grid = _read_grid(grid_options)
    tasks = names(task)
    if not tasks:
        raise ValueError("name a task; `sewa list` shows them")
    scales = {TASKS[name].default_scale if name in TASKS else "small" for name in tasks}
    return Experiment(
        name=_folder_name(tasks, grid),
        title="",
        tasks=tasks,
        methods=_swept_methods(grid) if grid else DEFAULT_METHODS,
        grid=grid,
        default_scale=scales.pop() if len(scales) == 1 else "small",
    )


def _read_grid(grid_options: Iterable[str]) -> dict[str, list[Any]]:
    grid = {}
    for option in grid_options:
        key, text = split_assignment(option)
        if key in grid:
            raise ValueError(f"--grid names {key} twice")
        values = parse_value(f"[{text}]", key)  # as JSON first, where a value may be a list
        if not isinstance(values, list):
            values = [parse_value(word) for word in names(text)]
        if not values:
            raise ValueError(f"--grid {key} has no values")
        grid[key] = values
    return grid


def _folder_name(tasks: Iterable[str], grid: dict[str, list[Any]]) -> str:
    short_names = [task.rpartition(":")[2] for task in sorted(tasks)]
    name = "-".join(["sweep" if grid else "run", *short_names, *grid])
    if len(name) > LONGEST_NAME:
        name = f"{name[: LONGEST_NAME - 7]}-{digest(name)[:6]}"
    return re.sub(r"[^\w.-]+", "_", name)


def _swept_methods(grid: dict[str, list[Any]]) -> tuple[str, ...]:
    """Those that axes such as `lookahead.k` name, or else SeWA."""
    named = [axis.rpartition(".")[0] for axis in grid if "." in axis]
    return tuple(dict.fromkeys(named)) or ("sewa",)
