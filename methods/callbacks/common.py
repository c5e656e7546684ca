"""What the callbacks of any trainer need."""

import random
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch

from ..training.running import RunningAverage

SUFFIX = "_average"  # of the name under which a metric of the average is logged


def add_bests(running: RunningAverage, model: torch.nn.Module, paths: Iterable[str]) -> None:
    """Keep a trainer's best checkpoints as baselines. One that can't be read stops no training."""
    for path in paths:
        try:
            running.add_best(model, path)
        except (ValueError, OSError) as error:
            warnings.warn(
                f"a best checkpoint is a baseline only if it was copied before, as {error}",
                stacklevel=2,
            )


@contextmanager
def same_random_numbers(device: torch.device) -> Iterator[None]:
    """Training draws the same random numbers after the block as it would have without it."""
    with ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        undo.callback(torch.set_rng_state, torch.get_rng_state())
        if device.type != "cpu":
            undo.enter_context(torch.random.fork_rng([device], device_type=device.type))
        yield


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """For a while, an attribute has another value."""
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)
