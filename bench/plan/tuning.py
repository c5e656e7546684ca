"""A tuned experiment in two stages: its grid on the development seeds, and then the picks."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import torch

from ...tasks.base import Task
from ...tasks.catalog import TASKS
from ..records.tuning import picks, place_of
from ..records.views import View
from ..spec.lookup import build_task
from ..spec.metrics import metric_named
from .cells import Cell, Request, plan
from .variants import resolve


def development(request: Request) -> Request:
    """The request for the first stage: the tuning grid, on the development seeds."""
    experiment = request.experiment
    tuning = experiment.tuning
    assert tuning is not None
    reported = experiment.seed_range
    tuned = tuning.seed_range
    if max(reported.start, tuned.start) < min(reported.stop, tuned.stop):
        raise ValueError(
            f"{experiment.name} can't report on seeds {tuned[0]} to {tuned[-1]}: it tunes on them"
        )
    both = experiment.grid.keys() & tuning.grid.keys()
    if both:
        raise ValueError(f"{min(both)} can't be both tuned and an axis of the grid")
    if not tuning.metric.startswith("validation"):
        raise ValueError(f"tuning on {tuning.metric} may use test data; name a validation_ metric")
    grid = {**experiment.grid, **tuning.grid}
    stage = replace(experiment, grid=grid, seeds=tuning.seeds, first_seed=tuning.first_seed)
    return replace(request, experiment=stage)


def development_cells(request: Request) -> list[Cell]:
    """The cells of the first stage, checked against their tasks."""
    cells = tried_cells(request, plan)
    for name, task in {cell.header["task"]: cell.task for cell in cells}.items():
        _require_tuning_metric(request, name, task)
    return cells


def tried_cells(request: Request, planner: Callable[[Request], list[Cell]]) -> list[Cell]:
    """Those of `planner`'s cells of the first stage that a tuned axis affects."""
    tuned = request.experiment.tuning.grid if request.experiment.tuning else {}
    cells = planner(development(request)) if tuned else []
    cells = [cell for cell in cells if cell.header["point"].keys() & tuned.keys()]
    _require_within_budget(request, cells)
    return cells


def _require_within_budget(request: Request, cells: list[Cell]) -> None:
    tuning = request.experiment.tuning
    if not (tuning and tuning.budget):
        return
    points = defaultdict(set)
    for header in (cell.header for cell in cells):
        place = place_of(header["task"], header["method"], header["point"], tuning.grid)
        points[place].add(str(header["point"]))
    for (_, method, _), tried in points.items():
        if len(tried) > tuning.budget:
            raise ValueError(f"{method} would try {len(tried)} settings; each gets {tuning.budget}")


def _require_tuning_metric(request: Request, name: str, task: Task) -> None:
    """Only an evaluation tells which metrics a task has, so an untrained model gets one."""
    assert request.experiment.tuning is not None
    metric = request.experiment.tuning.metric
    if name in TASKS:  # their metrics are the same at every scale
        settings = resolve(name, "sgd", "smoke", [], {}).task.model_dump()
        probe = build_task(name, settings, task.smoke_data)
    else:
        probe = type(task)(task.settings, task.data)
    for prepare in probe.preparations().values():
        prepare()
    probe.load()
    with torch.no_grad():
        metrics = probe.evaluate(probe.build_model().eval(), 0).metrics
    if metric not in metrics:
        raise ValueError(f"{name} has no metric {metric} to tune on; it has {', '.join(metrics)}")
    if not metric_named(metric, task.better.get(metric)).sign:
        raise ValueError(f"{name} can't be tuned on {metric}: its `better` doesn't name that")


def with_picks(request: Request, tried: list[Cell], view: View) -> Request:
    """The request for the second stage, with the best settings among those that were tried."""
    tuning = request.experiment.tuning
    assert tuning is not None and view.development is not None
    chosen = picks(view.development)
    for cell in tried:
        task = cell.header["task"]
        method = cell.header["method"]
        if place_of(task, method, cell.header["point"], tuning.grid) not in chosen:
            raise ValueError(f"{method} can't be tuned on {task}: every setting failed")
    return replace(request, picks=chosen)
