"""Tables about a study as a whole: its cost, its tuning, and how like the paper's it looks."""

import itertools
import json
from collections import Counter
from typing import Any

import numpy as np

from ..records.resampling import resampled
from ..records.tuning import Pick, Place, picks
from ..records.views import View, hashable, measurement
from .labels import counted, label, provenance, seed_counts, shortfall
from .sheet import Entry, Sheet

COSTS = {
    "train_seconds": "training (s)",
    "select_seconds": "selection (s)",
    "loss_evaluations": "loss batches",
    "trials": "validation trials",
    "evaluate_seconds": "evaluation (s)",
}
COUNTS = ("loss_evaluations", "trials")  # the costs that aren't times


def source_columns(view: View) -> dict[str, Any]:
    """The first columns of every row of a CSV file, which say where its numbers are from."""
    return {"scale": view.scale, "data": " ".join(view.data)}


def lookalike(view: View) -> Sheet | None:
    """How often a study of the paper's size among our seeds shows what the paper's table does."""
    asked = view.experiment.lookalike
    leads = resampled(view)
    if not asked or not leads:
        return None
    ours, paper = leads
    lead = view.metric(asked.metric).format(paper.overall[0], signed=True)
    as_far = ours.overall >= paper.overall
    as_often = ours.tasks_won >= paper.tasks_won
    events = {
        f"{label(view, 'method', asked.method)} has the best mean": ours.overall > 0,
        f"it leads by the paper's {lead} or more": as_far,
        f"it wins {paper.tasks_won[0]} or more of the tasks, as in the paper": as_often,
        "both of the last two": as_far & as_often,
    }
    studies = len(ours.overall)
    rows = []
    numbers = []
    for event, happened in events.items():
        share = float(happened.mean())
        rows.append([Entry(event), Entry(f"{share:.1%}")])
        values = {"event": event, "share": round(share, 5), "studies": studies}
        numbers.append(source_columns(view) | values)
    rivals = ", ".join(label(view, "method", rival) for rival in asked.rivals)
    caption = f"Of {studies:,} choices among our seeds, against {rivals}. "
    caption += provenance(view, notes=False)
    title = f"How often a study of {view.experiment.published_seeds} seeds looks like the paper's"
    return Sheet("lookalike", title, caption, ["event", "share of studies"], rows, numbers=numbers)


def cost(view: View) -> Sheet:
    """What each method costs on each device, beside its result."""
    columns = _cost_columns(view)
    usual = seed_counts(view)[-1]
    devices = sorted({record["device"] for record in view.records})
    rows = []
    numbers = []
    for method, device in itertools.product(view.values("method"), devices):
        where = {"method": method}
        records = [record for record in view.select(where) if record["device"] == device]
        if not records:
            continue
        name = label(view, "method", method)
        if len(devices) > 1:
            name += f" on {device}"
        n = min(Counter((record["task"], str(record["point"])) for record in records).values())
        failed = view.failed_seeds(where)

        entries = [Entry(name + shortfall(n, failed, usual))]
        values = source_columns(view) | {"method": name}
        has_every_task = {record["task"] for record in records} >= set(view.averaged_tasks)
        for metric in columns:
            if not has_every_task:  # its mean would stand beside means over other tasks
                entries.append(Entry(""))
                continue
            mean = float(np.mean([measurement(record, metric) or 0 for record in records]))
            text = f"{mean:,.0f}" if metric in COUNTS else view.metric(metric).format(mean)
            entries.append(Entry(text))
            values[metric] = float(f"{mean:.6g}")
        rows.append(entries)
        numbers.append(values | {"n": n, "failed": len(failed)})
    caption = (
        "Means per run, at the last window. Seconds are CPU time (wall-clock time on a GPU), and "
        f"methods that leave training alone share it. {provenance(view, notes=False)}"
    )
    return Sheet("cost", "Cost", caption, ["method", *columns.values()], rows, numbers=numbers)


def _cost_columns(view: View) -> dict[str, str]:
    """Headings by metric: the first table's, if all the tasks have it, and each cost that arose."""
    columns = {}
    if view.experiment.tables:
        metric = view.experiment.tables[0].metric
        if all(metric in record["metrics"] for record in view.records):
            columns[metric] = view.metric(metric).title
    for name, heading in COSTS.items():
        if any(record["cost"].get(name) for record in view.records):
            columns[name] = heading
    return columns


def tuning(view: View) -> Sheet | None:
    """How many settings each method of a tuned study tried, and which it chose."""
    asked = view.experiment.tuning
    if not (view.development and asked):
        return None
    metric = view.metric(asked.metric)
    header = ["task", "method", "chosen", "settings tried", "failed", metric.title]
    rows = []
    numbers = []
    for (task, method, point), pick in _picks_in_order(view.development):
        names = [label(view, "method", method)]
        names += [label(view, axis, value) for axis, value in json.loads(point).items()]
        values = [task, ", ".join(names), _pick_text(view, pick), pick.tried, pick.failed]
        entries = [Entry(str(value)) for value in values]
        rows.append([*entries, Entry(metric.format(pick.value))])
        values.append(float(f"{pick.value:.7g}"))
        numbers.append(source_columns(view) | dict(zip(header, values, strict=True)))
    caption = (
        f"Each method's budget, and its best setting on {counted(asked.seeds, 'seed')} from "
        f"{asked.first_seed}, which no other table uses. Unlisted methods had one setting."
    )
    return Sheet("tuning", "Tuning", caption, header, rows, text_columns=3, numbers=numbers)


def _picks_in_order(development: View) -> list[tuple[Place, Pick]]:
    """By task, then along the axes that aren't tuned, and then by method."""

    def position(place: Place) -> tuple[str, list[int], int]:
        task, method, point = place
        along_axes = [
            development.values(axis).index(hashable(value))
            for axis, value in json.loads(point).items()
        ]
        return task, along_axes, development.values("method").index(method)

    chosen = picks(development)
    return [(place, chosen[place]) for place in sorted(chosen, key=position)]


def _pick_text(view: View, pick: Pick) -> str:
    texts = []
    for axis, value in pick.point.items():
        text = label(view, axis, value)
        texts.append(f"{text} (at the edge)" if axis in pick.at_edge else text)
    return ", ".join(texts)
