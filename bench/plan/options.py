"""What users type or put in a settings file, as a request for the planner."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ...methods.core.assignments import parse_value, read_assignments, split_assignment
from ...tasks.catalog import TASKS
from ...tasks.storage import digest
from ..spec.experiment import Experiment
from ..spec.settings import SCALES
from ..spec.values import names, read_config, read_seeds
from .cells import Request
from .variants import check_keys

DEFAULT_METHODS = ("sgd", "swa", "ema", "lawa", "random", "sewa")
LONGEST_NAME = 200
BACKENDS = ("local", "slurm")


@dataclass(frozen=True)
class Options:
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
        for name, allowed in {"scale": (*SCALES, None), "backend": BACKENDS}.items():
            if (value := getattr(self, name)) not in allowed:
                choices = ", ".join(filter(None, allowed))
                raise ValueError(f"unknown {name} {value!r}; choose from {choices}")
        if self.workers is not None and self.workers < 1:
            raise ValueError(f"--workers must be at least 1, but is {self.workers}")
        if self.seeds is not None:
            read_seeds(self.seeds)

    @property
    def ranks(self) -> int:
        return int(os.environ["WORLD_SIZE"]) if "TORCHELASTIC_RUN_ID" in os.environ else 1

    @property
    def slurm_settings(self) -> dict[str, Any]:
        own = {key: value for key, value in self.settings.items() if key.startswith("slurm.")}
        return {key.removeprefix("slurm."): value for key, value in own.items()}

    @cached_property
    def settings(self) -> dict[str, Any]:
        from_file = read_config(self.config) if self.config else {}
        return from_file | read_assignments(self.assignments)

    def requests(self, experiment: Experiment) -> list[Request]:
        """One request for each source of data that the experiment runs on."""
        scale = self.scale or experiment.default_scale
        experiment = experiment.at(scale)
        declared = experiment.seed_range
        first, seeds = (None, experiment.seeds) if self.seeds is None else read_seeds(self.seeds)
        methods = names(self.methods) or experiment.methods
        if experiment.settings:
            check_keys(experiment.settings, experiment.tasks, experiment.methods)
        experiment = replace(
            experiment,
            tasks=names(self.tasks)
            or tuple(t for t in experiment.tasks if t not in experiment.skipped),
            settings={**experiment.settings, "ranks": self.ranks},
            methods=tuple(dict.fromkeys([*methods, *filter(None, [self.reference])])),
            seeds=seeds,
            first_seed=experiment.first_seed if first is None else first,
        )
        overrides = {k: v for k, v in self.settings.items() if not k.startswith("slurm.")}
        if "ranks" in [*overrides, *experiment.grid]:
            raise ValueError(
                "ranks can't be set; it is the number of processes that torchrun starts"
            )
        wanted = experiment.seed_range
        if experiment.registered and not (wanted[0] in declared and wanted[-1] in declared):
            raise ValueError(
                f"{experiment.name} fixed its {len(declared)} seeds before it ran: "
                f"{declared[0]} to {declared[-1]}"
            )
        asked = self.slurm_settings.get("gpus") or "gpu" in str(self.slurm_settings.get("gres"))
        gpu = bool(asked) if self.backend == "slurm" else None
        data = self.data or experiment.data
        sources = data if isinstance(data, tuple) else (data,)
        return [Request(experiment, scale, source, overrides, gpu) for source in sources]

    def worker_count(self, threads: int) -> int:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return self.workers or max(1, (cores or 1) // threads)


def ad_hoc(task: str, grid_options: Iterable[str] = ()) -> Experiment:
    """The experiment behind `sewa run`, or behind `sewa sweep` if there is a grid."""
    grid = {}
    for key, text in map(split_assignment, grid_options):
        if key in grid:
            raise ValueError(f"--grid names {key} twice")
        values = parse_value(f"[{text}]", key)  # as JSON first, where a value may be a list
        grid[key] = values if isinstance(values, list) else [parse_value(v) for v in names(text)]
        if not grid[key]:
            raise ValueError(f"--grid {key} has no values")
    if not (tasks := names(task)):
        raise ValueError("name a task; `sewa list` shows them")
    name = "-".join(
        ["sweep" if grid else "run", *(t.rpartition(":")[2] for t in sorted(tasks)), *grid]
    )
    name = name if len(name) <= LONGEST_NAME else f"{name[: LONGEST_NAME - 7]}-{digest(name)[:6]}"
    owners = tuple(dict.fromkeys(key.rpartition(".")[0] for key in grid if "." in key))
    methods = (owners or ("sewa",)) if grid else DEFAULT_METHODS
    scales = {TASKS[one].default_scale if one in TASKS else "small" for one in tasks}
    scale = scales.pop() if len(scales) == 1 else "small"
    return Experiment(re.sub(r"[^\w.-]+", "_", name), "", tasks, methods, grid, default_scale=scale)
