"""Start from an average, and train briefly at a low, falling rate."""

from dataclasses import dataclass

import numpy as np
import torch

from .core.kinds import Averager, Method, Rule, Schedule, Selection, StepSelector, require_positive
from .core.objective import Objective
from .core.pool import Pool
from .power_ema import PowerEMA


@dataclass(frozen=True)
class Settle(Rule):
    """A power EMA of the run, trained on at a rate that falls to zero, in the run's optimizer."""

    label = "Settle"
    only_at_the_end = True
    share: float = 0.05  # its steps, as a share of the run's
    rate: float = 0.3  # its first learning rate, as a share of the one that the run has reached
    width: float = 0.05  # the power EMA's; 0 starts from the last checkpoint
    within: bool = False  # its steps take the place of the run's last ones

    def __post_init__(self) -> None:
        require_positive(self, "rate")
        if not 0 < self.share < 1:
            raise ValueError(f"share must be above 0 and below 1, but is {self.share}")
        self.starting_average()

    def _length(self, steps: int) -> int:
        return max(1, round(self.share * steps))

    def fork_step(self, schedule: Schedule) -> int:
        return schedule.steps - self.within * self._length(schedule.steps)

    def last_step(self, step: int) -> int:
        return step if self.within else step + self._length(step)

    def starting_average(self) -> Averager | None:
        return PowerEMA(self.width) if self.width else None

    def learning_rate(self, step: int, schedule: Schedule) -> float:
        fork = self.fork_step(schedule)
        x = (step - 1 - fork) / self._length(schedule.steps)
        return self.rate * schedule.learning_rate(max(fork, 1)) * (1 - x)

    @classmethod
    def saved_form(cls) -> type[Method]:
        return SettleSaved


@dataclass(frozen=True)
class SettleSaved(StepSelector):
    """The same on saved checkpoints. Adam starts afresh, so its rate rises over the first tenth."""

    label = "Settle"
    lr: float = 0.0  # the rate at which training ended, which checkpoints don't tell
    max_iteration: int = 100
    rate: float = Settle.rate
    width: float = Settle.width

    def __post_init__(self) -> None:
        if not self.lr:
            raise ValueError("settle needs lr, the rate of Adam at which your training ended")
        require_positive(self, "lr", "max_iteration", "rate")
        PowerEMA(self.width)

    def select_at(
        self, steps: np.ndarray, pool: Pool, objective: Objective, rng: np.random.Generator
    ) -> Selection:
        coefficients, n = PowerEMA(self.width).coefficients_at(steps), self.max_iteration
        weights = pool.mix(coefficients).clone()
        adam = torch.optim.Adam([weights])
        for i in range(n):
            adam.param_groups[0]["lr"] = self.rate * self.lr * min(10 * (i + 1) / n, 1 - i / n)
            weights.grad = objective.gradient(weights, objective.batch()).to(weights)
            adam.step()
        return Selection(coefficients, weights.detach())
