"""After Extra-Merge (arXiv 2605.26484): consecutive merges lie near a line, so go on along it."""

from dataclasses import dataclass

import numpy as np

from .core.kinds import Selection, StepSelector, progress_through, require_positive
from .core.objective import Objective
from .core.pool import Pool

AMOUNTS = (0.125, 0.25, 0.5, 1, 2, 4)  # in lengths of a mean; 0.5 makes up for the mean's lag


@dataclass(frozen=True)
class ExtraMerge(StepSelector):
    """The mean of the latest window, moved along the line through earlier means of that length.

    The line is their least-squares fit against time. The step doubles while the validation loss
    falls.

    Attributes:
        window: The length of each mean, as a share of the steps that the checkpoints span.
        merges: The number of earlier means. They end within the latest one.
    """

    label = "Extra-Merge"
    window: float = 0.25
    merges: int = 3

    def __post_init__(self) -> None:
        require_positive(self, "merges")
        if not 0 < self.window <= 0.5:
            raise ValueError(f"window must be above 0 and at most 0.5, but is {self.window}")

    def select_at(
        self, steps: np.ndarray, pool: Pool, objective: Objective, rng: np.random.Generator
    ) -> Selection:
        length = self.window * (steps[-1] - steps[0])
        times = np.linspace(-1, 0, self.merges + 1)
        ends = steps[-1] + length * times
        merges = np.diff([progress_through(steps, end - length, end) for end in ends])
        centred = times - times.mean()
        slope = (centred @ merges / (centred @ centred)).round(12)

        best_amount = 0
        lowest_loss = objective.validation_loss(pool.mix(merges[-1]))
        for amount in AMOUNTS:
            loss = objective.validation_loss(pool.mix(merges[-1] + amount * slope))
            if not loss < lowest_loss:
                break
            best_amount = amount
            lowest_loss = loss
        return Selection(merges[-1] + best_amount * slope, details={"amount": best_amount})
