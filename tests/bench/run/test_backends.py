"""What the back ends ask for, as far as that shows without a GPU or a cluster."""

import os
from functools import partial
from pathlib import Path

import pytest
import submitit
import torch

from sewa.bench.plan.cells import jobs_for, plan
from sewa.bench.plan.options import Options, ad_hoc
from sewa.bench.run.backends import gpus, local, slurm


def test_each_worker_gets_a_gpu_of_its_own(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    environments = [gpus.environment(slot, gpus.visible()) for slot in range(3)]
    assert [given["CUDA_VISIBLE_DEVICES"] for given in environments] == ["3", "5", "3"]


def test_a_job_script_asks_for_what_was_set_and_no_more(monkeypatch):
    scripts = []

    def submit(executor, *work):
        scripts.append(executor._make_submission_file_text("", ""))

    monkeypatch.setattr(submitit.SlurmExecutor, "affinity", lambda *_: 2)
    monkeypatch.setattr(submitit.SlurmExecutor, "map_array", submit)
    (request,) = Options(scale="smoke", seeds=1).requests(ad_hoc("twins-convex"))
    job = jobs_for(plan(request))[0]
    slurm._submit(slurm.SlurmSettings(gres="gpu:a100:1", constraint="a|b"), "name", [job], [Path()])
    (script,) = scripts
    assert "#SBATCH --gres=gpu:a100:1" in script.splitlines()
    assert "#SBATCH --constraint='a|b'" in script.splitlines()
    assert "wckey" not in script


@pytest.mark.parametrize("constraint", ["a100|v100", "[rack1|rack2]&(fast*2)"])
def test_slurms_own_syntax_for_constraints_is_taken(constraint):
    assert slurm.SlurmSettings(constraint=constraint).constraint == constraint


def test_a_worker_that_needs_no_gpu_sees_none(monkeypatch):
    monkeypatch.setattr(gpus, "visible", lambda: ["3"])
    monkeypatch.setattr(local, "START_METHOD", "fork")

    def note(name):
        Path(name).write_text(os.environ["CUDA_VISIBLE_DEVICES"])

    calls = [local.Call(partial(note, name), Path("log"), name == "gpu") for name in ("cpu", "gpu")]
    list(local.run_calls(calls, 1))
    assert (Path("cpu").read_text(), Path("gpu").read_text()) == ("", "3")
