"""Steps per second of the training loop, beside a plain script and the bare passes."""

import os
import tempfile
from collections.abc import Iterator
from functools import partial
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
ROUNDS = 4
STEPS_PER_ROUND = 4


class Examples(Dataset):
    """As one would first write it: an example at a time, through torchvision's transforms."""

    def __init__(self, task: Any) -> None:
        self.inputs = torch.tensor(task.arrays["train_inputs"])
        self.labels = torch.tensor(task.arrays["train_targets"])
        size = getattr(task.settings, "size", 32)
        crop = v2.RandomCrop(size, padding=4 if size == self.inputs.shape[1] else 0)
        floats = v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5] * 3, [0.25] * 3)
        self.transform = v2.Compose([crop, v2.RandomHorizontalFlip(), *floats])

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        example = self.inputs[index]
        if example.ndim == 3:  # an image
            return self.transform(example.permute(2, 0, 1)), self.labels[index]
        return example.long(), self.labels[index]


def loaded(name: str, **settings: Any) -> Any:
    """The task at the scale that is timed, on made-up data."""
    supervised.GENERATED["train"] = 1024
    task_settings = resolve(name, "sgd", SCALES[name], [settings], {}).task
    task: Any = build_task(name, task_settings.model_dump(), "generated")
    if name == "agnews":
        for i, text in enumerate(task.arrays["train_inputs"]):
            text[TEXT_LENGTHS[0] + i % (TEXT_LENGTHS[1] - TEXT_LENGTHS[0]) :] = 0
    task.load()
    return task


def plain_steps(task: Any) -> Iterator[None]:
    """Train as a plain PyTorch script would, and yield after each step."""
    model = initial_model(task, 0).to(memory_format=torch.contiguous_format)
    settings = task.settings
    if settings.optimizer == "sgd":
        optimizer = torch.optim.SGD(model.parameters(), settings.lr, momentum=0.9)
    else:
        optimizer = torch.optim.AdamW(model.parameters(), settings.lr)
    while True:
        for inputs, labels in DataLoader(
            Examples(task), settings.batch_size, shuffle=True, drop_last=True
        ):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(inputs), labels).backward()
            if settings.clip:
                nn.utils.clip_grad_norm_(model.parameters(), settings.clip)
            optimizer.step()
            yield


def bare_passes(task: Any) -> Iterator[None]:
    """Only the forward and backward passes, on batches that are ready. Nothing can be quicker."""
    model = initial_model(task, 0)
    for batch in cycle([task.training_batch(step, 0) for step in range(1, 5)]):
        model.zero_grad()
        task.loss(model, batch).backward()
        yield


def our_steps(task: Any, precision: str = "float32", compiled: bool = False) -> Iterator[None]:
    """Train with the benchmark's loop, and yield after each step."""
    task.precision = precision
    trainer = Trainer(task, 0, "speed", {}, compiled=compiled)
    while True:
        trainer.seek(trainer.step + 1)
        yield


def seconds_per_step(name: str) -> dict[str, float]:
    """The time of a step in each loop, and in bfloat16 where the CPU has it."""
    loops = {
        "plain": plain_steps(loaded(name)),
        "floor": bare_passes(loaded(name)),
        "ours": our_steps(loaded(name)),
    }
    if torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported():
        loops["bfloat16"] = our_steps(loaded(name), "bfloat16")
    return quickest_steps(loops)


def seconds_per_compiled_step(name: str) -> dict[str, float]:
    """The time of a step with and without torch.compile."""
    return quickest_steps(
        {
            "plain": plain_steps(loaded(name)),
            "ours": our_steps(loaded(name)),
            "compiled": our_steps(loaded(name), compiled=True),
        }
    )


def quickest_steps(loops: dict[str, Iterator[None]]) -> dict[str, float]:
    """Each loop's best time for a step. They take turns, so a change of speed meets them all."""
    times: dict[str, list[float]] = {kind: [] for kind in loops}
    with tempfile.TemporaryDirectory() as cache:
        os.environ["SEWA_CACHE"] = cache
        for _ in range(ROUNDS):
            for kind, loop in loops.items():
                times[kind].append(timed(partial(_take_steps, loop)) / STEPS_PER_ROUND)
    return {kind: min(seconds) for kind, seconds in times.items()}


def _take_steps(loop: Iterator[None]) -> None:
    for _ in range(STEPS_PER_ROUND):
        next(loop)
