"""Other libraries: how to import them, how they wrap a model, and what they call its tensors."""

import importlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def library(name: str) -> Any:
    """Import a library that only some inputs need. If it is missing, a ValueError names it."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        missing = (error.name or name).partition(".")[0]
        raise ValueError(f"this needs the library {missing}, which is not installed") from error


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """For a while, torch computes on that many threads."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def unwrapped(model: nn.Module) -> Any:
    """The model inside DistributedDataParallel and `torch.compile`."""
    while list(model._modules.keys()) in (["module"], ["_orig_mod"]):
        model = next(model.children())
    return model


def is_a(model: Any, class_name: str) -> bool:
    """`isinstance`, for a class whose library needn't be imported."""
    return any(kind.__name__ == class_name for kind in type(model).__mro__)


def saved_name(model: nn.Module, key: str) -> str:
    """What a key of the model's state dict is called in the folder that its library saves.

    A tensor in a sub-folder is `folder/name`.
    """
    if is_a(model, "SentenceTransformer"):
        child, _, inner = key.partition(".")
        position = list(model._modules).index(child)
        if position == 0:
            return re.sub(r"^(auto_model|model)\.", "", inner)
        return f"{position}_{type(model._modules[child]).__name__}/{inner}"
    if is_a(model, "TimmWrapperPreTrainedModel"):
        return key.removeprefix("timm_model.")
    if re.fullmatch(r"prompt_encoder\.\w+\.embedding\.weight", key):  # peft's prompt learning
        return "prompt_embeddings"
    return key
