"""What evaluating an average needs in any trainer."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch

SUFFIX = "_average"  # of the name under which a metric of the average is logged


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
