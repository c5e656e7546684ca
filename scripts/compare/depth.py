"""A small depth model in Lightning, with little validation data: `compare` beside a plain EMA.

`nyuv2/` has the splits `train` and `validation`, with an `image` and a `depth_map` in millimetres.
The validation images are dealt out in stretches of 20, since neighbours show one room. Half are
for Lightning and `compare`, and every model is scored on the other half.
"""

import logging
import tempfile
import warnings
from pathlib import Path
from typing import Any

import datasets
import lightning
import numpy as np
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from sewa.bench.report.sheet import markdown_table
from sewa.bench.report.studies import interval_text, load, made_at, save
from sewa.methods import average, compare
from sewa.methods.callbacks.lightning import AverageCallback

SEEDS = range(100, 112)
EPOCHS, BATCH, RATE, DECAY, SIZE, STRETCH = 20, 16, 3e-3, 0.99, (32, 24), 20
BEST, EMA = "the trainer's best checkpoint", f"an EMA of {DECAY}"


class Depth(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        layers = []
        for inputs, outputs, stride in ((3, 16, 2), (16, 32, 2), (32, 32, 1), (32, 32, 1)):
            layers += [nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.ReLU()]
        layers.insert(9, nn.Dropout2d(0.1))
        head = nn.Conv2d(32, 1, 1), nn.Upsample(scale_factor=4, mode="bilinear")
        self.net = nn.Sequential(*layers, *head)

    def training_step(self, batch: list[Tensor]) -> Tensor:
        images, metres = batch
        return (self.net(images) + 2.8 - metres).abs().mean()  # 2.8 is about the mean depth

    def validation_step(self, batch: list[Tensor]) -> None:
        self.log("val_loss", self.training_step(batch))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), RATE)


class PlainEma(lightning.Callback):
    def on_train_start(self, trainer: Any, module: nn.Module) -> None:
        self.state = {key: value.clone() for key, value in module.state_dict().items()}

    def on_train_batch_end(self, trainer: Any, module: nn.Module, *others: Any) -> None:
        for key, value in module.state_dict().items():
            if value.is_floating_point():
                self.state[key].lerp_(value, 1 - DECAY)


def read(data: Path, part: str) -> tuple[Tensor, Tensor]:
    images, depths = [], []
    for row in datasets.load_dataset(str(data / "nyuv2"), split=part):
        images.append(np.array(row["image"].resize(SIZE, Image.Resampling.BILINEAR), "f4") / 255)
        depths.append(np.array(row["depth_map"].resize(SIZE, Image.Resampling.NEAREST), "f4"))
    return torch.tensor(np.array(images)).movedim(3, 1), torch.tensor(np.array(depths))[
        :, None
    ] / 1000


def one_run(
    seed: int, train: DataLoader, valid: DataLoader, unseen: list[Tensor]
) -> dict[str, Any]:
    lightning.seed_everything(seed, verbose=False)
    with tempfile.TemporaryDirectory() as folder:
        saver, ema = ModelCheckpoint(folder, monitor="val_loss"), PlainEma()
        means = Path(folder, "means")
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        callbacks = [saver, AverageCallback(means), ema]
        trainer = lightning.Trainer(
            max_epochs=EPOCHS, accelerator="cpu", callbacks=callbacks, **quiet
        )
        trainer.fit(Depth(), train, valid)
        objective = {
            "model": Depth(),
            "loss": Depth.training_step,
            "batches": train,
            "validation": valid,
        }
        comparison = compare(means, seed=seed, **objective)
        with_veto = compare(means, seed=seed, accept_unclear=False, **objective)
        states = {
            BEST: torch.load(saver.best_model_path, weights_only=False)["state_dict"],
            EMA: ema.state,
            "`compare`": comparison.result.state_dict,
            "`compare --no-accept-unclear`": with_veto.result.state_dict,
            "`average`, with no data": average(means).state_dict,
        }
    errors = {}
    for name, state in states.items():
        model = Depth().eval().requires_grad_(False)
        model.load_state_dict(state)
        errors[name] = round(model.training_step(unseen).item(), 5)
    return {"seed": seed, "verdict": comparison.verdict, "errors": errors}


def measure(data: Path | None, out: Path) -> None:
    """Run every seed, and write the record to `out`."""
    if data is None:
        raise ValueError("the depth study needs --data, with NYUv2's labelled pairs in nyuv2/")
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    train, (images, depths) = read(data, "train"), read(data, "validation")
    is_seen = torch.arange(len(images)) // STRETCH % 2 == 0
    loaders = (
        DataLoader(TensorDataset(*train), BATCH, shuffle=True),
        DataLoader(TensorDataset(images[is_seen], depths[is_seen]), BATCH),
    )
    runs = [one_run(seed, *loaders, [images[~is_seen], depths[~is_seen]]) for seed in SEEDS]
    sizes = {"train": len(train[0]), "valid": int(is_seen.sum()), "unseen": int((~is_seen).sum())}
    save(out / "depth.json", sizes | {"runs": runs})


def page(out: Path) -> str:
    """The text of the page, from the record in `out` alone."""
    record = load(out / "depth.json")
    runs = record["runs"]
    errors = {name: np.array([run["errors"][name] for run in runs]) for name in runs[0]["errors"]}
    lines = [
        "# A depth model with little validation data\n",
        f"Lightning trains four convolutions on {record['train']:,} images of NYUv2 (Silberman and "
        f"others) at {SIZE[0]} x {SIZE[1]} pixels, for {EPOCHS} epochs at a constant rate, with "
        f"`AverageCallback` at its defaults. Lightning and `compare` have {record['valid']} "
        f"validation images. The error is the mean absolute one in metres on {record['unseen']} "
        f"others, over the {len(runs)} seeds from {runs[0]['seed']}, which were fixed before it "
        "ran. `python scripts/compare --only depth` writes this page. "
        f"{made_at([out / 'depth.json'])}\n",
    ]
    header = ["model", "error", "gain over the best checkpoint, 95% interval", "share of the EMA's"]
    rows = [[BEST, f"{errors[BEST].mean():.4f}", "", ""]]
    for name in list(errors)[1:]:
        gains = errors[BEST] - errors[name]
        share = gains.mean() / (errors[BEST] - errors[EMA]).mean()
        rows.append([name, f"{errors[name].mean():.4f}", interval_text(gains, 4), f"{share:.0%}"])
    return "\n".join([*lines, markdown_table(header, rows)]) + "\n"
