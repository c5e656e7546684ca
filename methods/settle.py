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
    """A power EMA of the run, trained on at a rate that falls to zero, in the run's optimizer.

    Attributes:
        share: Its steps, as a share of the run's.
        rate: Its first learning rate, as a share of the one that the run has reached.
        width: The power EMA's width. With 0, it starts from the last checkpoint.
        within: Whether its steps take the place of the run's last ones, and don't follow them.
    """

    label = "Settle"
    only_at_the_end = True
    share: float = 0.05
    rate: float = 0.3
    width: float = 0.05
    within: bool = False

    def __post_init__(self) -> None:
        require_positive(self, "rate")
        if not 0 < self.share < 1:
            raise ValueError(f"share must be above 0 and below 1, but is {self.share}")
        self.starting_average()  # it checks the width

    def _length(self, steps: int) -> int:
        return max(1, round(self.share * steps))

    def fork_step(self, schedule: Schedule) -> int:
        if self.within:
            return schedule.steps - self._length(schedule.steps)
        return schedule.steps

    def last_step(self, step: int) -> int:
        return step if self.within else step + self._length(step)

    def starting_average(self) -> Averager | None:
        return PowerEMA(self.width) if self.width else None

    def learning_rate(self, step: int, schedule: Schedule) -> float:
        fork = self.fork_step(schedule)
        progress = (step - 1 - fork) / self._length(schedule.steps)
        return self.rate * schedule.learning_rate(max(fork, 1)) * (1 - progress)

    @classmethod
    def saved_form(cls) -> type[Method]:
        return SettleSaved


@dataclass(frozen=True)
class SettleSaved(StepSelector):
    """The same on saved checkpoints. Adam starts afresh, so its rate rises over the first tenth.

    Attributes:
        lr: The rate at which training ended, which checkpoints don't tell.
        max_iteration: The number of steps.
        rate: Its rate before the warm-up and the decay, as a share of `lr`.
        width: The power EMA's width.
    """

    label = "Settle"
    lr: float = 0.0
    max_iteration: int = 100
    rate: float = Settle.rate
    width: float = Settle.width

    def __post_init__(self) -> None:
        if not self.lr:
            raise ValueError("settle needs lr, the rate of Adam at which your training ended")
        require_positive(self, "lr", "max_iteration", "rate")
        PowerEMA(self.width)  # it checks the width

    def select_at(
        self, steps: np.ndarray, pool: Pool, objective: Objective, rng: np.random.Generator
    ) -> Selection:
        coefficients = PowerEMA(self.width).coefficients_at(steps)
        weights = pool.mix(coefficients).clone()
        adam = torch.optim.Adam([weights])
        for i in range(self.max_iteration):
            warm_up = 10 * (i + 1) / self.max_iteration
            decay = 1 - i / self.max_iteration
            adam.param_groups[0]["lr"] = self.rate * self.lr * min(warm_up, decay)
            weights.grad = objective.gradient(weights, objective.batch()).to(weights)
            adam.step()
        return Selection(coefficients, weights.detach())
