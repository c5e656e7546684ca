"""What a GPU needs, as far as a CPU can show it."""

from unittest.mock import Mock

import gpu_check
import pytest
import torch
from torch import nn

from sewa.bench.engine.batches import Batches
from sewa.bench.plan.variants import resolve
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
    out = sewa(NEWS, "--set precision=bfloat16").out
    assert "Trained on cpu in bfloat16" in " ".join(out.split())
    narrow, wide = records()
    assert narrow["precision"] == "bfloat16"
    assert narrow["run"] != wide["run"]


def test_a_sweep_over_precision_gives_close_losses_and_nothing_stale(sewa, inline, records):
    out = sewa(NEWS.replace("run", "sweep"), "--grid precision=float32,bfloat16").out
    assert "Stale" not in out
    losses = {record["precision"]: record["metrics"]["loss"] for record in records()}
    assert losses["float32"] != losses["bfloat16"]
    assert losses["float32"] == pytest.approx(losses["bfloat16"], rel=0.05)


def test_compiling_is_recorded_and_trains_the_compiled_model(sewa, inline, records, monkeypatch):
    calls = []

    def count_calls(model):
        model.register_forward_hook(lambda *_: calls.append(1))
        return model

    monkeypatch.setattr(torch, "compile", count_calls)
    sewa(NEWS, "--set compile=true")
    assert len(calls) == 10
    assert records()[0]["params"]["compile"] is True


def test_paper_scale_on_a_cpu_comes_with_a_warning(sewa, inline):
    tiny = "--data generated --set steps=1 --set width=8 --set vocabulary=16 --set device=cpu"
    errors = sewa("run agnews --scale paper --seeds 1 --methods sgd", tiny).err
    assert "agnews at paper scale is meant for a GPU" in errors


def test_batches_that_are_made_ahead_are_the_same():
    settings = resolve("agnews", "sgd", "smoke", [], {}).task
    task = gpu_check.loaded("agnews", settings, "cpu", None)
    ahead = Batches(task, 0, ahead=True)
    for step in (1, 2, 3, 1, 9):
        torch.testing.assert_close(ahead.at(step), task.training_batch(step, 0))


def test_the_gpu_check_fails_without_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit, match="no GPU"):
        gpu_check.main([])


def test_the_gpu_check_finds_no_problem_between_two_cpu_runs(monkeypatch, capsys):
    monkeypatch.setattr(gpu_check, "METHODS", ("ema", "sewa:M=2"))
    gpu_check.main(["ptb"], "cpu", "smoke")
    assert "ptb: 0 problems" in capsys.readouterr().out


def test_the_gpu_check_notices_a_wrong_number_and_outlives_a_lack_of_memory(monkeypatch, capsys):
    def wrong_after_resuming(name, method, device, stop=None):
        return 2.0 if stop else 1.0

    monkeypatch.setattr(gpu_check, "loss_of", wrong_after_resuming)
    monkeypatch.setattr(gpu_check, "worker_problems", lambda name, device: [])
    monkeypatch.setattr(gpu_check, "examples_per_second", Mock(side_effect=torch.OutOfMemoryError))
    with pytest.raises(SystemExit, match="problems"):
        gpu_check.main(["ptb", "agnews"], "cpu", "smoke")
    assert "agnews, ema, resumed" in capsys.readouterr().out
