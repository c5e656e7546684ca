"""What a reader has to know about the records that a page leaves out, or that hold no average."""

import json
import shlex
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from ..records.record import Header
from ..records.views import View
from .labels import counted, label


def warnings(view: View) -> list[str]:
    return [*_stale(view), *_disputed(view), *_unaveraged(view)]


def _stale(view: View) -> list[str]:
    by_reason = defaultdict(list)
    for one in view.stale:
        by_reason[one.reason].append(one.record)
    notes = [
        f"Stale, as the {reason} changed, and left out: {_named(records)}."
        for reason, records in by_reason.items()
    ]
    if notes:
        notes.append(f"To renew them, with the same --out: {renewal(view)}")
    return notes


def _disputed(view: View) -> list[str]:
    text = "Recorded twice with different numbers, of which the first counts"
    return [f"{text}: {_named(view.disputed)}."] if view.disputed else []


def _unaveraged(view: View) -> list[str]:
    steps = defaultdict(set)
    for record in view.records:
        if record.get("checkpoints") == 0:
            steps[record["method"]].add(record["step"])
    return [
        f"{label(view, 'method', method)} has averaged nothing up to step {max(own):,}, so there "
        "it shows the weights of training."
        for method, own in steps.items()
    ]


def _named(records: Iterable[Header]) -> str:
    seeds, count = defaultdict(set), 0
    for record in records:
        seeds[record["task"], record["method"]].add(record["seed"])
        count += 1
    places = "; ".join(f"{task}, {method}, {_spans(own)}" for (task, method), own in seeds.items())
    return f"{counted(count, 'record')} ({places})"


def _spans(seeds: set[int]) -> str:
    firsts = sorted(seed for seed in seeds if seed - 1 not in seeds)
    lasts = sorted(seed for seed in seeds if seed + 1 not in seeds)
    spans = [str(a) if a == b else f"{a} to {b}" for a, b in zip(firsts, lasts, strict=True)]
    return f"seed{'s' * (len(seeds) > 1)} {', '.join(spans)}"


def renewal(view: View) -> str:
    """The command that computes a view's stale records again."""
    experiment, records = view.experiment, [one.record for one in view.stale]
    tasks, methods = (sorted({record[name] for record in records}) for name in ("task", "method"))
    # Stale development seeds are renewed by any run.
    tuned = experiment.tuning.seed_range if experiment.tuning else ()
    seeds = [r["seed"] for r in records if r["seed"] not in tuned] or [experiment.first_seed]
    span = f"{min(seeds)}-{max(seeds)}"
    options = ["--scale", view.scale, "--seeds", span, "--methods", ",".join(methods)]
    for source in sorted({view.sources.get(record["data"], "") for record in records} - {""})[:1]:
        options += ["--data", source]
    for key, value in view.overrides.items():
        options += ["--set", f"{key}={value if isinstance(value, str) else _typed(value)}"]
    if not experiment.name.startswith(("run-", "sweep-")):
        name = experiment.declared_in or experiment.name
        return shlex.join(["sewa", "reproduce", name, "--tasks", ",".join(tasks), *options])
    grid = defaultdict(dict)
    for record in records:
        for axis, value in record["point"].items():
            grid[axis][_typed(value)] = None
    options += [
        word for axis, own in grid.items() for word in ("--grid", f"{axis}={','.join(own)}")
    ]
    verb = "sweep" if grid else "run"
    return shlex.join(["sewa", verb, ",".join(experiment.tasks), *options])


def _typed(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))
