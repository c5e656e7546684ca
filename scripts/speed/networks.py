"""Steps per second of the training loop, beside a plain script and the bare passes."""

import os
import tempfile
from collections.abc import Iterator
from itertools import cycle
from typing import Any

import torch
from probe import timed
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import v2

from sewa.bench.engine.trainer import Trainer, initial_model
from sewa.bench.plan.variants import resolve
from sewa.bench.spec.lookup import build_task
from sewa.tasks import supervised

SCALES = {"cifar100-resnet": "medium", "agnews": "medium", "imagenet-vit": "small"}
TEXT_LENGTHS = 20, 70  # the range of the made-up texts' words


class Examples(Dataset):
    """As one would first write it: an example at a time, through torchvision's transforms."""

    def __init__(self, task: Any) -> None:
        self.inputs, self.labels = (
            torch.tensor(task.arrays[f"train_{n}"]) for n in ("inputs", "targets")
        )
        size = getattr(task.settings, "size", 32)
        crop = v2.RandomCrop(size, padding=4 if size == self.inputs.shape[1] else 0)
        floats = v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5] * 3, [0.25] * 3)
        self.transform = v2.Compose([crop, v2.RandomHorizontalFlip(), *floats])

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        one = self.inputs[index]
        return self.transform(one.permute(2, 0, 1)) if one.ndim == 3 else one.long(), self.labels[
            index
        ]


def loaded(name: str, **settings: Any) -> Any:
    supervised.GENERATED["train"] = 1024
    own = resolve(name, "sgd", SCALES[name], [settings], {}).task
    task: Any = build_task(name, own.model_dump(), "generated")
    if name == "agnews":
        for i, text in enumerate(task.arrays["train_inputs"]):
            text[TEXT_LENGTHS[0] + i % (TEXT_LENGTHS[1] - TEXT_LENGTHS[0]) :] = 0
    task.load()
    return task


def plain_steps(task: Any) -> Iterator[None]:
    model, own = initial_model(task, 0).to(memory_format=torch.contiguous_format), task.settings
    kind = torch.optim.SGD if own.optimizer == "sgd" else torch.optim.AdamW
    optimizer = kind(
        model.parameters(), own.lr, **{"momentum": 0.9} if own.optimizer == "sgd" else {}
    )
    while True:
        for inputs, labels in DataLoader(Examples(task), own.batch_size, True, drop_last=True):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(inputs), labels).backward()
            if own.clip:
                nn.utils.clip_grad_norm_(model.parameters(), own.clip)
            optimizer.step()
            yield


def bare_passes(task: Any) -> Iterator[None]:
    model = initial_model(task, 0)
    for batch in cycle([task.training_batch(step, 0) for step in range(1, 5)]):
        model.zero_grad()
        task.loss(model, batch).backward()
        yield


def our_steps(task: Any, precision: str = "float32", compiled: bool = False) -> Iterator[None]:
    task.precision = precision
    trainer = Trainer(task, 0, "speed", {}, compiled=compiled)
    while True:
        trainer.seek(trainer.step + 1)
        yield


def seconds_per_step(name: str) -> dict[str, float]:
    loops = {
        "plain": plain_steps(loaded(name)),
        "floor": bare_passes(loaded(name)),
        "ours": our_steps(loaded(name)),
    }
    if torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported():
        loops["bfloat16"] = our_steps(loaded(name), "bfloat16")
    return quickest_steps(loops)


def seconds_per_compiled_step(name: str) -> dict[str, float]:
    return quickest_steps(
        {
            "plain": plain_steps(loaded(name)),
            "ours": our_steps(loaded(name)),
            "compiled": our_steps(loaded(name), compiled=True),
        }
    )


def quickest_steps(loops: dict[str, Iterator[None]]) -> dict[str, float]:
    """The loops take turns, so that a change in the machine's speed meets them all."""
    with tempfile.TemporaryDirectory() as os.environ["SEWA_CACHE"]:
        rounds = [
            {
                kind: timed(lambda loop=loop: [next(loop) for _ in range(4)]) / 4
                for kind, loop in loops.items()
            }
            for _ in range(4)
        ]
    return {kind: min(one[kind] for one in rounds) for kind in loops}
