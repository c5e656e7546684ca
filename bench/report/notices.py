"""What a reader has to know about the records that a page leaves out, or that hold no average."""

import json
import shlex
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from ..records.record import Header
from ..records.views import View
from .labels import counted, label, listed


def warnings(view: View) -> list[str]:
    """A note for each kind of record that is stale, disputed, or holds no average yet."""
    return [*_stale(view), *_disputed(view), *_unaveraged(view)]


def origin(view: View) -> list[str]:
    """A note on the commits behind the records, and on data that can't be had again."""
    sentences = []
    if view.made_at:
        sentences.append(f"Computed by the code of {listed(view.made_at)}.")
    if view.is_retired:
        sentences.append(
            "These rollouts differed from CPU to CPU, and can no longer be generated. The same "
            "command now runs on exact ones, which are never paired with these."
        )
    return [" ".join(sentences)] if sentences else []


def _stale(view: View) -> list[str]:
    by_reason = defaultdict(list)
    for stale in view.stale:
        by_reason[stale.reason].append(stale.record)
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
        f"{label(view, 'method', method)} has averaged nothing up to step {max(unaveraged):,}, so "
        "there it shows the weights of training."
        for method, unaveraged in steps.items()
    ]


def _named(records: Sequence[Header]) -> str:
    by_cell = defaultdict(set)
    for record in records:
        by_cell[record["task"], record["method"]].add(record["seed"])
    cells = [f"{task}, {method}, {_spans(seeds)}" for (task, method), seeds in by_cell.items()]
    return f"{counted(len(records), 'record')} ({'; '.join(cells)})"


def _spans(seeds: Collection[int]) -> str:
    """Such as "seeds 0 to 2, 5"."""
    firsts = sorted(seed for seed in seeds if seed - 1 not in seeds)
    lasts = sorted(seed for seed in seeds if seed + 1 not in seeds)
    spans = [str(a) if a == b else f"{a} to {b}" for a, b in zip(firsts, lasts, strict=True)]
    noun = "seeds" if len(seeds) > 1 else "seed"
    return f"{noun} {', '.join(spans)}"


def renewal(view: View) -> str:
    """The command that computes a view's stale records again."""
    experiment = view.experiment
    records = [stale.record for stale in view.stale]
    options = _common_options(view, records)
    if experiment.name.startswith(("run-", "sweep-")):
        grid = _grid_options(records)
        verb = "sweep" if grid else "run"
        return shlex.join(["sewa", verb, ",".join(experiment.tasks), *options, *grid])
    name = experiment.declared_in or experiment.name
    tasks = sorted({record["task"] for record in records})
    return shlex.join(["sewa", "reproduce", name, "--tasks", ",".join(tasks), *options])


def _common_options(view: View, records: Sequence[Header]) -> list[str]:
    experiment = view.experiment
    # Stale development seeds are renewed by any run.
    development = experiment.tuning.seed_range if experiment.tuning else ()
    seeds = [record["seed"] for record in records if record["seed"] not in development]
    seeds = seeds or [experiment.first_seed]
    methods = sorted({record["method"] for record in records})
    sources = {view.sources.get(record["data"], "") for record in records} - {""}

    options = ["--scale", view.scale]
    options += ["--seeds", f"{min(seeds)}-{max(seeds)}"]
    options += ["--methods", ",".join(methods)]
    if sources:
        options += ["--data", min(sources)]
    for key, value in view.overrides.items():
        options += ["--set", setting_text(key, value)]
    return options


def setting_text(key: str, value: Any) -> str:
    """A setting as --set takes it."""
    return f"{key}={value if isinstance(value, str) else _typed(value)}"


def _grid_options(records: Sequence[Header]) -> list[str]:
    grid = defaultdict(list)
    for record in records:
        for axis, value in record["point"].items():
            grid[axis].append(_typed(value))
    options = []
    for axis, values in grid.items():
        options += ["--grid", f"{axis}={','.join(dict.fromkeys(values))}"]
    return options


def _typed(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))
