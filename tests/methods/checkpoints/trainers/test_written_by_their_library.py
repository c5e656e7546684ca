import json
from pathlib import Path

import pytest
import torch
from saved import save, state
from torch import nn

from sewa.methods import average
from sewa.methods.checkpoints.series import open_series

pytestmark = pytest.mark.filterwarnings("ignore")


def kept_as_best():
    return [one.source for one in open_series("run").baselines if one.role == "trainer-best"]


def lightning_run(mode="max", **saving):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(1, 1, bias=False)
            nn.init.zeros_(self.layer.weight)

        def training_step(self, batch, index):
            self.log("score", self.layer.weight.sum().detach())
            return -self.layer.weight.sum()  # so the weight counts the steps

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 1.0)

    saver = lightning.pytorch.callbacks.ModelCheckpoint("run", "best", "score", mode=mode, **saving)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(max_epochs=5, callbacks=[saver], accelerator="cpu", **quiet)
    trainer.fit(Module(), torch.utils.data.DataLoader(range(2)))
    return Module


def test_lightnings_reused_names_are_ordered_by_the_steps_in_the_files():
    module = lightning_run(save_top_k=3, save_last=True)
    assert open_series("run").steps.tolist() == [6, 8, 10]
    average("run", "latest", 2, output="mean.ckpt")
    assert module.load_from_checkpoint("mean.ckpt").layer.weight.item() == 9


def test_lightnings_monitor_gives_the_best_and_its_direction():
    lightning_run(save_top_k=3)
    assert average("run", best=1, by="score").state_dict == {"layer.weight": 10}


@pytest.mark.parametrize(("mode", "step"), [("min", 2), ("max", 10)])
def test_lightning_says_which_of_its_files_called_best_is_the_best(mode, step):
    lightning_run(mode, save_top_k=3)
    assert [kept.facts.step for kept in kept_as_best()] == [step]


def test_lightnings_distributed_folders_load_in_its_own_reader():
    import torch.distributed.checkpoint as dcp
    from lightning.fabric.utilities.load import _load_distributed_checkpoint

    for step in (10, 30):
        folder = Path(f"run/epoch={step // 10}-step={step}.ckpt")
        dcp.save({"state_dict": state(step)}, checkpoint_id=folder, no_dist=True)
        save({"global_step": step, "pytorch-lightning_version": "2.6"}, folder / "meta.pt")
    average("run", "all", output="mean.ckpt")
    loaded = _load_distributed_checkpoint(Path("mean.ckpt"))
    assert (loaded["state_dict"], loaded["global_step"]) == (state(20), 30)


def transformers_run(steps, rate=0.01, folder="run", resume=None, stop_at=None, **settings):
    import transformers

    config = transformers.GPT2Config(n_layer=1, n_head=1, n_embd=4, vocab_size=8, n_positions=4)
    rows = [{"input_ids": [1, 2, i], "labels": [1, 2, i]} for i in range(8)]

    class Stop(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **kwargs):
            control.should_training_stop |= state.global_step == stop_at

    settings = {"save_steps": 2, "logging_steps": 1, "use_cpu": True} | settings
    arguments = transformers.TrainingArguments(
        folder, max_steps=steps, learning_rate=rate, **settings
    )
    torch.manual_seed(0)
    model = transformers.GPT2LMHeadModel(config)
    trainer = transformers.Trainer(
        model, arguments, train_dataset=rows, eval_dataset=rows, callbacks=[Stop()]
    )
    trainer.train(resume)
    return trainer


def test_a_second_fine_tune_into_the_same_folder_is_refused():
    transformers_run(8)
    transformers_run(4, rate=0.1)
    with pytest.raises(ValueError, match="checkpoint-4 and run/checkpoint-6 are of two runs"):
        average("run")


def test_a_run_that_was_resumed_elsewhere_is_one_run(sewa):
    transformers_run(4)
    transformers_run(8, folder="again", resume="run/checkpoint-4")
    sewa("average again run -o mean")
    inputs = json.loads(Path("mean.manifest.json").read_text())["inputs"]
    assert [entry["path"][-1] for entry in inputs] == list("2468")


def test_the_final_model_in_a_runs_folder_counts_once():
    transformers_run(4).save_model()
    assert open_series("run").steps.tolist() == [2, 4]


def test_a_final_model_without_its_step_is_only_a_baseline():
    trainer = transformers_run(1000, stop_at=5)
    trainer.save_model()
    series = open_series("run")
    assert (series.steps.tolist(), series.baselines[-1].source.name) == ([2, 4], "run")
    with pytest.raises(ValueError, match="run holds no step"):
        average("run")
    trainer.save_state()
    assert open_series("run").steps.tolist() == [2, 4, 5]


def test_the_trainers_measure_is_known_by_its_best_value():
    transformers_run(4, metric_for_best_model="loss", eval_strategy="steps", eval_steps=2)
    assert open_series("run").newest.facts.measure == "eval_loss"


def test_stable_baselines_loads_the_mean_of_its_agents():
    from stable_baselines3 import PPO

    agent = PPO("MlpPolicy", "CartPole-v1", policy_kwargs={"net_arch": [4]}, device="cpu")
    for name, steps in {"agent": 100, "newer": 500, "first": 0}.items():
        agent.num_timesteps = steps
        nn.init.constant_(agent.policy.action_net.bias, steps)
        agent.save(f"run/{name}")
    average("run", "latest", 2, output="mean.zip")
    assert PPO.load("mean.zip", device="cpu").policy.action_net.bias.tolist() == [300, 300]


def test_timms_saver_gives_epochs_and_scores_and_its_copies_count_once():
    import argparse

    from timm.utils import CheckpointSaver

    Path("run").mkdir()
    model, settings = nn.Linear(1, 1, bias=False), argparse.Namespace(model="m", eval_metric="top1")
    saver = CheckpointSaver(
        model, torch.optim.SGD(model.parameters()), settings, checkpoint_dir="run"
    )
    for epoch, top1 in enumerate((50.0, 70.0, 60.0)):
        model.load_state_dict(state(epoch))
        saver.save_checkpoint(epoch, top1)
    assert open_series("run").steps.tolist() == [0, 1, 2]
    assert [kept.facts.epoch for kept in kept_as_best()] == [1]
    assert average("run", best=2, by="top1").state_dict == state(1.5)
