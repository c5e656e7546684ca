"""The experiments of both papers, and this project's own."""

from collections.abc import Sequence

from ..spec.experiment import Experiment
from . import ablations, anneal, confirm, curves, d4rl, leaderboard, poster, theory, trial, vision
from .own import load_study

MODULES = (confirm, trial, anneal, d4rl, ablations, curves, vision, theory, poster, leaderboard)
EXPERIMENTS: dict[str, Experiment] = {
    experiment.name: experiment for module in MODULES for experiment in module.EXPERIMENTS
}
NETWORKS = (
    *("figure4", "figure3", "table5", "figure6", "figure7"),
    *("leaderboard-supervised", "slrla", "table4", "table12"),
)
GROUPS = trial.GROUPS | anneal.GROUPS | leaderboard.GROUPS | {"networks": NETWORKS}


def find_experiments(name: str, tasks: Sequence[str] = ()) -> list[Experiment]:
    """The experiment of that name, or a group's members, each with its own of `tasks`."""
    if name in EXPERIMENTS:
        return [EXPERIMENTS[name]]
    if ":" in name:
        return load_study(name, [*EXPERIMENTS, *GROUPS])
    if name not in GROUPS:
        choices = ", ".join([*EXPERIMENTS, *GROUPS])
        raise ValueError(f"unknown experiment {name!r}; choose from {choices}, or FILE.py:NAME")
    members = [EXPERIMENTS[member] for member in GROUPS[name]]
    wanted = [one for one in members if not tasks or set(tasks) & set(one.tasks)]
    if tasks and len({one.default_scale for one in wanted}) > 1:
        raise ValueError(
            f"those tasks have different scales; run {' and '.join(GROUPS[name])} apart"
        )
    return wanted or members[-1:]
