"""The commands that run a page again: all of it, or its stale records."""

import json
import shlex
from collections import defaultdict
from typing import Any

from ..experiments import EXPERIMENTS
from ..records.migration import SUCCESSORS
from ..records.views import View
from ..spec.experiment import Experiment

# By the data's name, what --data is. Records from before sources were noted don't say.
SOURCES = {"builtin-v2": "builtin", "d4rl-policies-v2": "d4rl-policies"}


def rebuild_command(view: View) -> str:
    """The shortest `make` command that runs a view again. Only a built-in experiment has one."""
    name = view.experiment.name
    if name not in EXPERIMENTS or view.experiment.declared_in or not view.cells:
        return ""
    declared = EXPERIMENTS[name].at(view.scale)
    usual_tasks = [task for task in declared.tasks if task not in declared.skipped]
    methods = view.values("method")

    variables = {}
    if view.scale != declared.default_scale:
        variables["SCALE"] = view.scale
    variables["SEEDS"] = _seeds(view, declared)
    variables["DATA"] = _source(view, declared)
    if set(view.tasks) != set(usual_tasks):
        variables["TASKS"] = ",".join(view.tasks)
    if set(methods) != set(declared.methods):
        variables["METHODS"] = ",".join(methods)
    variables["SET"] = " ".join(_assignments(view))
    given = [f"{variable}={shlex.quote(value)}" for variable, value in variables.items() if value]
    return " ".join(["make", name, *given])


def _seeds(view: View, declared: Experiment) -> str:
    seeds = {cell["seed"] for cell in view.cells}
    if seeds == set(declared.seed_range):
        return ""
    if min(seeds) == declared.first_seed == 0:
        return str(max(seeds) + 1)
    return f"{min(seeds)}-{max(seeds)}"


def _source(view: View, declared: Experiment) -> str:
    sources = {
        SOURCES.get(SUCCESSORS.get(name, name)) or view.sources.get(name) for name in view.data
    }
    source = min(filter(None, sources), default="")
    return "" if source == (declared.data or "builtin") else source


def renewal_command(view: View) -> str:
    """The `sewa` command that computes a view's stale records again."""
    experiment = view.experiment
    records = [stale.record for stale in view.stale]
    # Stale development seeds are renewed by any run.
    development = experiment.tuning.seed_range if experiment.tuning else ()
    seeds = [record["seed"] for record in records if record["seed"] not in development]
    seeds = seeds or [experiment.first_seed]
    options = ["--scale", view.scale, "--seeds", f"{min(seeds)}-{max(seeds)}"]
    options += ["--methods", ",".join(sorted({record["method"] for record in records}))]
    if sources := {view.sources.get(record["data"], "") for record in records} - {""}:
        options += ["--data", min(sources)]
    for assignment in _assignments(view):
        options += ["--set", assignment]

    if not experiment.name.startswith(("run-", "sweep-")):
        tasks = ",".join(sorted({record["task"] for record in records}))
        name = experiment.declared_in or experiment.name
        return shlex.join(["sewa", "reproduce", name, "--tasks", tasks, *options])
    grid = defaultdict(list)
    for record in records:
        for axis, value in record["point"].items():
            grid[axis].append(_typed(value))
    for axis, values in grid.items():
        options += ["--grid", f"{axis}={','.join(dict.fromkeys(values))}"]
    return shlex.join(["sewa", "sweep" if grid else "run", ",".join(experiment.tasks), *options])


def _assignments(view: View) -> list[str]:
    """A view's overrides, as --set takes them."""
    return [f"{k}={v if isinstance(v, str) else _typed(v)}" for k, v in view.overrides.items()]


def _typed(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))
