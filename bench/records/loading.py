"""From folders of records to views."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...methods.core.assignments import split_method
from ..experiments import EXPERIMENTS
from ..spec.declarations import from_json
from ..spec.experiment import FIRST_RULE, Experiment, Figure, Table
from .folder import RecordFolder, Study
from .migration import FORMAT_1_LABELS
from .record import LARGEST_RESULT, Header, Record, identity
from .staleness import stale_reasons
from .tuning import split_off_development
from .views import Stale, View, coordinates, split_into_views

CHANCE_POINTS = 5  # a result at chance is at most this far above a guess, and half as much again


def experiment_folders(root: Path) -> list[Path]:
    """`root` itself if it holds records, or else its sub-folders that do, in the papers' order."""
    names = ("records.jsonl", "records.jsonl.gz", "failures.jsonl", "failures.jsonl.gz")
    for pattern in ("", "*/"):
        if folders := {path.parent for name in names for path in root.glob(pattern + name)}:
            order = {name: position for position, name in enumerate(EXPERIMENTS)}
            return sorted(folders, key=lambda path: (order.get(path.name, len(order)), path.name))
    raise ValueError(f"{root} holds no records.jsonl, and nor do its sub-folders")


def load_views(path: Path) -> list[View]:
    folder = RecordFolder(path)
    study, curves, lines = (
        folder.study(),
        folder.curves(),
        [*folder.all_records(), *folder.failures()],
    )
    names = {(line["experiment"], line["scale"]) for line in lines}
    declared = {name: _declared(path, study, *name) for name in names}
    lines = [_placed(line, declared[line["experiment"], line["scale"]]) for line in lines]
    lines = [_failed_if_useless(line, study) for line in lines]
    reasons = dict(zip(map(id, lines), stale_reasons(lines, study.current), strict=True))

    views = []
    for recorded, failed in split_into_views(lines, []):
        own, first = [*recorded, *failed], (recorded or failed)[0]
        current, disputed = _once_each([line for line in own if not reasons[id(line)]])
        outdated = {identity(one): one for one in recorded if identity(one) not in current}
        records = [line for line in current.values() if "error" not in line]
        failures = [line for line in current.values() if "error" in line]
        labels = _labels(study, {line["method"] for line in own})
        experiment = declared[first["experiment"], first["scale"]] or Experiment(
            first["experiment"], "", tuple(sorted({line["task"] for line in own})), tuple(labels)
        )
        experiment = replace(
            _with_outputs(experiment, own, records),
            labels=labels | dict(experiment.labels),
            reference=study.reference.get("method") or experiment.reference,
        )
        runs = {record["run"] for record in records}
        view = View(
            experiment,
            records,
            [curve for curve in curves if curve["run"] in runs],
            failures,
            [Stale(record, reasons[id(record)]) for record in outdated.values()],
            disputed,
            study.better,
            study.sources,
            rule=study.rules.get(first["scale"], FIRST_RULE),
        )
        views.append(split_off_development(view))
    return views


def _declared(path: Path, study: Study, name: str, scale: str) -> Experiment | None:
    """As it was when it last ran. Format 1 stored none, so there the built-in one serves."""
    if scale not in study.declarations:
        return EXPERIMENTS[name].at(scale) if name in EXPERIMENTS else None
    try:
        return from_json(study.declarations[scale])
    except (KeyError, TypeError) as error:
        raise ValueError(f"{path / 'experiment.json'} holds no experiment: {error!r}") from error


def _placed(line: Any, experiment: Experiment | None) -> Any:
    """Format 1 filed a value off the grid under the table itself."""
    grid, own = experiment.grid if experiment else {}, coordinates(line)
    if off := [axis for axis in line["point"] if axis in grid and own[axis] not in grid[axis]]:
        line = line | {"overrides": {axis: line["point"][axis] for axis in off} | line["overrides"]}
    return line


def _failed_if_useless(line: Any, study: Study) -> Any:
    """A run that blew up or ends at chance would swamp a mean, so it counts as a failure."""
    metrics = line.get("metrics", {})
    if any(abs(value) > LARGEST_RESULT for value in metrics.values()):
        return line | {"error": "the run blew up", "log": ""}
    if line["scale"] == "smoke" or line["data"] == "generated" or line["window"] < line["windows"]:
        return line  # these needn't have learned anything yet
    for metric, guess in study.chance.get(line["recipe"], {}).items():
        if metrics.get(metric, math.inf) <= guess + min(guess / 2, CHANCE_POINTS):
            error = f"it ends at chance: {metric} {metrics[metric]:.3g}, and a guess gets {guess:g}"
            return line | {"error": error, "log": ""}
    return line


def _once_each(lines: list[Any]) -> tuple[dict[tuple[Any, ...], Any], list[Record]]:
    """The first line for each evaluation, in order, and the later ones with other numbers."""
    first, disputed = {}, []
    for line in lines:
        kept = first.setdefault(identity(line), line)
        if "metrics" in line and line["metrics"] != kept.get("metrics"):
            disputed.append(line)
    return dict(sorted(first.items())), disputed


def _labels(study: Study, methods: set[str]) -> dict[str, str]:
    """In the order of the columns. Methods that would share a heading go by their full names."""
    known, labels = FORMAT_1_LABELS | study.labels, {}
    order = {name: position for position, name in enumerate(known)}
    for method in sorted(methods, key=lambda m: (order.get(split_method(m)[0], len(order)), m)):
        name, settings = split_method(method)
        own = [f"{key} = {value}" for key, value in settings.items()]
        labels[method] = ", ".join([known.get(name) or name.rpartition(":")[2], *own])
    uses = Counter(labels.values())
    return {method: label if uses[label] == 1 else method for method, label in labels.items()}


def _with_outputs(
    experiment: Experiment, cells: Sequence[Header], records: Sequence[Record]
) -> Experiment:
    """For a run, a sweep or a study that declares no tables: those that suit its records."""
    if experiment.tables:
        return experiment
    tuned = experiment.tuning.grid if experiment.tuning else {}
    axes = tuple(dict.fromkeys(a for cell in cells for a in cell["point"] if a not in tuned))
    headlines = dict.fromkeys(next(iter(record["metrics"])) for record in records) or {"result": 0}
    metrics = list(headlines | dict.fromkeys(m for record in records for m in record["metrics"]))
    tables = [Table(m, ("task", *axes), spread=True, gains=m in headlines) for m in metrics]
    if axes:
        panels = dict(
            zip(
                ("columns", "rows"),
                (*axes[1:], *["task"][: len(experiment.tasks) > 1]),
                strict=False,
            )
        )
        figure = Figure("lines", metrics[0], axes[0], panels.get("rows"), panels.get("columns"))
        if any("max_iteration" in record["params"] for record in records):
            tables.append(Table("seconds_per_iteration", ("task", *axes)))
    elif any(cell["windows"] > 1 for cell in cells):
        figure = Figure("lines", metrics[0], columns="task" if len(experiment.tasks) > 1 else None)
    else:
        figure = Figure("forest")
    what = f"sweep over {', '.join(axes)}" if axes else "run"
    return replace(
        experiment,
        title=experiment.title or f"{', '.join(experiment.tasks)}: {what}",
        tables=tuple(tables),
        figures=experiment.figures or (figure,),
    )
