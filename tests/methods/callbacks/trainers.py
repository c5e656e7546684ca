"""Tiny runs of the real trainers, with dropout and shuffling. As a script, it is for torchrun."""

import json
import os
from pathlib import Path

import lightning
import torch
import torchmetrics
import transformers
from torch import nn

from sewa.methods.callbacks import lightning as for_lightning
from sewa.methods.callbacks import transformers as for_transformers

STEPS = 24
TOKENS = torch.randint(8, (20, 4), generator=torch.Generator().manual_seed(0))
ROWS = [{"input_ids": row, "labels": row} for row in TOKENS]
POINTS = torch.randn(16, 2, generator=torch.Generator().manual_seed(0))


def gpt2_trainer(callbacks, output="run", **changes):
    transformers.set_seed(0)
    config = transformers.GPT2Config(vocab_size=8, n_positions=4, n_embd=8, n_layer=1, n_head=1)
    settings = {
        "max_steps": STEPS,
        "per_device_train_batch_size": 2,
        "learning_rate": 0.05,
        "lr_scheduler_type": "constant",
        "eval_strategy": "steps",
        "eval_steps": 10,
        "save_steps": 10,
    }
    arguments = transformers.TrainingArguments(
        output, use_cpu=True, report_to=[], disable_tqdm=True, **settings | changes
    )
    return transformers.Trainer(
        transformers.GPT2LMHeadModel(config),
        arguments,
        train_dataset=ROWS[:16],
        eval_dataset=ROWS[16:],
        callbacks=callbacks,
    )


def evaluated_by_the_trainer(folder):
    trainer = gpt2_trainer([], output="evaluation")
    trainer.model.load_state_dict(type(trainer.model).from_pretrained(folder).state_dict())
    return trainer.evaluate()["eval_loss"]


class Regression(lightning.LightningModule):
    """It logs a torchmetrics object, and steps its scheduler in a validation hook."""

    def __init__(self, dropout=0.2):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(2, 4), nn.Dropout(dropout), nn.Linear(4, 1))
        self.error = torchmetrics.MeanAbsoluteError()

    def loss(self, batch):
        return (self.net(batch) - 1).square().mean()

    def training_step(self, batch):
        return self.loss(batch)

    def validation_step(self, batch):
        self.error(self.net(batch), torch.ones(len(batch), 1))
        self.log_dict({"val_loss": self.loss(batch), "error": self.error}, batch_size=len(batch))

    def on_validation_epoch_end(self):
        self.lr_schedulers().step()

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 0.2)
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)]


class BestEarly(Regression):
    def validation_step(self, batch):
        self.log("distance", abs(self.global_step - 11.0), batch_size=1)


class ShardedRegression(Regression):
    def configure_model(self):
        from torch.distributed.fsdp import fully_shard

        fully_shard(self.net, mesh=self.device_mesh["data_parallel"])


def fit(callbacks, is_random=True, checkpoint=None, kind=Regression, **changes):
    lightning.seed_everything(0, verbose=False)
    module = kind(0.2 if is_random else 0)
    settings = {"max_steps": STEPS, "logger": False, "num_sanity_val_steps": 1}
    trainer = lightning.Trainer(
        accelerator="cpu",
        callbacks=callbacks,
        enable_progress_bar=False,
        enable_model_summary=False,
        **settings | changes,
    )
    train = torch.utils.data.DataLoader(POINTS[:12], 2, shuffle=is_random)
    trainer.fit(module, train, torch.utils.data.DataLoader(POINTS[12:], 2), ckpt_path=checkpoint)
    return trainer


def main():
    hugging_face = gpt2_trainer(
        [for_transformers.AverageCallback("hf", evaluate=True)], ddp_backend="gloo"
    )
    hugging_face.train()
    logged = {k: v for entry in hugging_face.state.log_history for k, v in entry.items()}
    trainer = fit(
        [for_lightning.AverageCallback("lightning", evaluate=True)], strategy="ddp", devices=2
    )
    sharded = fit(
        [for_lightning.AverageCallback("sharded", evaluate=True)],
        kind=ShardedRegression,
        strategy=lightning.pytorch.strategies.ModelParallelStrategy(2, 1),
        devices=2,
    )
    found = {
        "sharded": sharded.callback_metrics["error_average"].item(),
        "hf": logged["eval_loss_average"],
        "lightning": trainer.callback_metrics["error_average"].item(),
    }
    Path(f"rank-{os.environ['RANK']}.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main()
