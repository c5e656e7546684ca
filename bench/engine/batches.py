"""This rank's training batches."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch

from ...tasks.base import Task
from . import ranks


class Batches:
    """Makes the batch of each step.

    With `ahead`, a thread makes the next one while the GPU works. A CPU has no core to spare.
    """

    def __init__(self, task: Task, seed: int, ahead: bool = False) -> None:
        self.task = task
        self.seed = seed
        self._thread = None
        if ahead:  # a new thread would otherwise start on the first GPU
            gpu = torch.cuda.current_device() if task.device.type == "cuda" else -1
            self._thread = ThreadPoolExecutor(1, initializer=torch.cuda.set_device, initargs=(gpu,))
        self._coming: dict[int, Future[Any]] = {}

    def at(self, step: int) -> Any:
        """This rank's shard of that step's batch."""
        batch = self._coming[step].result() if step in self._coming else self._make(step)
        if self._thread:
            self._coming = {step + 1: self._thread.submit(self._make, step + 1)}
        return batch

    def _make(self, step: int) -> Any:
        return self.task.training_shard(step, self.seed, ranks.shard())
