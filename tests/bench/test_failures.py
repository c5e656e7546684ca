import errno
import subprocess
import sys
from pathlib import Path

import pytest

from sewa.bench.run import cache
from sewa.tasks.storage import cache_folder, lock

pytestmark = pytest.mark.usefixtures("no_figures")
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


def test_a_killed_job_is_a_failed_cell_and_the_others_finish(sewa, records):
    Path("fragile.py").write_text(FRAGILE)
    Path("broken").touch()
    command = "run fragile.py:Fragile --methods sgd --seeds 4 --workers 2"
    outcome = sewa(command, fails=True)
    assert "seed 1: killed by SIGKILL" in outcome.err
    assert "some failed" in outcome.out
    assert [record["seed"] for record in records()] == [0, 2, 3]
    (failure,) = records(name="failures.jsonl")
    assert Path("results/local/run-Fragile", failure["log"]).exists()
    Path("broken").unlink()
    sewa(command)
    assert (len(records()), records(name="failures.jsonl")) == (4, [])


def test_a_method_that_diverges_fails_alone(sewa, inline, records):
    outcome = sewa(RUN, "--methods sgd,polyak --set polyak.lr=1e30", fails=True)
    assert "polyak, seed 0: FloatingPointError: training diverged" in outcome.err
    assert {record["method"] for record in records()} == {"sgd"}


@pytest.mark.parametrize("stride", [1, 2])
def test_a_damaged_cache_changes_no_number(sewa, inline, numbers, stride):
    command = f"{RUN} --set k=40 --set stride={stride}"
    sewa(command, "--out whole")
    for path in cache_folder().rglob("*"):
        if path.is_file() and path.suffix != ".checksums":
            content = path.read_bytes()
            path.write_bytes(
                content[: len(content) // 2] + b"rot" + content[len(content) // 2 + 3 :]
            )
    sewa(command, "--out damaged")
    assert numbers("damaged") == numbers("whole")


def test_a_full_disk_costs_no_finished_result(sewa, inline, records, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    sewa(RUN, "--seeds 1")
    with monkeypatch.context() as patch:
        patch.setattr("sewa.bench.engine.snapshots.store", full)
        patch.setattr(Path, "write_text", full)
        assert "No space left" in sewa(RUN, fails=True).err
    assert len(records()) == 6
    inline.clear()
    sewa(RUN)
    assert (len(records()), inline) == (12, [])


def test_a_wandb_failure_costs_nothing(sewa, inline, records, monkeypatch):
    monkeypatch.setattr("sewa.bench.report.tracking.publish", lambda page: 1 / 0)
    assert "sewa publish" in sewa(RUN).err
    assert len(records()) == 12


def test_two_commands_share_a_cache_and_a_folder(sewa, records):
    command = [sys.executable, "-m", "sewa.bench", *RUN.split(), "--methods"]
    both = [subprocess.Popen([*command, methods]) for methods in ("sgd,sewa", "sewa,swa")]
    assert [process.wait() for process in both] == [0, 0]
    assert len(records()) == 6


def test_kills_at_random_moments_change_no_number():
    script = Path(__file__).parents[2] / "scripts" / "kill_test.py"
    run = f"{RUN} --seeds 2 --methods sgd,swa,ema,sewa,slrla --set steps=2500"
    command = [sys.executable, script, "--kills", "2", "--", *run.split()]
    assert "equal the unbroken run's" in subprocess.check_output(command, text=True)


def test_the_cache_keeps_to_its_limit_and_spares_what_is_in_use(sewa, inline, monkeypatch):
    sewa(RUN)
    (mine := cache_folder() / "data" / "survey.csv").write_text("mine")
    assert "runs" in sewa("cache").out
    held = cache.entries("runs")[0].path
    monkeypatch.setenv("SEWA_CACHE_GB", "0")
    with lock(held.name.split("-")[0]):
        sewa("cache --trim")
        assert [entry.path for entry in cache.entries("runs")] == [held]
        assert cache.entries("data")
        assert "another command" in sewa("cache --clear", fails=True).err
    sewa(RUN, "--seeds 3")
    assert [kind for kind in cache.KINDS if cache.entries(kind)] == ["outcomes"]
    sewa("cache --clear")
    assert not any(map(cache.entries, cache.KINDS))
    assert mine.read_text() == "mine"
