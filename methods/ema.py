"""The exponential moving average."""

from dataclasses import dataclass

from .core.kinds import Averager, Schedule, every, require_positive


@dataclass(frozen=True)
class EMA(Averager):
    """e <- decay * e + (1 - decay) * w, every K steps."""

    label = "EMA"
    K: int = 20
    decay: float = 0.9

    def __post_init__(self) -> None:
        require_positive(self, "K")
        if not 0 <= self.decay < 1:
            raise ValueError(f"decay must be at least 0 and below 1, but is {self.decay}")

    def collected_steps(self, schedule: Schedule) -> range:
        return every(self.K, 0, schedule.steps)

    def share(self, count: int) -> float:
        return 1 - self.decay
