import subprocess
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import pytest

from sewa.bench.experiments import EXPERIMENTS, GROUPS
from sewa.bench.experiments.leaderboard import TUNED_GRID
from sewa.bench.experiments.tuned import TUNED
from sewa.bench.plan.cells import plan
from sewa.bench.plan.options import Options
from sewa.bench.plan.variants import resolve
from sewa.bench.records.folder import RecordFolder
from sewa.bench.records.views import View
from sewa.bench.run.runner import missing_cells

ROOT = Path(__file__).parents[2]
FEW_STEPS = "--set steps=6 --set k=4 --set K=2 --set stride=1"
SHORTER = {
    **dict.fromkeys(("slrla", "lookahead", "ptb", "leaderboard-supervised"), FEW_STEPS),
    "tuning-supervised": f"{FEW_STEPS} --set twa.lr=0.02",
    **dict.fromkeys(("figure5", "figure7"), f"{FEW_STEPS} --set spacing=2"),
    "tuning-vit": "--set twa.lr=0.002",
    "tuning-table12": "--set twa.lr=0.002",
    "tuning-slrla": FEW_STEPS,
    "tuning-sewa": "--set t=1",
}


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_every_experiment_plans_at_every_scale_and_runs_at_smoke(
    sewa, inline, records, no_figures, name
):
    experiment = EXPERIMENTS[name]
    for scale in ("paper", "small"):
        assert plan(Options(scale=scale, seeds=1).requests(experiment)[0], check_data=False)
    # One task stands for the rest where they differ only in their data.
    tasks = (
        experiment.tasks[:1]
        if name.startswith("tuning") or "hopper-medium" in experiment.tasks
        else experiment.tasks
    )
    tasks = [
        task for task in tasks if task.replace("cifar100", "cifar10") not in set(tasks) - {task}
    ]
    sewa(
        f"reproduce {name} --scale smoke --seeds 1 --tasks {','.join(tasks)}", SHORTER.get(name, "")
    )
    found = {(record["task"], record["method"]) for record in records()}
    assert found == {(task, method) for task in tasks for method in experiment.methods}


@pytest.mark.parametrize("name", ["table2", "networks"])
def test_make_takes_any_experiment_or_group_as_a_target(name):
    assert name in {*EXPERIMENTS, *GROUPS}
    planned = subprocess.check_output(["make", "--dry-run", "-C", ROOT, name], text=True)
    assert f"sewa reproduce '{name}'" in planned


@pytest.mark.parametrize("part", [one for one in EXPERIMENTS.values() if one.part_of])
def test_a_part_of_an_experiment_has_its_runs_and_nothing_of_its_own(part):
    whole = EXPERIMENTS[part.part_of]
    ours, theirs = (
        [cell.header["key"] for cell in plan(Options(scale="smoke").requests(one)[0])]
        for one in (part, whole)
    )
    assert ours == theirs
    assert all(claim in whole.claims for claim in part.claims)
    assert all(figure in whole.figures for figure in part.figures)


def test_the_committed_results_are_under_30_mb():
    kept = ("*/*.jsonl.gz", "*/*.json", "**/*.md", "**/*.png")
    files = {path for pattern in kept for path in (ROOT / "results").glob(pattern)}
    local = ROOT / "results/local"
    assert 1e6 < sum(path.stat().st_size for path in files if local not in path.parents) < 30e6


def test_the_published_table_3_has_the_inconsistencies_that_the_notes_name():
    view = View(table3 := EXPERIMENTS["table3"], [])
    rows = [{"task": task, "K": K} for task in table3.tasks for K in table3.grid["K"]]
    ema, sewa = (
        [view.published(r | {"method": m}, "return") for r in rows] for m in ("ema", "sewa")
    )
    assert sum(a > b for a, b in zip(ema, sewa, strict=True)) == 3
    assert view.published({"method": "swa", "K": 50}, "return") == pytest.approx(3266.9, abs=0.05)


def test_tuned_settings_are_the_best_in_the_committed_records():
    best, records = {}, []
    for name in (*GROUPS["tuning"], *GROUPS["tuning-medium"]):
        records += RecordFolder(ROOT / "results" / name).records()
    losses = defaultdict(list)
    for record in records:
        place = record["task"] + ("/medium" if record["scale"] == "medium" else "")
        (setting,) = record["point"].items()
        losses[place, setting].append(record["metrics"]["validation_loss"])
    for place, (key, value) in sorted(losses, key=lambda tried: -fmean(losses[tried])):
        best.setdefault(place, {})[key] = value
    assert best == TUNED
    assert {key for own in best.values() for key in own} == set(TUNED_GRID)


def test_the_committed_table_2_leaves_nothing_to_do():
    cells = plan(Options(seeds=10).requests(EXPERIMENTS["table2"])[0])
    assert len(cells) == 360
    assert not missing_cells(cells, RecordFolder(ROOT / "results/table2"))


@pytest.mark.parametrize("name", GROUPS["networks"])
def test_at_medium_scale_curves_have_ten_points_and_sewa_sees_fewer_examples_than_training(name):
    experiment = EXPERIMENTS[name]
    request = Options(scale="medium").requests(experiment)[0]
    medium, layers = request.experiment, [request.experiment.settings]
    assert medium.seeds >= 3
    for task in medium.tasks:
        for method in medium.methods:
            resolve(task, method, "medium", layers, {})  # the windows fit
        sewa = resolve(task, "sewa", "medium", layers, {})
        protocol, training = sewa.protocol, sewa.task.steps * sewa.task.batch_size
        assert protocol.windows * sewa.method.max_iteration * protocol.select_batch <= training
        if any(figure.kind == "lines" for figure in medium.figures):
            assert protocol.windows >= 10
            assert len(medium.grid.get("K", [0])) == (3 if name in ("figure3", "figure4") else 1)


def test_the_check_of_iterations_starts_from_those_of_the_figures():
    usual, tenfold = EXPERIMENTS["iterations"].grid["max_iteration"]
    for task in EXPERIMENTS["iterations"].tasks:
        assert resolve(task, "sewa", "medium", [], {}).method.max_iteration == usual == tenfold / 10


def test_the_confirmation_runs_on_both_sources_of_data_unless_one_is_named():
    sources = [
        [request.data for request in options.requests(EXPERIMENTS["confirm"])]
        for options in (Options(), Options(data="d4rl"))
    ]
    assert sources == [["builtin", "d4rl-policies"], ["d4rl"]]


@pytest.mark.parametrize("scale", ["small", "medium", "paper"])
def test_table_4_leaves_a_choice_at_every_k_and_starts_swa_after_the_last_drop(scale):
    table4 = EXPERIMENTS["table4"].at(scale)
    swa = resolve("cifar100-vgg", "swa", scale, [table4.settings], {})
    assert swa.protocol.k > max(table4.grid["K"])
    assert swa.method.start > max(swa.task.drops)


@pytest.mark.parametrize("name", ["figure3", "figure4", "figure5", "figure6", "figure7", "table5"])
def test_a_curve_has_ten_points_or_more_at_its_default_scale(name):
    experiment = EXPERIMENTS[name]
    assert experiment.at(experiment.default_scale).settings["windows"] >= 10
