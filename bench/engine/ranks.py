"""One job on several processes, under torchrun. With one process, none of this does anything."""

from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from ...tasks.shards import Shard

Value = TypeVar("Value")


def world_size() -> int:
    """The number of processes that run the job."""
    return distributed.get_world_size() if distributed.is_initialized() else 1


def rank() -> int:
    """This process's number, from 0."""
    return distributed.get_rank() if distributed.is_initialized() else 0


def leading() -> bool:
    """Whether this is the first rank. Only that one evaluates and writes to the cache."""
    return rank() == 0


def agreed(value: Value) -> Value:
    """The first rank's value. The others wait for it, so they see all that it wrote before."""
    if world_size() == 1:
        return value
    box = [value]
    distributed.broadcast_object_list(box, device=torch.device("cpu"))
    return box[0]


def meet() -> None:
    """Wait until all ranks have come here."""
    mean(torch.zeros(1))


def mean(tensor: Tensor) -> Tensor:
    """The tensor's mean over the ranks."""
    if world_size() == 1:
        return tensor
    total = tensor.clone()
    distributed.all_reduce(total)
    return total / world_size()


def mean_array(array: np.ndarray) -> np.ndarray:
    """The array's mean over the ranks."""
    return mean(torch.from_numpy(array)).numpy()


def shard() -> Shard:
    """The part of each batch that this rank trains on."""
    return Shard(rank(), world_size())


def synchronised(model: nn.Module) -> nn.Module:
    """The model, with gradients that are averaged over the ranks."""
    if world_size() == 1:
        return model
    # A pretrained model may hold parameters that its task never uses, such as a mask token.
    return DistributedDataParallel(model, find_unused_parameters=True)
