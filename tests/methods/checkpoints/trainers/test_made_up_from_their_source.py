import json
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file
from saved import save, state
from torch import nn

from sewa.methods import average
from sewa.methods.checkpoints.series import open_series

pytestmark = pytest.mark.filterwarnings("ignore:.*first half of the run", "ignore:torch.distrib")


def order(folder="run"):
    series = open_series(folder)
    assert len({source.facts.trainer for source in series.sources}) == 1
    return series.newest.facts.trainer, [source.path.name for source in series.sources]


@pytest.mark.parametrize("name", ["style", "style_v2"])
def test_kohyas_final_file_is_the_newest(name):
    Path("run").mkdir()
    files = [f"{name}-000001.safetensors", f"{name}-000002.safetensors", f"{name}.safetensors"]
    for epoch, file in enumerate(files, 1):
        save_file(state(epoch), f"run/{file}", {"ss_epoch": str(epoch), "ss_steps": f"{epoch}00"})
    assert order() == ("kohya", files)


def test_mlx_lms_final_adapter_is_the_newest():
    save(json.dumps({"fine_tune_type": "lora", "iters": 250}), "run/adapter_config.json")
    files = ["0000100_adapters.safetensors", "0000200_adapters.safetensors", "adapters.safetensors"]
    for value, file in enumerate(files):
        save(state(value), f"run/{file}")
    assert order() == ("mlx-lm", files)


def test_ultralytics_half_precision_modules_hold_the_mean():
    def saved(value, epoch):
        layer = nn.Linear(1, 1, bias=False)
        layer.load_state_dict(state(value))
        return {"epoch": epoch, "model": None, "ema": nn.Sequential(layer).half(), "updates": 5}

    for epoch, value in enumerate((1, 2, 6)):
        for name in (f"epoch{epoch}.pt", "last.pt", "best.pt"):
            save(saved(value, epoch), f"run/{name}")
    assert order() == ("ultralytics", ["epoch0.pt", "epoch1.pt", "epoch2.pt"])
    average("run", "all", output="mean.pt")
    weight = torch.load("mean.pt", weights_only=False)["ema"][0].weight
    assert (weight.item(), weight.dtype) == (3, torch.float16)


def test_nemos_ema_files_are_no_part_of_the_run():
    for step in (10, 20):
        for suffix in ("", "-EMA"):
            saved = {"state_dict": state(step + len(suffix)), "global_step": step}
            save(saved | {"pytorch-lightning_version": "2"}, f"run/m--step={step}{suffix}.ckpt")
    with pytest.warns(UserWarning, match="it is an EMA"):
        assert average("run", "all").state_dict == state(15)
    assert average("run/*-EMA.ckpt", "all").state_dict == state(19)


@pytest.fixture
def speechbrain():
    for epoch, value in enumerate((1, 2, 6), 1):
        folder = Path(f"run/CKPT+2024-03-05+0{epoch}-{50 - epoch}-00+00")
        save(state(value), folder / "model.ckpt")
        save(
            {"count": epoch, "glob_mean": torch.full((2,), 1.0 * epoch)}, folder / "normalizer.ckpt"
        )
        save(str(epoch), folder / "counter.ckpt")
        save(f"WER: {10 - value}.5\nunixtime: {1709629200 + epoch}.1\n", folder / "CKPT.yaml")


def test_speechbrains_folder_has_the_mean_and_the_newests_state(speechbrain):
    average("run", "all", output="mean")
    assert torch.load("mean/model.ckpt") == state(3)
    assert torch.load("mean/normalizer.ckpt")["glob_mean"].tolist() == [3, 3]
    assert Path("mean/counter.ckpt").read_text() == "3"
    assert Path("mean/CKPT.yaml").read_text() == "unixtime: 1709629203.1\n"


def test_speechbrains_scores_choose_the_best(speechbrain):
    assert average("run", best=2, by="WER").indices == [1, 2]


def test_torchtitans_state_of_training_is_the_newests_and_is_listed():
    def saved(value, step):
        training = {"optimizer": {"state.weight.exp_avg": torch.full((2,), 1.0 * step)}}
        return state(value) | training | {"train_state": {"step": step}}

    for step in (10, 30):
        dcp.save(saved(step, step), checkpoint_id=f"run/step-{step}", no_dist=True)
    manifest = average("run", "all").save("mean")
    dcp.load(loaded := saved(0, 0), checkpoint_id="mean", no_dist=True)
    torch.testing.assert_close(loaded, saved(20, 30))
    assert (order()[0], manifest["copied"]) == ("torchtitan", ["optimizer", "train_state"])


def test_megatrons_optimizer_state_is_not_taken_for_weights():
    def saved(value, step):
        return state(value) | {"optimizer.state.exp_avg.weight": torch.full((2,), 1.0 * step)}

    for step in (10, 30):
        dcp.save(saved(step, step), checkpoint_id=f"run/iter_{step:07}", no_dist=True)
        save({"iteration": step}, f"run/iter_{step:07}/common.pt")
    average("run", "all", output="mean")
    dcp.load(loaded := saved(0, 0), checkpoint_id="mean", no_dist=True)
    torch.testing.assert_close(loaded, saved(20, 30))
    assert (order()[0], torch.load("mean/common.pt")) == ("Megatron", {"iteration": 30})


def test_megatrons_ranks_each_get_the_mean_of_their_shard():
    for step in (10, 30):
        for rank in (0, 1):
            saved = {"model": state(step + rank), "iteration": step}
            save(saved, f"run/iter_{step:07}/mp_rank_0{rank}/model_optim_rng.pt")
    average("run", "all", output="mean")
    for rank in (0, 1):
        assert torch.load(f"mean/mp_rank_0{rank}/model_optim_rng.pt")["model"] == state(20 + rank)
