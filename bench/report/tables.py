"""A view's tables: means beside the paper's numbers, paired differences, and cost."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..records.resampling import resampled
from ..records.views import ALL, View, measurement
from ..spec.experiment import Table, Where
from ..spec.intervals import mean_interval
from .labels import describe, file_name, label, provenance, seed_counts, shortfall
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
    if not view.cells:
        return []
    found = []
    for table in view.experiment.tables:
        found += [means(view, table), differences(view, table)]
    return [sheet for sheet in [*found, lookalike(view), cost(view)] if sheet and sheet.rows]


def sheet_names(view: View) -> list[str]:
    """Those of the empty ones too."""
    return [
        "cost",
        "lookalike",
        *(_name(one) + end for one in view.experiment.tables for end in ("", "-paired")),
    ]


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
    if "task" not in where and set(view.averaged_tasks) != set(view.experiment.tasks):
        return None  # the paper's mean is over other tasks than ours
    return view.published(where, metric)


def _start_row(view: View, table: Table, names: list[str]) -> tuple[list[Entry], dict[str, Any]]:
    numbers = {"scale": view.scale, "data": " ".join(view.data)}
    return [Entry(name) for name in names], numbers | dict(zip(table.rows, names, strict=True))


def _counts(head: str, n: int, failed: set[int]) -> dict[str, int]:
    return {f"{head} (n)": n, f"{head} (failed)": len(failed)}


def _name(table: Table) -> str:
    name = "-".join([table.metric, *(f"{axis}-{value}" for axis, value in table.where.items())])
    return file_name(name) + "-metric" * (name in ("cost", "lookalike"))


def _title(view: View, table: Table) -> str:
    title = view.metric(table.metric).title
    qualifiers = [describe(view, table.where)]
    if table.where.get("window") == ALL:
        qualifiers.append("mean over all windows")
    return ", ".join([title, *filter(None, qualifiers)])


def _is_best(view: View, table: Table, where: Where, mean: float) -> bool:
    """Among the methods if they are the rows, and otherwise along the row."""
    by_rows = table.rows == ("method",) or table.columns == ("task",)
    lines = _lines(view, table, table.rows if by_rows else table.columns)
    rivals = [view.by_seed({**where, **line}, table.metric) for _, line in lines]
    sign = view.metric(table.metric).sign
    scores = [sign * float(np.mean(list(one.values()))) for one in rivals if one]
    return sign * mean == max(scores) > min(scores)


def means(view: View, table: Table) -> Sheet:
    metric, columns = view.metric(table.metric), _columns(view, table)
    rows, all_numbers, any_paper, usual = [], [], False, seed_counts(view)[-1]
    for names, row in _lines(view, table, table.rows):
        places = [{**table.where, **row, **column} for _, column in columns]
        samples = [list(view.by_seed(where, table.metric).values()) for where in places]
        if not (table.complete or any(samples) or any(map(view.failed, places))):
            continue
        entries, numbers = _start_row(view, table, names)
        for (heads, _), where, values in zip(columns, places, samples, strict=True):
            head, paper = ", ".join(heads), _paper(view, where, table.metric)
            aside = "" if paper is None else metric.format(paper)
            failed, best = view.failed_seeds(where), False
            text = f"{len(failed)} failed" if failed else "not run"
            numbers |= {head: None} | _counts(head, len(values), failed)
            if values:
                mean = float(np.mean(values))
                numbers[head] = float(f"{mean:.7g}")
                best = not failed and _is_best(view, table, where, mean)
                spread = table.spread and len(values) > 1
                text = metric.format(mean)
                text += f" ± {metric.format(float(np.std(values, ddof=1)))}" if spread else ""
                text += shortfall(len(values), failed, usual)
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
    metric, versus = view.metric(table.metric), table.versus
    columns = [
        (", ".join(heads), column)
        for heads, column in _columns(view, replace(table, complete=False))
        if not versus.items() <= column.items()
    ]
    rows, all_numbers, usual = [], [], seed_counts(view)[-1]
    for names, row in _lines(view, table, table.rows):
        entries, numbers = _start_row(view, table, names)
        compared = False
        for head, column in columns:
            other = {**table.where, **row, **column}
            a, b = view.paired({**other, **versus}, other, table.metric)
            failed = view.failed_seeds({**other, **versus}, other)
            if not (len(a) or failed) or versus.items() <= other.items():
                entries.append(Entry(""))
                continue
            compared = True
            numbers |= {head: None, f"{head} (95% half-width)": None} | _counts(
                head, len(a), failed
            )
            if not len(a):
                entries.append(Entry(f"{len(failed)} failed"))
                continue
            interval = mean_interval(a - b)
            text, half = metric.format(interval.estimate, True), interval.high - interval.estimate
            text += f" ± {metric.format(half, True)[1:]}" if interval.bounded else ""
            strong = not failed and (interval.low > 0 or interval.high < 0)
            entries.append(Entry(text + shortfall(len(a), failed, usual), strong=strong))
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


def lookalike(view: View) -> Sheet | None:
    if not (asked := view.experiment.lookalike) or not (leads := resampled(view)):
        return None
    (ours, paper), name = leads, label(view, "method", asked.method)
    lead = view.metric(asked.metric).format(paper.overall[0], signed=True)
    as_far, as_often = ours.overall >= paper.overall, ours.tasks_won >= paper.tasks_won
    events = {
        f"{name} has the best mean": ours.overall > 0,
        f"it leads by the paper's {lead} or more": as_far,
        f"it wins {paper.tasks_won[0]} or more of the tasks, as in the paper": as_often,
        "both of the last two": as_far & as_often,
    }
    rows = [[Entry(event), Entry(f"{found.mean():.1%}")] for event, found in events.items()]
    start = {"scale": view.scale, "data": " ".join(view.data)}
    numbers = [
        start | {"event": event, "share": round(float(found.mean()), 5), "studies": len(found)}
        for event, found in events.items()
    ]
    rivals = ", ".join(label(view, "method", rival) for rival in asked.rivals)
    caption = f"Of {len(as_far):,} choices among our seeds, against {rivals}. "
    caption += provenance(view, notes=False)
    title = f"How often a study of {view.experiment.published_seeds} seeds looks like the paper's"
    return Sheet("lookalike", title, caption, ["event", "share of studies"], rows, 1, numbers)


def headline(view: View) -> str | None:
    """The first table's metric, if all the tasks have it."""
    metric = next((table.metric for table in view.experiment.tables), None)
    return metric if all(metric in record["metrics"] for record in view.records) else None


def cost(view: View) -> Sheet:
    score = headline(view)
    columns = {score: view.metric(score).title} if score else {}
    columns |= {k: v for k, v in COSTS.items() if any(r["cost"].get(k) for r in view.records)}
    rows, all_numbers, usual = [], [], seed_counts(view)[-1]
    devices = sorted({record["device"] for record in view.records})
    for method, device in itertools.product(view.values("method"), devices):
        where = {"method": method}
        if not (records := [record for record in view.select(where) if record["device"] == device]):
            continue
        name = label(view, "method", method) + f" on {device}" * (len(devices) > 1)
        n = min(Counter((r["task"], str(r["point"])) for r in records).values())
        failed = view.failed_seeds(where)
        values = {m: float(np.mean([measurement(r, m) or 0 for r in records])) for m in columns}
        counts = ("loss_evaluations", "trials")
        texts = [
            f"{v:,.0f}" if m in counts else view.metric(m).format(v) for m, v in values.items()
        ]
        rows.append([Entry(text) for text in (name + shortfall(n, failed, usual), *texts)])
        numbers = {"scale": view.scale, "data": " ".join(view.data), "method": name}
        numbers |= {m: float(f"{v:.6g}") for m, v in values.items()}
        all_numbers.append(numbers | {"n": n, "failed": len(failed)})
    caption = (
        "Means per run, at the last window. Seconds are CPU time (wall-clock time on a GPU), and "
        f"methods that leave training alone share it. {provenance(view, notes=False)}"
    )
    return Sheet("cost", "Cost", caption, ["method", *columns.values()], rows, 1, all_numbers)
