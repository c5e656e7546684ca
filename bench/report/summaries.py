"""Tables about a study as a whole: its cost, its tuning, and how like the paper's it looks."""

import itertools
import json
from collections import Counter

import numpy as np

from ..records.resampling import resampled
from ..records.tuning import picks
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


def tuning(view: View) -> Sheet | None:
    if not (view.development and (asked := view.experiment.tuning)):
        return None
    metric, tried = view.metric(asked.metric), view.development
    header = ["task", "method", "chosen", "settings tried", "failed", metric.title]

    def position(task: str, method: str, point: str) -> tuple[str, list[int], int]:
        along = [tried.values(axis).index(hashable(v)) for axis, v in json.loads(point).items()]
        return task, along, tried.values("method").index(method)

    chosen = sorted(picks(tried).items(), key=lambda pair: position(*pair[0]))
    rows, numbers = [], []
    for (task, method, point), pick in chosen:
        place = [label(view, *pair) for pair in [("method", method), *json.loads(point).items()]]
        values = [
            label(view, a, v) + " (at the edge)" * (a in pick.at_edge)
            for a, v in pick.point.items()
        ]
        own = [task, ", ".join(place), ", ".join(values), pick.tried, pick.failed]
        rows.append([*(Entry(str(one)) for one in own), Entry(metric.format(pick.value))])
        start = {"scale": view.scale, "data": " ".join(view.data)}
        numbers.append(start | dict(zip(header, [*own, float(f"{pick.value:.7g}")], strict=True)))
    caption = (
        f"Each method's budget, and its best setting on {counted(asked.seeds, 'seed')} from "
        f"{asked.first_seed}, which no other table uses. Unlisted methods had one setting."
    )
    return Sheet("tuning", "Tuning", caption, header, rows, 3, numbers)
