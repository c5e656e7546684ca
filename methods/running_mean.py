"""SWA as the stability bounds know it."""

from dataclasses import dataclass

from .core.kinds import Averager, Schedule


@dataclass(frozen=True)
class RunningMean(Averager):
    """The mean of every step so far, with the learning rate left alone."""

    label = "SWA (all steps)"

    def collected_steps(self, schedule: Schedule) -> range:
        return range(1, schedule.steps + 1)
