"""Lowering the learning rate to zero, which is what an average is meant to replace."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from .core.kinds import Rule, Schedule
from .ema_tuned import TunedEMA
from .wsm import DECAYS


@dataclass(frozen=True)
class Decay(Rule):
    """Over the last steps, the rate falls to zero from wherever the plain run has brought it.

    Attributes:
        share: The share of the steps over which the rate falls.
        shape: How it falls: "linear" or "1-sqrt".
    """

    label = "Decay"
    share: float = 0.2
    shape: Literal["linear", "1-sqrt"] = "linear"

    def __post_init__(self) -> None:
        if self.shape not in ("linear", "1-sqrt"):
            raise ValueError(f"shape must be linear or 1-sqrt, but is {self.shape}")
        if not 0 < self.share < 1:
            raise ValueError(f"share must be above 0 and below 1, but is {self.share}")

    def fork_step(self, schedule: Schedule) -> int:
        return schedule.steps - max(1, round(self.share * schedule.steps))

    def learning_rate(self, step: int, schedule: Schedule) -> float:
        fork = self.fork_step(schedule)
        progress = (step - 1 - fork) / (schedule.steps - fork)
        return schedule.learning_rate(max(fork, 1)) * float(DECAYS[self.shape](progress))

    def training_settings(self) -> dict[str, Any]:
        return {"share": self.share, "shape": self.shape}


@dataclass(frozen=True)
class AveragedDecay(Decay, TunedEMA):
    """A tuned EMA of the checkpoints of a decay."""

    label = "Decay + EMA"

    def __post_init__(self) -> None:
        Decay.__post_init__(self)
        TunedEMA.__post_init__(self)


@dataclass(frozen=True)
class Cosine(Rule):
    """A run of its own, with the task's warm-up and a cosine over all of training."""

    label = "Cosine"

    def learning_rate(self, step: int, schedule: Schedule) -> float:
        progress = (step - 1) / schedule.steps
        return schedule.undecayed_rate(step) * (1 + math.cos(math.pi * progress)) / 2
