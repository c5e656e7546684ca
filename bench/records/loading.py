"""From folders of records to views."""

from dataclasses import replace
from pathlib import Path

from ...methods.core.registry import METHODS
from ..experiments import EXPERIMENTS
from ..spec.experiment import Experiment, Figure, Table
from .folder import Record, RecordFolder
from .views import View, split_into_views


def experiment_folders(root: Path) -> list[Path]:
    """`root` itself if it holds records, or else its sub-folders that do, in the papers' order."""
    names = ("records.jsonl", "failures.jsonl")
    for pattern in ("", "*/"):
        if folders := {path.parent for name in names for path in root.glob(pattern + name)}:
            order = {name: position for position, name in enumerate(EXPERIMENTS)}
            return sorted(folders, key=lambda path: (order.get(path.name, len(order)), path.name))
    raise ValueError(f"{root} holds no records.jsonl, and nor do its sub-folders")


def load_views(path: Path) -> list[View]:
    folder = RecordFolder(path)
    curves, views = folder.curves(), []
    for records, failures in split_into_views(folder.records(), folder.failures()):
        first = (records or failures)[0]
        if declared := EXPERIMENTS.get(first["experiment"]):
            experiment = declared.at(first["scale"])
        else:
            experiment = _inferred(first["experiment"], records, failures)
        runs = {record["run"] for record in records}
        views.append(View(experiment, records, [c for c in curves if c["run"] in runs], failures))
    return views


def _inferred(name: str, records: list[Record], failures: list[Record]) -> Experiment:
    """What `sewa run` and `sewa sweep` show, worked out from their records alone."""
    cells = [*records, *failures]
    axes = tuple(dict.fromkeys(axis for cell in cells for axis in cell["point"]))
    metrics = list(dict.fromkeys(metric for record in records for metric in record["metrics"]))
    metrics = metrics or ["result"]
    found = {cell["method"] for cell in cells}
    methods = tuple(name for name in METHODS if name in found)
    versus = {"method": "sewa" if "sewa" in found else min(found, key=lambda m: m != "sgd")}
    table = Table(metrics[0], ("task", *axes), spread=True)
    tables = [replace(table, versus=versus), *(replace(table, metric=m) for m in metrics[1:])]
    figures = []
    if axes:
        panels = dict(zip(("columns", "rows"), axes[1:], strict=False))
        figures.append(
            Figure("lines", metrics[0], axes[0], panels.get("rows"), panels.get("columns"))
        )
        if any("max_iteration" in record["params"] for record in records):
            tables.append(replace(table, metric="seconds_per_iteration", spread=False))
    elif any(cell["windows"] > 1 for cell in cells):
        figures.append(Figure("lines", metrics[0]))
    tasks = tuple(sorted({cell["task"] for cell in cells}))
    title = f"{', '.join(tasks)}: " + (f"sweep over {', '.join(axes)}" if axes else "run")
    return Experiment(name, title, tasks, methods, tables=tuple(tables), figures=tuple(figures))
