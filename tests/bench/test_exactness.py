import json
import os
import platform
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from other_cpus import KERNELS

from sewa.bench import load_export
from sewa.bench.engine.trainer import WEIGHT_GRID
from sewa.bench.records.loading import load_views
from sewa.bench.report.conclusions import agreement

RESULTS = Path(__file__).parents[2] / "results"
RUN = "run hopper-medium --scale smoke --seeds 1"
AMPLIFIERS = "sewa:t=0.1,twa,newton,search,slrla-code,lookahead:alpha=0.3"
LONGER = "transitions=3000 steps=600 width=48 horizon=300 max_iteration=60 budget=12 newton.rank=8"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="those kernels are x86's")
def test_another_cpus_kernels_give_equal_episodes(sewa, inline, no_figures, numbers):
    command = f"{RUN} --methods sgd,swa,ema,lawa,random,sewa,{AMPLIFIERS}"
    command += "".join(f" --set {setting}" for setting in LONGER.split())
    sewa(command, "--out ours")
    environment = os.environ | KERNELS["sse"] | {"SEWA_CACHE": "their-cache"}
    other = [sys.executable, "-m", "sewa.bench", *command.split(), "--out", "theirs"]
    subprocess.run(other, env=environment, check=True, capture_output=True)
    assert len(numbers("ours")) == 12
    assert numbers("theirs") == numbers("ours")


def test_float64_is_the_default_and_keeps_the_weights_on_their_grid(sewa, inline, no_figures):
    sewa(RUN, "--methods sgd")
    assert (
        "differ"
        not in sewa("export results/local --task hopper-medium --method sgd -o last.pt").err
    )
    _, model = load_export("last.pt")
    for weights in model.parameters():
        assert weights.dtype == torch.float64
        assert not (weights % WEIGHT_GRID).any()


def test_behaviour_cloning_still_trains_in_float32(sewa, inline, no_figures, records):
    sewa(RUN.replace("run", "sweep"), "--methods sewa --grid precision=float32,float64")
    swept = [record for record in records() if record["method"] == "sewa"]
    single, double = (record["metrics"]["validation_loss"] for record in swept)
    assert [record["precision"] for record in swept] == ["float32", "float64"]
    assert single == pytest.approx(double, rel=0.01)


def test_a_task_that_has_not_opted_in_refuses_float64(sewa):
    refusal = sewa("run agnews --scale smoke --set precision=float64", fails=True)
    assert "News can't train in float64" in refusal.err


def test_verify_trains_again_and_names_a_record_that_differs(sewa, steps, no_figures, records):
    sewa(RUN, "--methods sgd,lawa")
    cached = sorted(Path("cache").glob("[ro]*/*"))
    steps.clear()
    assert "2 of 2 records are the same" in sewa("verify").out
    assert (len(steps), sorted(Path("cache").glob("[ro]*/*"))) == (120, cached)

    lawa, sgd = records()
    lawa["episodes"][0] += 0.001
    path = Path("results/local/run-hopper-medium/records.jsonl")
    path.write_text(f"{json.dumps(lawa)}\n{json.dumps(sgd)}\n")
    line = f"lawa, seed 0, return {lawa['metrics']['return']}: differs in episodes"
    assert line in sewa("verify", fails=True).out
    assert "1 of 1 records" in sewa("verify --at method=sgd --at seed=0").out


def test_table2_says_whether_its_numbers_are_the_committed_ones():
    (view,) = (view for view in load_views(RESULTS / "table2") if "builtin-v2" in view.data)
    first, *others = (record for record in view.records if record["seed"] < 3)
    assert agreement(replace(view, records=[first, *others])).startswith("All 108 records equal")
    changed = first | {"episodes": first["episodes"][::-1]}
    assert agreement(replace(view, records=[changed, *others])).startswith("Only 107 of 108")
