"""Against release 0.1. All in release_0_1/ was written by that code, or read off it."""

import csv
import functools
import importlib
import inspect
import json
import shutil
from pathlib import Path

import pytest
import torch
import typer.main

from sewa.bench.cli import app
from sewa.bench.experiments import find_experiments
from sewa.bench.plan.variants import check_keys
from sewa.bench.records import RecordFolder
from sewa.bench.records.loading import load_views
from sewa.methods import Recorder, average

RELEASE = Path(__file__).with_name("release_0_1")
MODULES, COMMANDS = (
    json.loads((RELEASE / f"{n}.json").read_text()) for n in ("modules", "commands")
)
SINE = Path("results/run-Sine")


def accepts(function, old):
    """Calls with all of the old arguments, and with only the required ones, by name and place."""
    signature = inspect.signature(function)
    names = [name for name in old.split() if not name.startswith("*")]
    for given in (names, [name for name in names if not name.endswith("=")]):
        signature.bind(**{name.rstrip("="): None for name in given})
    kinds = {name: parameter.kind for name, parameter in signature.parameters.items()}
    names = [name.rstrip("=") for name in names]
    placed = [name for name in names if kinds.get(name) != inspect.Parameter.KEYWORD_ONLY]
    free = [name for name in kinds if kinds[name] == inspect.Parameter.POSITIONAL_OR_KEYWORD]
    return free[: len(placed)] == placed


def test_every_module_path_imports_and_every_name_takes_its_arguments():
    broken = []
    for module, names in MODULES.items():
        imported = importlib.import_module(module)
        for name, parameters in names.items():
            try:
                found = functools.reduce(getattr, name.split("."), imported)
                assert parameters is None or accepts(found, parameters), "the order changed"
            except (AttributeError, TypeError, AssertionError) as error:
                broken.append(f"{module}.{name}: {error}")
    assert not broken, "\n".join(broken)


def test_a_moved_module_is_the_same_module():
    import sewa.methods

    for old, new in {
        "methods.pool": "methods.core.pool",
        "bench.backends.local": "bench.run.backends.local",
    }.items():
        assert importlib.import_module(f"sewa.{old}") is importlib.import_module(f"sewa.{new}")
    assert sewa.methods.registry.METHODS["sewa"] is sewa.methods.sewa.SeWA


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
@pytest.mark.parametrize(("page", "made"), [("averaging", "mean.pt"), ("plugins", "run-Sine")])
def test_its_documented_programs_run(follow, no_figures, page, made):
    follow(RELEASE / "docs" / f"{page}.md")
    assert list(Path().rglob(made))


@pytest.fixture
def stored(no_figures):
    shutil.copytree(RELEASE / "stored", Path(), dirs_exist_ok=True)


def test_its_records_open_whole_without_their_plugins(sewa, stored, records):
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


def test_a_run_confirms_its_records_and_computes_nothing(sewa, stored, follow, inline, numbers):
    before = numbers("results")
    follow(RELEASE / "docs/plugins.md", run=False)
    sewa("run my_task.py:Sine --seeds 1 --methods sgd,my_method.py:Tournament --out results")
    view = next(view for view in load_views(SINE) if not view.overrides)
    assert (len(view.records), view.stale, inline, numbers("results")) == (9, [], [], before)
    assert all(record["code"]["engine"] == "v1" for record in view.records)


def test_a_run_shows_which_of_its_records_are_stale(sewa, stored, follow, inline):
    follow(RELEASE / "docs/plugins.md", run=False)
    Path("my_task.py").write_text(
        Path("my_task.py").read_text().replace(".item()", ".item() + 100")
    )
    sewa("run my_task.py:Sine --seeds 1 --methods sgd --out results")
    view = next(view for view in load_views(SINE) if not view.overrides)
    assert [round(record["metrics"]["loss"]) for record in view.records] == [100]
    assert len(view.stale) == 8


def test_a_value_that_it_filed_off_the_grid_gets_a_table_apart(stored):
    found = {str(view.overrides): view.values("K") for view in load_views(Path("results/table3"))}
    assert found == {"{}": [10], "{'K': 33}": [33]}


def test_its_recorded_pool_and_its_manifest_are_understood(sewa, stored):
    assert Recorder("recorded", k=3).steps == [2, 3, 4]
    assert average("recorded", "all").state_dict == torch.load("mean.pt") == {"weight": 3}
    sewa("average recorded --method all -k 1 -o mean.pt")  # known as an earlier average: no --force
    assert torch.load("mean.pt") == {"weight": 4}
