"""Averaging checkpoint files."""

import warnings
from pathlib import Path

import torch
from probe import peak_mb, timed

from sewa.methods import average

warnings.simplefilter("ignore", UserWarning)  # random files are no run, and `average` says so


def paths(folder: str, count: int = 100) -> list[Path]:
    return [Path(folder, f"step-{step}.pt") for step in range(count)]


def write(folder: str, count: int) -> None:
    for path in paths(folder, count):
        torch.save({f"layer{i}": torch.rand(500, 500) for i in range(20)}, path)


def memory(folder: str, count: int) -> dict[str, float]:
    average([{"warm-up": torch.ones(2)}] * 2, "all")
    before = peak_mb()
    average(paths(folder, count), "all")
    return {"grown_mb": peak_mb() - before}


def times(folder: str) -> dict[str, float]:
    first, *others = files = paths(folder)

    def loop() -> dict[str, torch.Tensor]:
        total = torch.load(first)
        for path in others:
            for name, tensor in torch.load(path).items():
                total[name] += tensor
        return {name: tensor / len(files) for name, tensor in total.items()}

    def command() -> None:
        average(folder, "all", output=Path(folder, "mean.pt"))

    return {
        "read": timed(lambda: [len(path.read_bytes()) for path in files], 3),
        "loop": timed(loop, 3),
        "ours": timed(lambda: average(files, "all"), 3),
        "command": timed(command),
    }
