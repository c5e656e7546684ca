"""Against earlier releases. All in releases/COMMIT/ was written by that code, or read off it."""

import csv
import json
import shutil
from itertools import product
from pathlib import Path

import pytest
import torch
import typer.main

from sewa.bench import load_export, load_results
from sewa.bench.cli import app
from sewa.bench.experiments import find_experiments
from sewa.bench.plan.variants import check_keys
from sewa.bench.records.folder import RecordFolder
from sewa.bench.records.loading import load_views
from sewa.methods import Recorder, RunningAverage, average

FIRST, RELEASE = (Path(__file__).parent / "releases" / commit for commit in ("ba73f56", "b00d27b"))
COMMANDS = json.loads((RELEASE / "commands.json").read_text())
SINE = Path("results/run-Sine")


def test_every_flag_setting_and_experiment_is_still_known():
    commands = typer.main.get_command(app).commands
    for command, flags in COMMANDS["flags"].items():
        assert set(flags) <= {flag for option in commands[command].params for flag in option.opts}
    for task, keys in COMMANDS["tasks"].items():
        check_keys([*keys, *COMMANDS["run"]], [task], [])
    for method, keys in COMMANDS["methods"].items():
        check_keys([f"{method}.{key}" for key in keys], [], [method])
    assert all(map(find_experiments, COMMANDS["experiments"]))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("release", "page", "made"),
    [
        *product(["b00d27b", "207dea7"], ["averaging"], ["mean.pt"]),
        *product(["b00d27b", "207dea7"], ["plugins"], ["run-Sine"]),
        *product(["b00d27b", "207dea7"], ["studies"], ["lawa.safetensors"]),
        ("207dea7", "training", "mean-*.pt"),
    ],
)
def test_the_documented_programs_of_a_release_run(follow, no_figures, release, page, made):
    follow(RELEASE.with_name(release) / "docs" / f"{page}.md")
    assert list(Path().rglob(made))


@pytest.fixture
def stored(no_figures):
    shutil.copytree(FIRST, Path(), dirs_exist_ok=True)


def test_format_1_records_open_whole_without_their_plugins(sewa, stored, records):
    for path in Path("results").iterdir():
        folder = RecordFolder(path)
        for name, read in {
            "records": folder.records,
            "curves": folder.curves,
            "failures": folder.failures,
        }.items():
            lines = records(path, f"{name}.jsonl")
            assert len(read()) == len(lines)
            assert all(
                (old | {"format": 2}).items() <= new.items()
                for old, new in zip(lines, read(), strict=True)
            )
    table = SINE / "small-sine-v1-loss.csv"
    (before,) = csv.DictReader(table.read_text().splitlines())
    assert "tale" not in sewa("report results").err
    (after,) = csv.DictReader(table.read_text().splitlines())
    assert before.items() <= after.items()


def test_a_run_confirms_format_1_records_and_computes_nothing(
    sewa, stored, follow, inline, numbers
):
    before = numbers("results")
    follow(FIRST / "plugins.md", run=False)
    sewa("run my_task.py:Sine --seeds 1 --methods sgd,my_method.py:Tournament --out results")
    view = next(view for view in load_views(SINE) if not view.overrides)
    assert (len(view.records), view.stale, inline, numbers("results")) == (9, [], [], before)
    assert all(record["code"]["engine"] == "v1" for record in view.records)


def test_a_run_shows_which_format_1_records_are_stale(sewa, stored, follow, inline):
    follow(FIRST / "plugins.md", run=False)
    Path("my_task.py").write_text(
        Path("my_task.py").read_text().replace(".item()", ".item() + 100")
    )
    sewa("run my_task.py:Sine --seeds 1 --methods sgd --out results")
    view = next(view for view in load_views(SINE) if not view.overrides)
    assert [round(record["metrics"]["loss"]) for record in view.records] == [100]
    assert len(view.stale) == 8


def test_a_value_that_format_1_filed_off_the_grid_gets_a_table_apart(stored):
    found = {str(view.overrides): view.values("K") for view in load_views(Path("results/table3"))}
    assert found == {"{}": [10], "{'K': 33}": [33]}


def test_a_pool_of_plain_state_dicts_and_its_manifest_are_understood(sewa, stored):
    assert Recorder("recorded", k=3).steps == [2, 3, 4]
    assert average("recorded", "all").state_dict == torch.load("mean.pt") == {"weight": 3}
    sewa("average recorded --method all -k 1 -o mean.pt")  # known as an earlier average: no --force
    assert torch.load("mean.pt") == {"weight": 4}


@pytest.fixture
def stored_by_b00d27b(no_figures, follow):
    shutil.copytree(RELEASE / "stored", Path(), dirs_exist_ok=True)
    follow(RELEASE / "docs/plugins.md", run=False)


def test_format_2_records_leave_nothing_to_compute(sewa, stored_by_b00d27b, inline, numbers):
    before = numbers("results")
    sewa("run my_task.py:Sine --seeds 2 --methods sgd,lawa --out results")
    assert (inline, numbers("results"), len(load_results("results"))) == ([], before, 4)


def test_an_export_with_a_note_of_format_1_gives_its_score(stored_by_b00d27b):
    task, model = load_export("lawa.safetensors")
    note = json.loads(Path("lawa.safetensors.json").read_text())
    assert task.evaluate(model, 0).metrics == pytest.approx(note["metrics"], rel=1e-4)


@pytest.mark.filterwarnings("ignore:.*first half of the run")
def test_a_pool_with_model_files_replaces_its_earlier_average(sewa, stored_by_b00d27b):
    from transformers import AutoModelForCausalLM

    sewa("average recorded --method latest -K 2 -o mean")
    assert AutoModelForCausalLM.from_pretrained("mean").transformer.ln_f.bias.tolist() == [2.5] * 2


@pytest.fixture
def stored_by_207dea7(no_figures):
    shutil.copytree(RELEASE.with_name("207dea7") / "stored", Path(), dirs_exist_ok=True)


def test_results_on_retired_data_stay_whole_and_apart_from_new_ones(
    sewa, stored_by_207dea7, inline
):
    (before,) = load_views(Path("results/run-hopper-medium"))
    sewa("run hopper-medium --scale smoke --seeds 2 --methods sgd --out results")
    old, new = load_views(Path("results/run-hopper-medium"))
    assert (old.records, old.stale, new.stale) == (before.records, [], [])
    assert (list(new.data), len(old.records), len(new.records)) == (["builtin-v2"], 4, 2)
    assert "no such record" in sewa("verify results --at data=builtin-v1", fails=True).err


def test_an_export_of_a_float32_policy_loads(stored_by_207dea7):
    task, model = load_export("policy.pt")
    torch.testing.assert_close(model.state_dict(), torch.load("policy.pt"), rtol=0, atol=0)
    recorded = json.loads(Path("policy.pt.json").read_text())["metrics"]["return"]
    assert task.evaluate(model, 0).metrics["return"] == pytest.approx(recorded, rel=0.1)


def test_running_means_of_format_1_give_their_mean_and_carry_on(sewa, stored_by_207dea7):
    """The one weight equalled the step, and the means cover steps 17 to 40."""
    assert average("means", "all").state_dict["weight"].item() == pytest.approx(28.5)
    model = torch.nn.Linear(1, 1, bias=False)
    running = RunningAverage("means", files=4, every=1)
    for step in range(41, 49):
        model.weight.data.fill_(step)
        running.update(model, step)
    running.save(model, 48)
    sewa("average means --method all -o mean.pt")  # its manifest of format 2 spares --force
    assert torch.load("mean.pt")["weight"].item() == pytest.approx(32.5)


def test_a_recorded_pool_of_format_1_gives_its_mean(stored_by_207dea7):
    assert average("recorded", "all").state_dict["weight"].item() == pytest.approx(39)
