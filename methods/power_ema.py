"""The power-function moving average (Karras et al., 2024)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .core.kinds import Averager, Schedule, every, require_positive

WIDEST = 12**-0.5  # the plain mean of the whole run
NEGLIGIBLE = 1e-7  # a weight below float32's resolution isn't worth reading a file for


@dataclass(frozen=True)
class PowerEMA(Averager):
    """Step t counts as t^gamma, so the average looks back over a fixed share of the run.

    Attributes:
        width: The standard deviation of its weights in time, as a share of the run.
        period: The steps between updates, during a run.
    """

    label = "Power EMA"
    width: float = 0.05
    period: int = 1

    def __post_init__(self) -> None:
        require_positive(self, "period")
        if not 1e-9 <= self.width <= WIDEST:
            raise ValueError(f"width must be between 1e-9 and 0.288, but is {self.width}")

    @cached_property
    def gamma(self) -> float:
        """The largest root of width^2 = (gamma + 1) / ((gamma + 2)^2 (gamma + 3))."""
        return float(np.roots([1, 7, 16 - self.width**-2, 12 - self.width**-2]).real.max())

    def collected_steps(self, schedule: Schedule) -> range:
        return every(self.period, 0, schedule.steps)

    def share(self, count: int) -> float:
        return 1 - (1 - 1 / (count + 1)) ** (self.gamma + 1)

    def coefficients_at(self, steps: np.ndarray) -> np.ndarray:
        """Each checkpoint takes the weight of the steps since the one before.

        The oldest stands for one such stretch, and not for all of a run that is no longer there.
        """
        if len(steps) == 1:
            return np.ones(1)
        start = max(0, 2 * steps[0] - steps[1])
        weight_so_far = (np.append(start, steps) / steps[-1]) ** (self.gamma + 1)
        weight_so_far[weight_so_far < NEGLIGIBLE] = 0
        return np.diff(weight_so_far) / (1 - weight_so_far[0])
