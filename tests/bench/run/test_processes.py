"""All that needs real processes, in one file, so that they share one server's imports."""

import os
import socket
from pathlib import Path

import kill_test
import pytest
import warm

pytestmark = pytest.mark.usefixtures("no_figures", "server")
RUN = "run hopper-medium --scale smoke --seeds 2"
FRAGILE = """
import os, signal
from sewa.bench.engine.conformance import Regression

class Fragile(Regression):
    presets = {"small": {"steps": 20}}

    def training_batch(self, step, seed):
        if seed == 1 and os.path.exists("broken"):
            os.kill(os.getpid(), signal.SIGKILL)
        return super().training_batch(step, seed)
"""
UNUSED_PARAMETER = """
import torch
from sewa.tasks.gpt.task import LanguageModel

class Unused(LanguageModel):
    def build_model(self):
        model = super().build_model()
        model.mask_token = torch.nn.Parameter(torch.zeros(3))
        return model
"""
PLUGIN = """
from dataclasses import dataclass
from sewa.methods import Selection, Selector

@dataclass(frozen=True)
class Oldest(Selector):
    count: int = 2

    def select(self, pool, objective, rng):
        return Selection.mean_of(range(0, self.count), len(pool))
"""


@pytest.fixture(scope="module")
def server():
    warm.start_server()


def test_a_killed_job_is_a_failed_cell_and_the_others_finish(sewa, records):
    Path("fragile.py").write_text(FRAGILE)
    Path("broken").touch()
    command = "run fragile.py:Fragile --methods sgd --seeds 4 --workers 2"
    outcome = sewa(command, fails=True)
    assert "seed 1: killed by SIGKILL" in outcome.err
    assert "(n = 3, 1 failed)" in outcome.out
    assert [record["seed"] for record in records()] == [0, 2, 3]
    (failure,) = records(name="failures.jsonl")
    assert Path("results/local/run-Fragile", failure["log"]).exists()
    Path("broken").unlink()
    sewa(command)
    assert len(records()) == 4
    assert not records(name="failures.jsonl")


def test_numbers_depend_neither_on_company_nor_on_workers(sewa, numbers, monkeypatch):
    sewa(RUN, "--methods slrla,newton,random,swa,ema,sewa,sgd --workers 2 --out all")
    monkeypatch.setenv("SEWA_CACHE", "other")
    sewa(RUN, "--methods sewa,swa --workers 1 --out few")
    assert all(numbers("all")[key] == value for key, value in numbers("few").items())


def test_a_plugin_sweeps_in_workers_and_its_report_needs_no_code(sewa, records):
    Path("mine.py").write_text(PLUGIN)
    sewa(
        "sweep twins-convex --scale smoke --seeds 1 --methods mine.py:Oldest",
        "--grid Oldest.count=1,3",
    )
    assert [len(record["selected"]) for record in records() if record["point"]] == [1, 3]
    Path("mine.py").unlink()
    sewa("report")
    assert "Oldest" in next(Path("results/local").glob("*/*.md")).read_text()


def test_two_commands_share_a_cache_and_a_folder(records):
    both = [
        warm.Command([*RUN.split(), "--methods", methods]) for methods in ("sgd,sewa", "sewa,swa")
    ]
    assert all(command.succeeds() for command in both)
    assert len(records()) == 6


def test_kills_at_random_moments_change_no_number(monkeypatch, capsys):
    monkeypatch.setattr(kill_test, "launch", warm.Command)
    kill_test.main(f"{RUN} --methods sgd,swa,ema,sewa,slrla --set steps=1200".split(), 2, seed=0)
    assert "equal the unbroken run's" in capsys.readouterr().out


def on_two_ranks(command):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    Path("main.py").write_text("import runpy; runpy.run_module('sewa.bench', run_name='__main__')")
    words = f"--nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port} main.py {command}"
    loopback = {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    return warm.Command(words.split(), os.environ | loopback, warm.torchrun)


def test_two_ranks_train_a_model_with_a_parameter_that_it_never_uses(records):
    Path("mine.py").write_text(UNUSED_PARAMETER)
    assert on_two_ranks("run mine.py:Unused --scale smoke --seeds 1 --methods sgd").succeeds()
    assert len(records()) == 1


def test_two_ranks_give_the_single_process_result(sewa, inline, records):
    run = (
        "run imagenet-vit,gpt --scale smoke --seeds 1 --methods sgd,swa,lawa,sewa,twa,lookahead "
        "--set max_iteration=20 --set twa.lr=0.01"
    )
    assert on_two_ranks(f"{run} --out two").succeeds()
    sewa(run, "--out one")

    for alone, spread in zip(records("one"), records("two"), strict=True):
        assert spread["params"] == alone["params"] | {"ranks": 2}
        assert spread["metrics"] == pytest.approx(alone["metrics"], rel=1e-3)
        assert spread.get("selected") == alone.get("selected")
        if alone["method"] == "sewa":
            expected = alone["details"]["probabilities"]
            assert spread["details"]["probabilities"] == pytest.approx(expected, abs=0.011)

    def curves(folder):
        return sorted(line["curve"] for line in records(folder, "curves.jsonl"))

    for alone, spread in zip(curves("one"), curves("two"), strict=True):
        assert dict(spread) == pytest.approx(dict(alone), rel=2e-3)
