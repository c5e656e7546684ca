"""How much memory a job may take, and how much a batch needs."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import torch
from torch import Tensor, nn

from ...methods.core.batchnorm import batchnorm_layers
from ...tasks.base import Task

HOST_SHARE = 0.5  # of the host's memory, for pools. Data and the page cache need the rest
USABLE_SHARE = 0.9  # of a GPU's memory
PASS_SHARE = 0.4  # of the usable part, for the activations of one pass
BACKWARD_FACTOR = 1.5  # the backward pass has temporaries beside what the forward pass saved
CGROUPS = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Room:
    """A job's part of the machine's memory, in bytes.

    Attributes:
        host: For pools in the host's memory.
        gpu: For all that it has on its GPU.
        activations: The part of `gpu` that stays free for a pass.
    """

    host: float = 0
    gpu: float = 0
    activations: float = 0

    def free_on_gpu(self) -> float:
        """The bytes that a pool may take there now."""
        allocated = torch.cuda.memory_allocated()
        unused = torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - allocated
        return min(self.gpu - allocated, USABLE_SHARE * unused) - self.activations


def fit_to_machine(task: Task, model: nn.Module, examples: int, jobs: int, on_gpu: int) -> Room:
    """Find a job's room, and limit the task's passes to what its GPU can hold.

    Args:
        task: It has its data loaded, and gets its `largest_pass`.
        model: Its network.
        examples: The largest batch that is differentiated.
        jobs: How many jobs run on this machine at a time.
        on_gpu: How many of them share a GPU.
    """
    host = HOST_SHARE * host_memory() / jobs
    if task.device.type != "cuda":
        return Room(host)
    gpu = USABLE_SHARE * torch.cuda.mem_get_info()[1] / on_gpu
    if not task.spreads:
        return Room(host, gpu, activations=PASS_SHARE * gpu / 2)
    per_example = activation_bytes(task, model)
    fitting = max(1, int(PASS_SHARE * gpu / per_example))
    if fitting < examples and not batchnorm_layers(model):  # BatchNorm would notice a split
        task.largest_pass = examples = fitting
    return Room(host, gpu, activations=examples * per_example)


def host_memory() -> int:
    """The bytes that this process could have: the machine's, or a container's or Slurm's limit."""
    limits = [psutil.virtual_memory().total]
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            group = Path(line.split(":", 2)[2].lstrip(os.sep))
            for parent in (group, *group.parents):
                limits += _limits_of(parent)
    return min(limits)


def _limits_of(group: Path) -> list[int]:
    files = CGROUPS / group / "memory.max", CGROUPS / "memory" / group / "memory.limit_in_bytes"
    texts = [file.read_text().strip() for file in files if file.exists()]
    return [int(text) for text in texts if text.isdigit()]


def activation_bytes(task: Task, model: nn.Module) -> float:
    """What a backward pass in float32 takes for each example, from what autograd saves of two."""
    weights = {parameter.untyped_storage().data_ptr() for parameter in model.parameters()}
    saved = {}

    def note(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in weights:
            saved[storage.data_ptr()] = storage
        return tensor.detach()

    was_training = model.training
    batch = task.sample("train", 2, np.random.default_rng(0))
    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        task.loss(model.eval(), batch)
    model.train(was_training)
    return BACKWARD_FACTOR * max(1, sum(storage.nbytes() for storage in saved.values())) / 2
