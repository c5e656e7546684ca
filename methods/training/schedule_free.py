"""A schedule-free optimizer trains at one point, and evaluates another. This finds the other."""

import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import torch
from torch import nn
from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook

from ..core.copies import restored
from ..core.libraries import is_a
from .callers import callers
from .ranks import local

# The optimizers that have stepped, the latest last, each with the schedule-free one that drove it.
_stepped: weakref.WeakKeyDictionary[Any, weakref.ref[Any] | None] = weakref.WeakKeyDictionary()


def watch_if_needed(given: Any) -> None:
    """Note which optimizers step, if the user names none and a schedule-free kind is loaded."""
    kinds = [Optimizer] if given is None else []
    for kind in kinds:
        kinds += kind.__subclasses__()
        if hasattr(kind, "eval") and not kind.__module__.startswith("accelerate"):
            _watch()


@cache
def _watch() -> None:
    register_optimizer_step_post_hook(_note_step)


def _note_step(optimizer: Any, *_: Any) -> None:
    if torch.compiler.is_compiling():
        return
    if optimizer in _stepped:
        _stepped[optimizer] = _stepped.pop(optimizer)
        return
    # A wrapper that makes any optimizer schedule-free is no optimizer itself, and has no hooks.
    driver = next(filter(_is_schedule_free, [optimizer, *callers()]), None)
    _stepped[optimizer] = None if driver is None else weakref.ref(driver)


def _is_schedule_free(candidate: Any) -> bool:
    can_switch = all(hasattr(type(candidate), name) for name in ("step", "eval", "train"))
    return can_switch and hasattr(candidate, "param_groups") and _train_mode(candidate) is not None


def _train_mode(optimizer: Any) -> bool | None:
    return getattr(optimizer, "train_mode", optimizer.param_groups[0].get("train_mode"))


def _parameters(optimizer: Any) -> list[nn.Parameter]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def schedule_free_optimizers(model: nn.Module, given: Any) -> list[Any]:
    """Pick them among those given, or else among the last to step the model's parameters."""
    if given is not None:
        optimizers = given if isinstance(given, Sequence) else [given]
        # accelerate wraps the user's.
        inner = [o.optimizer if is_a(o, "AcceleratedOptimizer") else o for o in optimizers]
        return list(filter(_is_schedule_free, inner))
    if not any(_stepped.values()):
        return []
    found = []
    unclaimed = {id(parameter) for parameter in model.parameters()}
    for optimizer, reference in reversed(list(_stepped.items())):
        own = {id(parameter) for parameter in _parameters(optimizer)}
        driver = reference() if reference else None
        if driver is not None and own & unclaimed:
            found.append(driver)
        unclaimed -= own
    return found


@contextmanager
def evaluated_point(optimizers: list[Any]) -> Iterator[None]:
    """For a while, the model holds the weights that its optimizer would have evaluated.

    The optimizer's own way back rounds, so the weights are restored from a copy.
    """
    training = [optimizer for optimizer in optimizers if _train_mode(optimizer)]
    weights = [local(parameter) for optimizer in training for parameter in _parameters(optimizer)]
    with restored(weights), ExitStack() as undo:
        for optimizer in training:
            undo.callback(optimizer.train)
            optimizer.eval()
        yield
