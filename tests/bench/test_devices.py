"""What a GPU needs, as far as a CPU can show it."""

from pathlib import Path

import gpu_check
import pytest
import torch
from torch import nn

from sewa.bench.engine.batches import Batches
from sewa.bench.run.backends import gpus, slurm
from sewa.methods.core.layout import Layout

pytestmark = pytest.mark.usefixtures("no_figures")
NEWS = "run agnews --scale smoke --seeds 1 --methods sgd --set steps=10"


def test_a_layout_follows_tensors_that_move_to_other_memory():
    model = nn.LSTM(2, 3)
    model.register_buffer("carried", torch.zeros(2))
    layout = Layout.of(model)
    for parameter in model.parameters():  # as flatten_parameters does on a GPU
        parameter.data = parameter.data.clone()
    model.carried = torch.ones(2)
    assert layout.read()[-2:].tolist() == [1, 1]
    layout.write(torch.full((layout.size,), 7.0))
    assert all((tensor == 7).all() for tensor in model.state_dict().values())


def test_precision_is_shown_and_recorded_and_has_its_own_runs(sewa, inline, records):
    assert "training on cpu in float32" in sewa(NEWS).err
    assert "Trained on cpu in bfloat16" in " ".join(
        sewa(NEWS, "--set precision=bfloat16").out.split()
    )
    narrow, wide = records()
    assert (narrow["precision"], narrow["run"] != wide["run"]) == ("bfloat16", True)
    assert wide["metrics"]["loss"] != narrow["metrics"]["loss"]
    assert wide["metrics"]["loss"] == pytest.approx(narrow["metrics"]["loss"], rel=0.05)
    assert (
        "Stale" not in sewa(NEWS.replace("run", "sweep"), "--grid precision=float32,bfloat16").out
    )


def test_compiling_is_recorded_and_trains_the_compiled_model(sewa, inline, records, monkeypatch):
    calls = []
    monkeypatch.setattr(
        torch,
        "compile",
        lambda model: model.register_forward_hook(lambda *_: calls.append(1)) and model,
    )
    sewa(NEWS, "--set compile=true")
    assert (len(calls), records()[0]["params"]["compile"]) == (10, True)


def test_paper_scale_on_a_cpu_comes_with_a_warning(sewa, inline):
    tiny = "--data generated --set steps=1 --set width=8 --set vocabulary=16 --set device=cpu"
    errors = sewa("run agnews --scale paper --seeds 1 --methods sgd", tiny).err
    assert "agnews at paper scale is meant for a GPU" in errors


def test_each_worker_gets_a_gpu_of_its_own(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    given = [gpus.environment(slot, gpus.visible()) for slot in range(3)]
    assert [one["CUDA_VISIBLE_DEVICES"] for one in given] == ["3", "5", "3"]


def test_batches_that_are_made_ahead_are_the_same():
    task = gpu_check.loaded(
        "agnews", gpu_check.resolve("agnews", "sgd", "smoke", [], {}).task, "cpu", None
    )
    ahead = Batches(task, 0, ahead=True)
    for step in (1, 2, 3, 1, 9):
        torch.testing.assert_close(ahead.at(step), task.training_batch(step, 0))


def test_a_job_script_asks_for_what_was_set_and_no_more(monkeypatch):
    scripts = []

    def submit(executor, *work):
        scripts.append(executor._make_submission_file_text("", ""))

    monkeypatch.setattr(slurm.submitit.SlurmExecutor, "affinity", lambda *_: 2)
    monkeypatch.setattr(slurm.submitit.SlurmExecutor, "map_array", submit)
    job = plan_one_job()
    slurm._submit(slurm.SlurmSettings(gres="gpu:a100:1", constraint="a|b"), "name", [job], [Path()])
    assert {"#SBATCH --gres=gpu:a100:1", "#SBATCH --constraint='a|b'"} <= set(
        scripts[0].splitlines()
    )
    assert "wckey" not in scripts[0]


def plan_one_job():
    from sewa.bench.plan.cells import jobs_for, plan
    from sewa.bench.plan.options import Options, ad_hoc

    return jobs_for(plan(Options(scale="smoke", seeds=1).requests(ad_hoc("twins-convex"))[0]))[0]


def test_the_gpu_check_fails_without_a_gpu_and_notices_a_wrong_number(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit, match="no GPU"):
        gpu_check.main([])
    monkeypatch.setattr(gpu_check, "METHODS", ("ema", "sewa:M=2"))
    gpu_check.main(["ptb"], "cpu", "smoke")
    assert "ptb: 0 problems" in capsys.readouterr().out
    monkeypatch.setattr(gpu_check, "loss_of", lambda *arguments: 2.0 if 3 in arguments else 1.0)
    with pytest.raises(SystemExit, match="ptb, ema, resumed"):
        gpu_check.main(["ptb"], "cpu", "smoke")


def test_a_dry_run_counts_downloads_and_small_scale_needs_no_imagenet(sewa):
    assert "imagenette2-160.tgz, about 0.1 GB" in " ".join(
        sewa("reproduce figure6 --dry-run").out.split()
    )
    assert "about 170 GB" in " ".join(sewa("reproduce figure6 --scale paper --dry-run").out.split())
