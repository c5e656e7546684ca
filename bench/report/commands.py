"""The command that rebuilds a page."""

import shlex

from ..experiments import EXPERIMENTS
from ..records.migration import SUCCESSORS
from ..records.views import View
from ..spec.experiment import Experiment
from .notices import setting_text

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
    variables["SET"] = " ".join(setting_text(key, value) for key, value in view.overrides.items())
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
