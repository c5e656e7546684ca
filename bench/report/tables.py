"""A view's tables: means beside the paper's numbers, paired differences, and cost."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..records.views import ALL, View, measurement
from ..spec.experiment import Table, Where
from ..spec.intervals import mean_interval
from ..spec.metrics import metric_named
from .labels import describe, label, provenance
from .sheet import Entry, Sheet

Line = tuple[list[str], dict[str, Any]]  # a row's or column's labels, and its coordinates
COSTS = {
    "train_seconds": "training (s)",
    "select_seconds": "selection (s)",
    "loss_evaluations": "loss batches",
    "trials": "validation trials",
    "evaluate_seconds": "evaluation (s)",
}


def sheets(view: View) -> list[Sheet]:
    found = []
    for table in view.experiment.tables:
        found += [means(view, table), differences(view, table)]
    return [sheet for sheet in [*found, cost(view)] if sheet and sheet.rows]


def _lines(view: View, table: Table, axes: Sequence[str]) -> Iterator[Line]:
    choices = []
    for axis in axes:
        values = view.values(axis, declared_too=table.complete)
        with_average = axis == "task" and table.average and len(values) > 1
        choices.append([*values, None] if with_average else values or [None])
    for values in itertools.product(*choices):
        pairs = list(zip(axes, values, strict=True))
        names = [label(view, axis, v) if v is not None else "Average" for axis, v in pairs]
        yield names, {axis: value for axis, value in pairs if value is not None}


def _columns(view: View, table: Table) -> list[Line]:
    """Without the tasks that have no such metric."""
    measured = {r["task"] for r in view.records if measurement(r, table.metric) is not None}
    without = {record["task"] for record in view.records} - measured
    return [
        line for line in _lines(view, table, table.columns) if line[1].get("task") not in without
    ]


def _paper(view: View, where: Where, metric: str) -> float | None:
    if "task" not in where and set(view.tasks) != set(view.experiment.tasks):
        return None  # the paper's mean is over other tasks than ours
    return view.published(where, metric)


def _start_row(view: View, table: Table, names: list[str]) -> tuple[list[Entry], dict[str, Any]]:
    numbers = {"scale": view.scale, "data": " ".join(view.data)}
    return [Entry(name) for name in names], numbers | dict(zip(table.rows, names, strict=True))


def _name(table: Table) -> str:
    return "-".join([table.metric, *(f"{axis}-{value}" for axis, value in table.where.items())])


def _title(view: View, table: Table) -> str:
    title = metric_named(table.metric).title
    qualifiers = [describe(view, table.where)]
    if table.where.get("window") == ALL:
        qualifiers.append("mean over all windows")
    return ", ".join([title, *filter(None, qualifiers)])


def _is_best(view: View, table: Table, where: Where, mean: float) -> bool:
    """Among the methods if they are the rows, and otherwise along the row."""
    by_rows = table.rows == ("method",) or table.columns == ("task",)
    lines = _lines(view, table, table.rows if by_rows else table.columns)
    rivals = [view.by_seed({**where, **line}, table.metric) for _, line in lines]
    sign = metric_named(table.metric).sign
    scores = [sign * float(np.mean(list(one.values()))) for one in rivals if one]
    return sign * mean == max(scores) > min(scores)


def means(view: View, table: Table) -> Sheet:
    metric, columns = metric_named(table.metric), _columns(view, table)
    rows, all_numbers, any_paper = [], [], False
    for names, row in _lines(view, table, table.rows):
        places = [{**table.where, **row, **column} for _, column in columns]
        samples = [list(view.by_seed(where, table.metric).values()) for where in places]
        if not (table.complete or any(samples) or any(map(view.failed, places))):
            continue
        entries, numbers = _start_row(view, table, names)
        for (heads, _), where, values in zip(columns, places, samples, strict=True):
            head, paper = ", ".join(heads), _paper(view, where, table.metric)
            aside = "" if paper is None else metric.format(paper)
            text, best = "failed" if view.failed(where) else "not run", False
            numbers[head] = None
            if values:
                mean = float(np.mean(values))
                numbers[head] = float(f"{mean:.7g}")
                best = _is_best(view, table, where, mean)
                spread = table.spread and len(values) > 1
                text = metric.format(mean)
                text += f" ± {metric.format(float(np.std(values, ddof=1)))}" if spread else ""
                text += " (some failed)" if view.failed(where) else ""
            if paper is not None:
                numbers[f"{head} (paper)"], any_paper = round(paper, 4), True
                deviation = view.published(where, f"{table.metric}_sd") if table.spread else None
                aside += "" if deviation is None else f" ± {metric.format(deviation)}"
            entries.append(Entry(text, aside, best))
        rows.append(entries)
        all_numbers.append(numbers)

    caption = "Mean ± standard deviation over seeds" if table.spread else "Mean over seeds"
    caption += ", with the paper's number in brackets" if any_paper else ""
    header = [*table.rows, *(", ".join(heads) for heads, _ in columns)]
    title = _title(view, table)
    caption = f"{caption}. {provenance(view)}"
    title = title[0].upper() + title[1:]
    return Sheet(_name(table), title, caption, header, rows, len(table.rows), all_numbers)


def differences(view: View, table: Table) -> Sheet | None:
    if table.versus is None:
        return None
    metric, versus = metric_named(table.metric), table.versus
    columns = [
        (", ".join(heads), column)
        for heads, column in _columns(view, replace(table, complete=False))
        if not versus.items() <= column.items()
    ]
    rows, all_numbers = [], []
    for names, row in _lines(view, table, table.rows):
        entries, numbers = _start_row(view, table, names)
        compared = False
        for head, column in columns:
            other = {**table.where, **row, **column}
            a, b = view.paired({**other, **versus}, other, table.metric)
            if not len(a) or versus.items() <= other.items():
                entries.append(Entry(""))
                continue
            interval, compared = mean_interval(a - b), True
            text, half = metric.format(interval.estimate, True), interval.high - interval.estimate
            text += f" ± {metric.format(half, True)[1:]}" if interval.bounded else ""
            entries.append(Entry(text, strong=interval.low > 0 or interval.high < 0))
            numbers[head] = float(f"{interval.estimate:.5g}")
            numbers[f"{head} (95% half-width)"] = float(f"{half:.5g}") if interval.bounded else None
        if compared:
            rows.append(entries)
            all_numbers.append(numbers)
    title = f"{describe(view, versus)} minus each other: {_title(view, table)}"
    caption = (
        "Differences paired by seed, with 95% Student's t intervals; bold ones exclude zero. "
        f"They aren't corrected for their number. {provenance(view, notes=False)}"
    )
    header = [*table.rows, *(head for head, _ in columns)]
    return Sheet(
        f"{_name(table)}-paired", title, caption, header, rows, len(table.rows), all_numbers
    )


def headline(view: View) -> str | None:
    """The first table's metric, if all the tasks have it."""
    metric = view.experiment.tables[0].metric
    return metric if all(metric in record["metrics"] for record in view.records) else None


def cost(view: View) -> Sheet:
    score = headline(view)
    columns = {score: metric_named(score).title} if score else {}
    columns |= {k: v for k, v in COSTS.items() if any(r["cost"].get(k) for r in view.records)}
    rows, all_numbers = [], []
    for method in view.values("method"):
        if not (records := view.select({"method": method})):
            continue
        name = label(view, "method", method)
        values = {m: float(np.mean([measurement(r, m) or 0 for r in records])) for m in columns}
        counts = ("loss_evaluations", "trials")
        texts = [
            f"{v:,.0f}" if m in counts else metric_named(m).format(v) for m, v in values.items()
        ]
        rows.append([Entry(text) for text in (name, *texts)])
        numbers = {"scale": view.scale, "data": " ".join(view.data), "method": name}
        all_numbers.append(numbers | {m: float(f"{v:.6g}") for m, v in values.items()})
    caption = (
        "Means per run, at the last window. Seconds are CPU time (wall-clock time on a GPU), and "
        f"methods that leave training alone share it. {provenance(view, notes=False)}"
    )
    return Sheet("cost", "Cost", caption, ["method", *columns.values()], rows, 1, all_numbers)
