"""Stochastic weight averaging (Izmailov et al., 2018), in the form that the SeWA paper uses."""

import math
from dataclasses import dataclass
from typing import Any

from .core.kinds import Averager, Rule, Schedule, every, require_positive


@dataclass(frozen=True)
class SWA(Rule, Averager):
    """Anneals the learning rate over the last quarter, and averages every K-th step of it.

    Attributes:
        K: The steps between two that it collects.
        start: The share of training before it begins.
        floor: The last learning rate, as a share of the one at its start.
    """

    label = "SWA"
    K: int = 20
    start: float = 0.75
    floor: float = 0.1

    def __post_init__(self) -> None:
        require_positive(self, "K", "floor")
        if not 0 <= self.start < 1:
            raise ValueError(f"start must be at least 0 and below 1, but is {self.start}")

    def fork_step(self, schedule: Schedule) -> int:
        return int(self.start * schedule.steps)

    def learning_rate(self, step: int, schedule: Schedule) -> float:
        fork = self.fork_step(schedule)
        cosine = (1 + math.cos(math.pi * (step - fork) / (schedule.steps - fork))) / 2
        return schedule.learning_rate(max(fork, 1)) * (self.floor + (1 - self.floor) * cosine)

    def training_settings(self) -> dict[str, Any]:
        return {"start": self.start, "floor": self.floor}

    def collected_steps(self, schedule: Schedule) -> range:
        return every(self.K, self.fork_step(schedule), schedule.steps)

    @classmethod
    def saved_defaults(cls, k: int) -> dict[str, Any]:
        """The user has chosen the checkpoints already, so all of them count."""
        return {"K": 1, "start": 0.0}
