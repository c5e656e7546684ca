"""A table holds one experiment, and says how many seeds are behind each number."""

import csv
import json
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from sewa.bench.experiments import EXPERIMENTS
from sewa.bench.records.folder import RecordFolder
from sewa.bench.records.loading import load_views

pytestmark = pytest.mark.usefixtures("no_figures", "inline", "sine")
FOLDER = Path("results/local/run-Sine")
SINE = "run my_task.py:Sine --methods sgd"
TABLE = "reproduce table2 --scale smoke --seeds 2"


@pytest.fixture
def sine(follow):
    follow(Path(__file__).parents[3] / "docs/plugins.md", run=False)
    edit("my_task.py", '"steps": 300', '"steps": 60')


def edit(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new))


def table(name, view="small-sine-v1", folder=FOLDER):
    (path,) = folder.glob(f"{view}-{name}.csv")
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (".item()", ".item() + 100", "code of my_task.py:Sine"),
        ("def load(", "# no number changes\n    def load(", "code of my_task.py:Sine"),
    ],
)
def test_old_and_new_code_never_share_a_mean(sewa, records, old, new, reason):
    sewa(SINE, "--seeds 3")
    edit("my_task.py", old, new)
    out = sewa(SINE, "--seeds 1").out
    assert f"Stale, as the {reason} changed, and left out: 2 records" in out
    assert "seeds 1 to 2" in out
    (row,) = table("loss")
    assert (float(row["SGD"]), row["SGD (n)"]) == (records()[0]["metrics"]["loss"], "1")
    assert (len(records()), len(records(name="superseded.jsonl"))) == (3, 1)
    assert "Stale" in sewa("report").err

    command = out.partition("with the same --out: sewa ")[2].splitlines()[0]
    assert "Stale" not in sewa(*map(Path, shlex.split(command))).out
    assert table("loss")[0]["SGD (n)"] == "3"


def test_undoing_an_edit_makes_the_earlier_records_current_again(sewa, inline):
    sewa(SINE, "--seeds 3")
    before = table("loss")
    for old, new in [(".item()", ".item() + 100"), (".item() + 100", ".item()")]:
        edit("my_task.py", old, new)
        sewa(SINE, "--seeds 1")
    assert table("loss") == before
    assert len(inline) == 4


def test_a_run_of_one_cell_shows_the_other_tasks_and_methods_to_be_stale(sewa, monkeypatch):
    sewa(TABLE, "--tasks hopper-medium,walker2d-medium --methods sgd,lawa,random")
    monkeypatch.setitem(EXPERIMENTS, "table2", replace(EXPERIMENTS["table2"], settings={"K": 5}))
    sewa(TABLE, "--tasks hopper-medium --methods lawa")
    (view,) = load_views(Path("results/local/table2"))
    assert {record["params"].get("K") for record in view.records} == {None, 5}
    assert (len(view.records), len(view.stale)) == (6, 6)


def test_a_plugin_that_a_run_leaves_out_goes_stale_with_its_task(sewa):
    sewa("run my_task.py:Sine --seeds 2 --methods sgd,my_method.py:Tournament")
    Path("my_method.py").unlink()
    edit("my_task.py", ".item()", ".item() + 100")
    sewa(SINE, "--seeds 2")
    assert "Tournament" not in table("loss")[0]
    assert not list(FOLDER.glob("*-paired.csv"))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"device": "cuda"}, "device"),
        ({"precision": "bfloat16"}, "precision"),
        ({"fingerprint": "v2"}, "data"),
        ({"recipe": "other"}, "recipe"),
        ({"code": {"engine": "v2"}}, "code of engine"),
        ({"setup": "other"}, "code or settings"),
    ],
)
def test_joined_files_are_told_apart_without_a_run(sewa, records, change, reason):
    sewa(SINE, "--seeds 2")
    (FOLDER / "experiment.json").unlink()
    RecordFolder(FOLDER).add([records()[0] | change | {"seed": 7}], [], [])
    (view,) = load_views(FOLDER)
    assert [(stale.record["seed"], stale.reason) for stale in view.stale] == [(7, reason)]
    assert list(view.by_seed({}, "loss")) == [0, 1]


def test_a_repeated_record_changes_nothing(sewa, records):
    sewa(SINE, "--seeds 2")
    before = table("loss")
    path = FOLDER / "records.jsonl"
    path.write_text(path.read_text() + json.dumps(records()[1]))
    assert not sewa("report").err
    assert table("loss") == before
    sewa(SINE, "--seeds 2")
    assert len(records()) == 2


def test_two_records_that_disagree_are_named_and_the_first_counts(sewa, records):
    sewa(SINE, "--seeds 2")
    before = table("loss")
    RecordFolder(FOLDER).add([records()[1] | {"metrics": {"loss": 9.0}}], [], [])
    errors = sewa("report").err
    assert "twice with different numbers" in errors
    assert "sgd, seed 1)" in errors
    assert table("loss") == before
    sewa(SINE, "--seeds 2")
    assert len(records()) == 3
    assert table("loss") == before


def test_setting_an_axis_leaves_the_experiments_own_table_alone(sewa):
    command = "reproduce table9 --scale smoke --seeds 2 --tasks hopper-medium"
    sewa(command)
    page = Path("results/local/table9/smoke-builtin-v2.md")
    before = page.read_text()
    assert "with k=70" in sewa(command, "--set k=70").out
    assert page.read_text() == before


def test_a_setting_that_the_grid_overrules_is_refused(sewa):
    overruled = "reproduce table6 --scale smoke --set sewa.t=0.2"
    assert "the grid overrules sewa.t" in sewa(overruled, fails=True).err


def test_a_task_that_is_added_to_an_experiment_stays_out_of_its_claims(sewa):
    command = "reproduce table11 --scale smoke --seeds 2 --methods sgd --tasks"
    sewa(command, "hopper-medium,hopper-medium-expert")
    before = load_views(Path("results/local/table11"))[0].by_seed({}, "return")
    sewa(command, "walker2d-medium")
    assert load_views(Path("results/local/table11"))[0].by_seed({}, "return") == before


def test_every_form_of_every_table_carries_its_n_and_its_failures(sewa, records):
    edit("my_task.py", '"steps": 60', '"steps": 300')
    command = "run my_task.py:Sine --methods sgd,lawa --seeds 6 --set optimizer=sgd --set lr=0.16"
    out = sewa(command, fails=True).out
    survivors = [r["metrics"]["loss"] for r in records() if r["method"] == "sgd"]
    (means,) = table("loss", "*-set-??????")
    (paired,) = table("loss-paired", "*-set-??????")
    cost = table("cost", "*-set-??????")
    assert float(means["SGD"]) == pytest.approx(np.mean(survivors))
    assert [means["SGD (n)"], paired["LAWA (n)"], cost[0]["n"]] == ["4"] * 3
    assert [means["SGD (failed)"], paired["LAWA (failed)"], cost[0]["failed"]] == ["2"] * 3
    sewa("report")
    forms = [*FOLDER.glob("*.md"), *FOLDER.glob("*.tex"), FOLDER.with_name("report.html")]
    counts = [
        text.count("(n = 4, 2 failed)")
        for text in (out, *map(Path.read_text, forms))
        if "6 seeds" not in text
    ]
    # The terminal has two of the tables, and each has a LaTeX file of its own too.
    assert sorted(counts) == [1, 2, 2, 3, 5, 5, 5]


@pytest.mark.parametrize(
    "command",
    [
        "run ptb --scale smoke --methods sgd --set clip=0 --set lr=10000",
        f"{SINE} --set optimizer=sgd --set lr=1 --set steps=4",
    ],
)
def test_a_run_that_blows_up_and_stays_finite_is_a_failure(sewa, records, command):
    assert "blew up" in sewa(command, "--seeds 1", fails=True).err
    assert not records()


def test_a_record_says_how_many_checkpoints_it_holds(sewa, records):
    options = "--set steps=200 --set windows=4 --set K=10 --methods sgd,swa,lawa,all"
    out = sewa("run my_task.py:Sine --seeds 1", options).out
    held = {}
    for record in records():
        held.setdefault(record["method"], []).append(record["checkpoints"])
    assert held == {"sgd": [1] * 4, "swa": [0, 0, 0, 5], "lawa": [10] * 4, "all": [50] * 4}
    assert "SWA has averaged nothing up to step 150" in out


def test_names_neither_collide_nor_escape(sewa):
    edit("my_task.py", '{"loss":', '{"../test/loss":')
    Path("other.py").write_text(Path("my_method.py").read_text().replace("argmin", "argmax"))
    sewa("run my_task.py:Sine --seeds 1 --methods my_method.py:Tournament,other.py:Tournament")
    (row,) = table("*loss-??????")
    assert float(row["my_method.py:Tournament"]) != float(row["other.py:Tournament"])
    assert {path.parent for path in Path().rglob("*.csv")} == {FOLDER}


def test_one_method_runs_twice_under_labels_of_its_own(sewa, records):
    sewa("run my_task.py:Sine --seeds 1 --methods lawa,lawa:K=5,lawa:K=2:k=10 --set K=10")
    assert [len(record["selected"]) for record in records()] == [10, 2, 5]
    assert records()[1]["selected"] == [55, 60]
    assert {"LAWA", "LAWA, K = 5", "LAWA, K = 2, k = 10"} <= table("loss", "*")[0].keys()


def test_a_methods_name_takes_no_setting_that_changes_training(sewa):
    assert "no setting 'lr'" in sewa("run my_task.py:Sine --methods lawa:lr=1", fails=True).err


def test_a_tasks_own_metric_has_a_best_only_if_the_task_says_which_way(sewa):
    edit("my_task.py", '{"loss":', '{"f1":')
    page = FOLDER / "small-sine-v1.md"
    command = "run my_task.py:Sine --seeds 3 --methods sgd,lawa"
    sewa(command)
    assert "**" not in page.read_text()
    edit("my_task.py", "    presets", '    better = {"f1": "higher"}\n    presets')
    sewa(command)
    highest = max(float(table("f1")[0][name]) for name in ("SGD", "LAWA"))
    assert float(page.read_text().split("**")[1].split()[0]) == pytest.approx(highest, rel=1e-3)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"lr"', '"learning_rate"', "unknown setting 'learning_rate'"),
        ('"lr"', '"lookahed.k"', "did you mean lookahead.k"),
        ('"small"', '"smal"', "a preset for 'smal'"),
    ],
)
def test_a_slip_in_a_preset_is_an_error(sewa, old, new, cause):
    edit("my_task.py", old, new)
    assert cause in sewa(SINE, fails=True).err
