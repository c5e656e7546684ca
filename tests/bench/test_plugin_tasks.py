"""What the benchmark makes of a task that a user wrote."""

import os
from pathlib import Path

import pytest

from sewa.bench import load_export, load_results

pytestmark = pytest.mark.usefixtures("no_figures", "inline")
TASK = """
from sewa.bench.engine.conformance import Regression
from sewa.tasks.base import DataInfo, Evaluation

class Mine(Regression):
    presets = {"small": {"steps": 10, "k": 5}}

    def describe_data(self):
        return DataInfo("mine", "my-data", "1", "")

    def chance(self):
        return CHANCE

    def evaluate(self, model, seed):
        return Evaluation({"accuracy": ACCURACIES[seed]})
"""
STUDY = """
from sewa.bench import Experiment, Tuning
STUDY = Experiment("mine", "", ("mine.py:Mine",), ("sgd",), tuning=Tuning({"lr": (0.1, 0.2)}))
"""


def write_task(accuracies, chance=None):
    Path("mine.py").write_text(f"ACCURACIES, CHANCE = {accuracies}, {chance or {}}{TASK}")


def test_a_run_that_ends_at_chance_is_a_failed_cell(sewa):
    write_task([91.2, 66.0, 10.4], {"accuracy": 10})
    outcome = sewa("run mine.py:Mine --methods sgd", fails=True)
    assert "seed 2: it ends at chance" in outcome.err
    assert load_results()["accuracy"].tolist() == [91.2, 66.0]


def test_its_accuracy_is_not_called_a_percentage(sewa):
    write_task([0.4412])
    out = sewa("run mine.py:Mine --methods sgd --seeds 1").out
    assert ("0.4412" in out, "(%)" in out) == (True, False)


def test_tuning_on_a_metric_that_it_lacks_is_refused_before_training(sewa, inline):
    write_task([0.5])
    Path("study.py").write_text(STUDY)
    error = sewa("reproduce study.py:STUDY", fails=True).err
    assert "has no metric validation_loss to tune on; it has accuracy" in error
    assert not inline


@pytest.fixture
def export(sewa):
    write_task([0.5])
    sewa("run mine.py:Mine --methods sgd --seeds 1")
    command = "export results/local --task mine.py:Mine --method sgd -o"
    return lambda output, fails=False: sewa(command, output, fails=fails)


def test_its_export_loads_from_another_folder(export):
    export("weights/last.pt")
    os.chdir("results")
    task, _ = load_export("../weights/last.pt")
    assert type(task).__name__ == "Mine"


def test_an_export_in_an_unknown_format_is_refused(export):
    assert "must end in" in export("w.onnx", fails=True).err
    assert not list(Path().glob("w.onnx*"))


@pytest.mark.parametrize("name", ["w.pt", "w.safetensors"])
def test_an_export_that_cannot_be_written_says_so_in_one_line(export, name):
    assert len(export(f"mine.py/{name}", fails=True).err.splitlines()) == 1
