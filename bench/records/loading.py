"""From folders of records to views."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...methods.core.assignments import split_method
from ..experiments import EXPERIMENTS
from ..spec.declarations import from_json
from ..spec.experiment import FIRST_RULE, Experiment, Figure, Table
from .folder import RecordFolder, Study
from .migration import FORMAT_1_LABELS, with_off_grid_overrides, with_results
from .record import LARGEST_RESULT, Curve, Header, Record, identity
from .staleness import stale_reasons
from .tuning import split_off_development
from .views import Stale, View, split_into_views

CHANCE_POINTS = 5  # a result at chance is at most this far above a guess, and half as much again


def experiment_folders(root: Path) -> list[Path]:
    """`root` itself if it holds records, or else its sub-folders that do, in the papers' order."""
    names = ("records.jsonl", "records.jsonl.gz", "failures.jsonl", "failures.jsonl.gz")
    order = {name: position for position, name in enumerate(EXPERIMENTS)}
    for pattern in ("", "*/"):
        folders = {path.parent for name in names for path in root.glob(pattern + name)}
        if folders:
            return sorted(folders, key=lambda path: (order.get(path.name, len(order)), path.name))
    raise ValueError(f"{root} holds no records.jsonl, and nor do its sub-folders")


def load_views(path: Path) -> list[View]:
    """The views of an experiment's folder: one per scale, set of overrides and source of data."""
    folder = RecordFolder(path)
    study = folder.study()
    curves = folder.curves()
    stored = [*folder.all_records(), *folder.failures()]

    declared = {}
    lines = []
    for line in stored:
        name = line["experiment"]
        scale = line["scale"]
        if (name, scale) not in declared:
            declared[name, scale] = _declared(path, study, name, scale)
        placed = with_off_grid_overrides(line, declared[name, scale])
        lines.append(_failed_if_useless(placed, study))
    # Staleness is judged across the whole folder, and not within a view.
    reasons = dict(zip(map(id, lines), stale_reasons(lines, study.current), strict=True))

    views = []
    for group in split_into_views(lines):
        experiment = declared[group[0]["experiment"], group[0]["scale"]]
        views.append(split_off_development(_view_of(group, experiment, study, curves, reasons)))
    return views


def _view_of(
    lines: list[Any],
    declared: Experiment | None,
    study: Study,
    curves: Sequence[Curve],
    reasons: Mapping[int, str],
) -> View:
    """`reasons` says, by a line's id, why it is stale."""
    current, disputed = _once_each([line for line in lines if not reasons[id(line)]])
    records = [line for line in current.values() if "error" not in line]
    failures = [line for line in current.values() if "error" in line]

    stale = {}
    for line in lines:
        if "error" not in line and identity(line) not in current:
            stale[identity(line)] = Stale(line, reasons[id(line)])

    runs = {record["run"] for record in records}
    return View(
        experiment=_experiment_to_show(declared, study, lines, records),
        records=records,
        curves=[curve for curve in curves if curve["run"] in runs],
        failures=failures,
        stale=list(stale.values()),
        disputed=disputed,
        better=study.better,
        sources=study.sources,
        rule=study.rules.get(lines[0]["scale"], FIRST_RULE),
        commits=study.commits,
    )


def _experiment_to_show(
    declared: Experiment | None, study: Study, lines: Sequence[Header], records: Sequence[Record]
) -> Experiment:
    """The declared experiment, or one that suits the lines, with its headings and its tables."""
    labels = _labels(study, {line["method"] for line in lines})
    experiment = declared or Experiment(
        name=lines[0]["experiment"],
        title="",
        tasks=tuple(sorted({line["task"] for line in lines})),
        methods=tuple(labels),
    )
    if not experiment.tables:
        experiment = _with_default_outputs(experiment, lines, records)
    return replace(
        experiment,
        labels=labels | dict(experiment.labels),
        reference=study.reference.get("method") or experiment.reference,
    )


def _declared(path: Path, study: Study, name: str, scale: str) -> Experiment | None:
    """The experiment as it last ran. Format 1 stored none, so there the built-in one serves."""
    if scale not in study.declarations:
        return EXPERIMENTS[name].at(scale) if name in EXPERIMENTS else None
    try:
        return with_results(from_json(study.declarations[scale]), scale)
    except (KeyError, TypeError) as error:
        raise ValueError(f"{path / 'experiment.json'} holds no experiment: {error!r}") from error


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
    first = {}
    disputed = []
    for line in lines:
        kept = first.setdefault(identity(line), line)
        if "metrics" in line and line["metrics"] != kept.get("metrics"):
            disputed.append(line)
    return dict(sorted(first.items())), disputed


def _labels(study: Study, methods: set[str]) -> dict[str, str]:
    """Headings, in the columns' order. Methods with the same heading go by their full names."""
    known = FORMAT_1_LABELS | study.labels
    order = {name: position for position, name in enumerate(known)}

    def column_order(method: str) -> tuple[int, str]:
        name, _ = split_method(method)
        return order.get(name, len(order)), method

    labels = {}
    for method in sorted(methods, key=column_order):
        name, settings = split_method(method)
        heading = known.get(name) or name.rpartition(":")[2]
        assignments = [f"{key} = {value}" for key, value in settings.items()]
        labels[method] = ", ".join([heading, *assignments])
    uses = Counter(labels.values())
    return {method: label if uses[label] == 1 else method for method, label in labels.items()}


def _with_default_outputs(
    experiment: Experiment, lines: Sequence[Header], records: Sequence[Record]
) -> Experiment:
    """For a run, a sweep or a study that declares no tables: those that suit its records."""
    axes = _swept_axes(experiment, lines)
    tables = _default_tables(axes, records)
    compared = [table.metric for table in tables if table.gains]
    drawn = compared[:1] + [metric for metric in compared[1:] if axes and metric == "loss"]
    figures = [_default_figure(experiment, axes, metric, lines) for metric in drawn]
    what = f"sweep over {', '.join(axes)}" if axes else "run"
    return replace(
        experiment,
        title=experiment.title or f"{', '.join(experiment.tasks)}: {what}",
        tables=tuple(tables),
        figures=experiment.figures or tuple(figures),
    )


def _swept_axes(experiment: Experiment, lines: Sequence[Header]) -> list[str]:
    tuned = experiment.tuning.grid if experiment.tuning else {}
    axes = dict.fromkeys(axis for line in lines for axis in line["point"])
    return [axis for axis in axes if axis not in tuned]


def _default_tables(axes: list[str], records: Sequence[Record]) -> list[Table]:
    """One for each metric. Each task's first metric comes first, and gets a table of gains.

    In a sweep the loss gets one too, since a few seeds can often settle only that.
    """
    headlines = [next(iter(record["metrics"])) for record in records] or ["result"]
    measured = [metric for record in records for metric in record["metrics"]]
    rows = ("task", *axes)
    tables = [
        Table(
            metric,
            rows=rows,
            spread=True,
            gains=metric in headlines or (bool(axes) and metric == "loss"),
        )
        for metric in dict.fromkeys(headlines + measured)
    ]
    if axes and any("max_iteration" in record["params"] for record in records):
        tables.append(Table("seconds_per_iteration", rows=rows))
    return tables


def _default_figure(
    experiment: Experiment, axes: list[str], metric: str, lines: Sequence[Header]
) -> Figure:
    """Lines along the first swept axis, or else along training, or else a forest of gains."""
    if not axes and all(line["windows"] <= 1 for line in lines):
        return Figure("forest")
    panel_axes = axes[1:]
    if len(experiment.tasks) > 1:
        panel_axes.append("task")
    return Figure(
        "lines",
        metric,
        x=axes[0] if axes else "step",
        columns=panel_axes[0] if panel_axes else None,
        rows=tuple(panel_axes[1:]) or None,
    )
