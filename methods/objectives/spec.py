"""All that says how a model is measured, in one object."""

import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, get_args

import torch
from torch import nn

from ..core.batchnorm import Policy
from ..core.objective import Loss

Score = Callable[[Any, Any], Any]
BUILT_BY_US: weakref.WeakSet[nn.Module] = weakref.WeakSet()  # these models need no copy


@dataclass(frozen=True)
class ObjectiveSpec:
    """What to measure on. Its fields are keywords of `average`, `compare` and `soup`.

    Give `model`, `batches` and a `loss` or a `score`, or else give a `command`.

    Attributes:
        model: A model that the checkpoints fit. A copy is used, so it never changes.
        batches: Selectors fit on these, and BatchNorm's statistics are recomputed on them.
        loss: `loss(model, batch)` gives a batch's mean loss. It must use the model it is given.
        validation: Batches to choose on. By default, these are `batches`.
        held_out: Batches to report on. By default, a comparison takes half of `validation`.
        score: `score(model, batch)` gives a mean that needs no gradient, such as an accuracy. It
            judges in the loss's place. With a `command`, it is the name of the number to read.
        higher_is_better: The direction of `score`. That of a `command` may follow from the name
            of its score.
        batch_weight: `batch_weight(batch)` says how much a batch counts. By default, that is its
            number of examples.
        batchnorm: "recompute", "average" or "last". By default, statistics that moved in training
            are recomputed if there are batches, and averaged if not.
        max_batches: How many of each kind of batch are used. They are drawn from all over the data.
        device: Where to measure: "auto", "cpu", "cuda" and so on. By default, the model stays put.
        command: A command that prints a score or a list of them, with `{}` for the model's path.
        held_out_command: A second command, on other data, in which the winner must be ahead too.
        sources: Files and folders that the objective was made from. No output replaces them.
        inspect: `inspect(model, batches, strict)` is called once with the last checkpoint, and
            raises ValueError if `strict` and the data doesn't suit it.
    """

    model: nn.Module | None = None
    batches: Iterable[Any] | None = None
    loss: Loss | None = None
    validation: Iterable[Any] | None = None
    held_out: Iterable[Any] | None = None
    score: Score | str | None = None
    higher_is_better: bool | None = None
    batch_weight: Callable[[Any], float] | None = None
    batchnorm: Policy | None = None
    max_batches: int = 200
    device: str | torch.device | None = None
    command: str | None = None
    held_out_command: str | None = None
    sources: Sequence[Path] = ()
    inspect: Callable[[nn.Module, Iterable[Any], bool], None] | None = None

    def __post_init__(self) -> None:
        if self.batchnorm not in (None, *get_args(Policy)):
            raise ValueError(
                f"batchnorm must be recompute, average or last, not {self.batchnorm!r}"
            )
        if self.max_batches < 1:
            raise ValueError(f"max_batches must be at least 1, but is {self.max_batches}")
        if isinstance(self.score, str) and not self.command:
            raise ValueError("the name of a score goes with a command")
        if self.score_function and self.higher_is_better is None:
            raise ValueError("a score needs higher_is_better, as True or False")
        if self.held_out_command and not self.command:
            raise ValueError("a held-out command needs a command to choose with")
        parts = {
            "model": self.model,
            "batches": self.batches,
            "loss": self.loss or self.score_function,
        }
        missing = [name for name, part in parts.items() if part is None]
        if self.command and len(missing) < len(parts):
            raise ValueError("measure with a command or with a model, but not with both")
        if 0 < len(missing) < len(parts):
            raise ValueError(f"the objective has no {' and no '.join(missing)}")
        if missing and self.batchnorm == "recompute":
            raise ValueError(
                "recomputing BatchNorm needs an objective: a model, batches and a loss"
            )

    @property
    def score_function(self) -> Score | None:
        """`score`, unless that is a name."""
        return None if isinstance(self.score, str) else self.score

    @property
    def can_measure(self) -> bool:
        """Whether there is anything to measure with."""
        return self.model is not None or self.command is not None


KEYWORDS = tuple(field.name for field in fields(ObjectiveSpec))


def find_device(name: str | torch.device | None) -> torch.device | None:
    """The device of that name, where "auto" is the accelerator if there is one."""
    if name is None:
        return None
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    try:
        device = (accelerator or torch.device("cpu")) if name == "auto" else torch.device(name)
    except RuntimeError:
        raise ValueError(f"{name} is no device; say auto, cpu, cuda, cuda:1 or mps") from None
    is_here = accelerator is not None and device.type == accelerator.type
    is_here = is_here and (device.index or 0) < torch.accelerator.device_count()
    if device.type != "cpu" and not is_here:
        raise ValueError(f"torch finds no device {name} here")
    return device
