import shlex
from pathlib import Path

import pytest

from sewa.bench.records.loading import load_views
from sewa.bench.report.commands import rebuild_command

RESULTS = Path(__file__).parents[3] / "results"


@pytest.mark.parametrize(
    ("name", "commands"),
    [
        ("table2", ["make table2 SEEDS=10", "make table2 SEEDS=10 DATA=d4rl-policies"]),
        ("trial-rank", ["make trial-rank"]),
        ("table4", ["make table4 SCALE=medium"]),
    ],
)
def test_a_command_names_only_what_differs_from_the_defaults(name, commands):
    assert [rebuild_command(view) for view in load_views(RESULTS / name)] == commands


def test_the_command_gives_the_same_records(sewa, inline, no_figures):
    sewa(
        "reproduce table2 --scale smoke --seeds 4-5 --tasks hopper-medium",
        "--methods sgd,lawa --set K=3 --out first",
    )
    (view,) = load_views(Path("first/table2"))
    _, name, *variables = shlex.split(rebuild_command(view))
    options = [variable.partition("=") for variable in variables]
    sewa(
        "reproduce", name, *(f"--{key.lower()} {value}" for key, _, value in options), "--out again"
    )
    (again,) = load_views(Path("again/table2"))
    assert [one["key"] for one in again.records] == [one["key"] for one in view.records]


def test_a_run_that_no_experiment_declares_has_no_command(sewa, inline, no_figures):
    sewa("run twins-convex --scale smoke --seeds 1 --methods sgd --out out")
    (folder,) = Path("out").glob("run-*")
    assert rebuild_command(load_views(folder)[0]) == ""
