"""Schedule-free optimisation (Defazio et al., 2024), from its authors' library."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch.optim import Optimizer

from .core.copies import restored
from .core.kinds import RATE_RATIO, Rule, Schedule


@dataclass(frozen=True)
class ScheduleFree(Rule):
    """z takes steps at a constant rate, x is its running mean, and x is evaluated.

    The gradient is taken at (1 - beta) z + beta x. It replaces the task's SGD or AdamW.
    """

    label = "Schedule-free"
    beta: float = 0.9

    def __post_init__(self) -> None:
        if not 0 < self.beta < 1:
            raise ValueError(f"beta must be above 0 and below 1, but is {self.beta}")

    def optimizer(self, plain: Optimizer, schedule: Schedule) -> Optimizer:
        import schedulefree

        kept = ("params", "lr", "weight_decay", RATE_RATIO)
        groups = [{key: group[key] for key in kept if key in group} for group in plain.param_groups]
        if isinstance(plain, torch.optim.SGD):
            for group in groups:  # z has no momentum, which lengthened the task's steps this much
                group[RATE_RATIO] = group.get(RATE_RATIO, 1) / (1 - plain.defaults["momentum"])
            optimizer: Any = schedulefree.SGDScheduleFree(groups, momentum=self.beta)
        else:
            beta2 = plain.defaults.get("betas", (0.9, 0.999))[1]
            optimizer = schedulefree.AdamWScheduleFree(groups, betas=(self.beta, beta2))
        optimizer.train()
        return optimizer

    def learning_rate(self, step: int, schedule: Schedule) -> float:
        return schedule.undecayed_rate(step)

    @contextmanager
    def reported_weights(self, optimizer: Any) -> Iterator[None]:
        parameters = []
        for group in optimizer.param_groups:
            parameters += [parameter.detach() for parameter in group["params"]]
        with restored(parameters):  # the library's way back rounds, which would alter the run
            optimizer.eval()
            try:
                yield
            finally:
                optimizer.train()
