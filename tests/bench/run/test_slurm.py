"""Run by scripts/local_slurm.sh, and never on a cluster that happens to be there."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(
    "SEWA_LOCAL_SLURM" not in os.environ, reason="needs the local Slurm"
)
GATED = """
import os, time
from sewa.bench.engine.conformance import Regression

class Gated(Regression):
    presets = {"small": {"steps": 60, "k": 20, "max_iteration": 5}}

    def training_batch(self, step, seed):
        with open(f"seed{seed}.steps", "a") as log:
            print(step, file=log)
        while step == 30 and not os.path.exists("open"):
            time.sleep(0.1)
        return super().training_batch(step, seed)
"""
RUN = "run gated.py:Gated --methods sgd,ema,sewa --seeds 2"
SLURM = "--backend slurm --set slurm.partition=usual --set slurm.parallel=1 --set slurm.minutes=9"


def output(command):
    return subprocess.check_output(command.split(), text=True).split()


def steps(seed):
    path = Path(f"seed{seed}.steps")
    return list(map(int, path.read_text().split())) if path.exists() else []


def until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def test_an_array_is_throttled_survives_preemption_and_is_submitted_once(
    sewa, numbers, monkeypatch
):
    Path("gated.py").write_text(GATED)
    monkeypatch.setenv("SEWA_SNAPSHOT_SECONDS", "0")
    monkeypatch.setenv("SEWA_CACHE", "a cache")
    command = [sys.executable, "-m", "sewa.bench", *f"{RUN} {SLURM} --out slurm".split()]
    first = subprocess.Popen(command)
    until(lambda: 30 in steps(0))
    assert sorted(output("squeue -h -r -o %t,%l")) == ["PD,9:00", "R,9:00"]
    first.kill()
    first.wait()

    second = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    assert "submitted 0 jobs, and attached to 2" in next(x for x in second.stderr if "Slurm" in x)
    (running,) = output("squeue -h -t R -o %i")
    output("srun --partition urgent --cpus-per-task 2 true")
    assert "Restarts=1" in output(f"scontrol show job {running}")
    Path("open").touch()
    # Slurm holds a requeued job back for two minutes.
    until(lambda: not subprocess.call(["scontrol", "update", f"JobId={running}", "StartTime=now"]))
    second.communicate(timeout=300)
    assert second.returncode == 0
    assert steps(0) == [*range(1, 31), *range(30, 61)]

    monkeypatch.setenv("SEWA_CACHE", "other")
    sewa(RUN, "--out local")
    assert numbers("slurm") == numbers("local")


def test_a_refusal_is_one_line_and_leaves_nothing_queued(sewa):
    error = sewa("run twins-convex --backend slurm --set slurm.partition=none", fails=True).err
    assert "Slurm refused the jobs" in error
    assert not output("squeue -h")
