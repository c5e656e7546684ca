"""The baselines that average nothing. "SGD" is the papers' name for the task's own optimizer."""

from dataclasses import dataclass

from .core.kinds import Method, require_positive


@dataclass(frozen=True)
class SGD(Method):
    """The last weights of plain training."""

    label = "SGD"


@dataclass(frozen=True)
class SGDOwnStatistics(Method):
    """SGD with the BatchNorm statistics that training left."""

    label = "SGD (own BN)"
    batchnorm = "last"


@dataclass(frozen=True)
class SGDExtended(Method):
    """SGD, continued for a step for each of the M * max_iteration losses that SeWA evaluates."""

    label = "SGD (extended)"
    M: int = 1
    max_iteration: int = 1000

    def __post_init__(self) -> None:
        require_positive(self, "M", "max_iteration")

    def last_step(self, step: int) -> int:
        return step + self.M * self.max_iteration
