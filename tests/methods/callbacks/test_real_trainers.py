"""Checkpoints that Lightning, timm and transformers really wrote, loaded back by each."""

import argparse
from pathlib import Path

import pytest
import torch
from torch import nn

from sewa.methods import Recorder

pytestmark = pytest.mark.filterwarnings("ignore")


def assert_mean(model, states):
    for key, value in model.state_dict().items():
        if value.is_floating_point():
            torch.testing.assert_close(value, torch.stack([s[key] for s in states]).mean(0))
    assert not all(map(torch.equal, states[0].values(), states[-1].values()))


def test_lightning(sewa):
    import lightning

    from sewa.methods.callbacks.lightning import RecorderCallback

    class Module(lightning.LightningModule):
        def __init__(self, width=3):
            super().__init__()
            self.save_hyperparameters()
            self.net = nn.Linear(2, width)

        def training_step(self, batch):
            return self.net(batch).square().mean()

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), 0.1)

    recorder = Recorder("recorded", k=3)
    saver = lightning.pytorch.callbacks.ModelCheckpoint(
        "run", every_n_train_steps=1, save_top_k=-1, save_last=True
    )
    lightning.Trainer(
        accelerator="cpu",
        max_steps=11,
        accumulate_grad_batches=2,
        callbacks=[saver, RecorderCallback(recorder)],
        logger=False,
        enable_progress_bar=False,
    ).fit(Module(5), torch.utils.data.DataLoader(torch.randn(8, 2), 2))
    assert recorder.steps == [9, 10, 11]
    sewa("average run --method all -k 3 -o mean.ckpt")
    assert_mean(Module.load_from_checkpoint("mean.ckpt"), [torch.load(p) for p in recorder.paths])


def test_lightning_with_its_own_ema_and_with_an_optimizer_it_does_not_see(sewa):
    import lightning
    from lightning.pytorch.callbacks import EMAWeightAveraging, ModelCheckpoint

    from sewa.methods.callbacks.lightning import RecorderCallback

    class Module(lightning.LightningModule):
        def __init__(self, automatic=True):
            super().__init__()
            self.net, self.automatic_optimization = nn.Linear(2, 1), automatic

        def training_step(self, batch):
            return self.net(batch).square().mean() if self.automatic_optimization else None

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), 0.1)

    def fit(module, *callbacks):
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = lightning.Trainer(
            accelerator="cpu", max_epochs=1, callbacks=[*callbacks], **quiet
        )
        trainer.fit(module, torch.utils.data.DataLoader(torch.randn(3, 2)))

    saver, recorder = ModelCheckpoint("run", every_n_train_steps=1, save_top_k=-1), Recorder("raw")
    fit(Module(), saver, EMAWeightAveraging(decay=0.5), RecorderCallback(recorder))
    sewa("average run --method all -o mean.ckpt")
    emas = [torch.load(path)["state_dict"] for path in sorted(Path("run").iterdir())]
    assert_mean(Module.load_from_checkpoint("mean.ckpt"), emas)
    raw = Module()
    raw.load_state_dict(torch.load("mean.ckpt")["current_model_state"])
    assert_mean(raw, [torch.load(path) for path in recorder.paths])

    recorder = Recorder("manual")
    fit(Module(automatic=False), RecorderCallback(recorder))
    assert recorder.steps == [1, 2, 3]


@pytest.mark.parametrize("flag", ["", "--ema"])
def test_timm(sewa, flag):
    import timm.utils

    model = timm.create_model("test_resnet", num_classes=2)
    ema, optimizer = timm.utils.ModelEmaV3(model, 0.5), torch.optim.SGD(model.parameters(), 0.1)
    Path("run").mkdir()
    args = argparse.Namespace(model="test_resnet")
    saver, states = (
        timm.utils.CheckpointSaver(model, optimizer, args, ema, checkpoint_dir="run"),
        [],
    )
    for epoch in range(3):
        model(torch.randn(2, 3, 32, 32)).square().mean().backward()
        optimizer.step()
        ema.update(model)
        saver.save_checkpoint(epoch, metric=epoch)
        states.append(
            {k: v.clone() for k, v in (ema.module if flag else model).state_dict().items()}
        )
    sewa(f"average run --method all {flag} -o mean.pth.tar")
    timm.models.load_checkpoint(model, "mean.pth.tar", use_ema=bool(flag))
    assert_mean(model, states)


def test_transformers_whole_and_sharded(sewa):
    import tokenizers
    import transformers

    from sewa.methods.callbacks.transformers import RecorderCallback

    config = transformers.GPT2Config(vocab_size=8, n_positions=4, n_embd=8, n_layer=1, n_head=1)
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0, "b": 1}, "a"))
    recorder = Recorder("recorded", k=3)
    transformers.Trainer(
        transformers.GPT2LMHeadModel(config),
        transformers.TrainingArguments(
            "run", max_steps=11, save_steps=1, learning_rate=0.1, use_cpu=True, report_to=[]
        ),
        transformers.default_data_collator,
        train_dataset=[{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}] * 4,
        processing_class=transformers.PreTrainedTokenizerFast(tokenizer_object=words),
        callbacks=[RecorderCallback(recorder)],
    ).train()
    load = transformers.AutoModelForCausalLM.from_pretrained
    for step in recorder.steps:
        load(f"run/checkpoint-{step}").save_pretrained(f"shards/{step}", max_shard_size=1000)

    for inputs in ("run", "shards", "recorded"):
        sewa(f"average {inputs} --method all -k 3 -o {inputs}-mean")
        model = load(f"{inputs}-mean")
        assert_mean(model, [torch.load(path) for path in recorder.paths])
        assert model.lm_head.weight is model.transformer.wte.weight
    assert len(list(Path("shards-mean").glob("*.safetensors"))) > 1
    for folder in ("run-mean", "recorded-mean"):
        assert transformers.AutoTokenizer.from_pretrained(folder).convert_tokens_to_ids("b") == 1
    assert not Path("run-mean/optimizer.pt").exists()
