"""Keeps the last k checkpoints of any training loop on disk."""

import shutil
from pathlib import Path

import torch
from torch import nn


class Recorder:
    """Call `record(model, step)` after each optimizer step, and later `average(recorder.paths)`.

    A new Recorder on the same folder carries on. If training has gone back to an earlier step,
    the checkpoints beyond it belong to an abandoned run, and move to `superseded/`.
    """

    def __init__(self, folder: str | Path, k: int = 1000, every: int = 1, start: int = 0) -> None:
        if k < 1 or every < 1:
            raise ValueError(f"k and every must be at least 1, but are {k} and {every}")
        self.folder, self.k, self.every, self.start = Path(folder), k, every, start
        self.folder.mkdir(parents=True, exist_ok=True)
        numbers = (path.stem.removeprefix("step-") for path in self.folder.glob("step-*.pt"))
        self.steps = sorted(int(number) for number in numbers if number.isdigit())
        if not all(path.exists() for path in self.paths):
            raise ValueError(f"{self.folder} holds checkpoints that no Recorder wrote")

    @property
    def paths(self) -> list[Path]:
        """Oldest first."""
        return [self._path(step) for step in self.steps]

    def _path(self, step: int) -> Path:
        return self.folder / f"step-{step:09d}.pt"

    def record(self, model: nn.Module, step: int) -> None:
        if step < self.start or step % self.every:
            return
        if self.steps and self.steps[-1] > step:
            self._supersede(step)
        scratch = self.folder / ".next.partial"
        torch.save(model.state_dict(), scratch)
        scratch.replace(self._path(step))
        if step not in self.steps[-1:]:
            self.steps.append(step)
        while len(self.steps) > self.k:
            self._path(self.steps.pop(0)).unlink(missing_ok=True)

    def _supersede(self, step: int) -> None:
        attic = self.folder / "superseded"
        shutil.rmtree(attic, ignore_errors=True)
        attic.mkdir()
        while self.steps and self.steps[-1] >= step:
            path = self._path(self.steps.pop())
            path.replace(attic / path.name)
