"""One job on several processes, under torchrun. With one process, none of this does anything."""

from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from ...tasks.shares import Share

Value = TypeVar("Value")


def count() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def own() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def leading() -> bool:
    """Only the first rank writes to the cache, and only it evaluates."""
    return own() == 0


def agreed(value: Value) -> Value:
    """The first rank's value. The others wait for it, so they see all that it wrote before."""
    if count() == 1:
        return value
    box = [value]
    distributed.broadcast_object_list(box, device=torch.device("cpu"))
    return box[0]


def meet() -> None:
    mean(torch.zeros(1))


def mean(tensor: Tensor) -> Tensor:
    if count() == 1:
        return tensor
    total = tensor.clone()
    distributed.all_reduce(total)
    return total / count()


def mean_array(array: np.ndarray) -> np.ndarray:
    return mean(torch.from_numpy(array)).numpy()


def share(batch: Any) -> Any:
    """This rank's examples, from a tuple of tensors."""
    return batch if count() == 1 else tuple(map(own_share().of, batch))


def own_share() -> Share:
    return Share(own(), count())


def synchronised(model: nn.Module) -> nn.Module:
    """The model, with gradients that are averaged over the ranks."""
    if count() == 1:
        return model
    # A pretrained model may hold parameters that its task never uses, such as a mask token.
    return DistributedDataParallel(model, find_unused_parameters=True)
