"""The three kinds of method. Each is a frozen dataclass whose fields are its settings."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass, field, fields
from typing import Any, ClassVar, Protocol

import numpy as np
from torch import Tensor
from torch.optim import Optimizer

from .objective import Objective
from .pool import Pool


@dataclass(frozen=True)
class Schedule:
    """The plain training run, as far as a method may know it. Steps count from 1."""

    steps: int
    learning_rate: Callable[[int], float]
    peak_learning_rate: float
    drops: tuple[int, ...] = ()  # the steps after which the learning rate falls
    warmup: float = 0  # the steps over which it rises

    def undecayed_rate(self, step: int) -> float:
        """The warm-up, and then the peak."""
        return self.peak_learning_rate * (min(1, step / self.warmup) if self.warmup else 1)


@dataclass(frozen=True)
class Observation:
    """What an averager sees of training, at a step that it collects."""

    weights: Tensor
    step: int
    count: int  # of the steps that it collected before
    schedule: Schedule
    validation_loss: Callable[[int], float]  # of the weights, on that many batches


class Run(Protocol):
    """A training run at a step that is reported. Weights are vectors, the buffers last."""

    def running_mean(self) -> Tensor | None:
        """What the averager has gathered; None before its first checkpoint."""
        ...

    def selected_by(self, selector: "Selector") -> Tensor | None:
        """What the selector makes of the run's pool and objective."""
        ...


class Saved(Protocol):
    """Checkpoints that exist already, oldest first."""

    @property
    def steps(self) -> np.ndarray:
        """When each was saved; 1, 2, 3 .. where that isn't known."""
        ...

    def selection_by(self, selector: "Selector") -> "Selection":
        """What the selector makes of them, with the user's objective."""
        ...


@dataclass(frozen=True)
class Method:
    """On its own, a method reports the weights that training has reached."""

    label: ClassVar[str] = ""  # the heading in tables
    batchnorm: ClassVar[str | None] = None  # set to overrule the run's BatchNorm policy
    needs_pool: ClassVar[bool] = False
    needs_objective: ClassVar[bool] = False
    spreads: ClassVar[bool] = False  # True if it passes what it computes to `across_ranks`
    only_at_the_end: ClassVar[bool] = False  # True if it has no result for earlier windows

    def last_step(self, step: int) -> int:
        """How far to train for the result that is reported at `step`."""
        return step

    def training_rule(self) -> "Rule | None":
        """What changes its training; None if it shares the plain run."""
        return None

    def running_averager(self) -> "Averager | None":
        """What has to watch its training."""
        return None

    def final_weights(self, run: Run) -> Tensor | None:
        """The weights to evaluate; None for those that training has reached."""
        return None

    def checkpoints_seen(self, schedule: Schedule, step: int, k: int) -> int:
        """How many checkpoints its result at `step` can draw on."""
        return 1

    def check_pool_size(self, k: int) -> None:
        """Raises ValueError if it can't work on k checkpoints."""

    def works_on_saved(self) -> bool:
        """False if all that it does is to change or prolong training."""
        watches = self.running_averager() is not None
        return watches or (self.training_rule() is None and self.last_step(1) == 1)

    @classmethod
    def saved_form(cls) -> "type[Method]":
        """The class that its name stands for on saved checkpoints."""
        return cls

    @classmethod
    def saved_defaults(cls, k: int) -> dict[str, Any]:
        """The settings that have another default on k saved checkpoints than in a run."""
        return {}

    def select_saved(self, saved: Saved) -> "Selection":
        """Its result on checkpoints that exist already."""
        return Selection.mean_of([-1], len(saved.steps))


@dataclass(frozen=True)
class Rule(Method):
    """Changes training from some step on, in a fork of the plain run."""

    def training_rule(self) -> "Rule":
        return self

    def fork_step(self, schedule: Schedule) -> int:
        """The last step that is shared with the plain run."""
        return 0

    def starting_average(self) -> "Averager | None":
        """The average of the plain run that the fork starts from; None is its last weights."""
        return None

    def optimizer(self, plain: Optimizer, schedule: Schedule) -> Optimizer:
        return plain

    def learning_rate(self, step: int, schedule: Schedule) -> float:
        return schedule.learning_rate(step)

    def reported_weights(self, optimizer: Optimizer) -> AbstractContextManager[Any]:
        """A context in which the model holds the weights to evaluate."""
        return nullcontext()

    def training_settings(self) -> dict[str, Any]:
        """The settings that shape the trajectory; methods that agree on them share a fork."""
        return asdict(self)


@dataclass(frozen=True)
class Averager(Method, ABC):
    """Watches training. By default its state is a running mean: mean += share * (weights - mean).

    A state of its own may be made of tensors, numbers, lists and dicts. It is saved with the run.
    """

    @abstractmethod
    def collected_steps(self, schedule: Schedule) -> range: ...

    def share(self, count: int) -> float:
        """The share of a new checkpoint in a mean that has seen `count` of them."""
        return 1 / (count + 1)

    def updated(self, state: Any, seen: Observation) -> Any:
        """`state` is None at first. It leaves `seen.weights` alone, which others see too."""
        return seen.weights if state is None else state.lerp(seen.weights, self.share(seen.count))

    def mean_in(self, state: Any) -> Tensor:
        return state

    def details(self, state: Any) -> dict[str, Any]:
        """JSON values for the record. `loss_evaluations` among them counts as a cost."""
        return {}

    def running_averager(self) -> "Averager":
        return self

    def final_weights(self, run: Run) -> Tensor | None:
        return run.running_mean()

    def checkpoints_seen(self, schedule: Schedule, step: int, k: int) -> int:
        return bisect_right(self.collected_steps(schedule), step)

    def coefficients(self, count: int) -> np.ndarray:
        """The weight of each of `count` collected checkpoints in the final mean."""
        coefficients = np.zeros(count)
        for i in range(count):
            coefficients *= 1 - self.share(i)
            coefficients[i] = self.share(i)
        return coefficients

    @classmethod
    def saved_defaults(cls, k: int) -> dict[str, Any]:
        """K is a period, and saved checkpoints are spaced out already."""
        return {"K": 1} if _default_K(cls) else {}

    def select_saved(self, saved: Saved) -> "Selection":
        coefficients = np.zeros(len(saved.steps))
        collected = np.array(every(getattr(self, "K", 1), 0, len(coefficients))) - 1
        coefficients[collected] = self.coefficients(len(collected))
        return Selection(coefficients)


@dataclass(frozen=True)
class Selection:
    """One coefficient per checkpoint of a pool."""

    coefficients: np.ndarray
    weights: Tensor | None = None  # the parameters, where they are no plain mix of the pool
    details: dict[str, Any] = field(default_factory=dict)  # JSON values, kept in the record

    @classmethod
    def mean_of(cls, indices: Iterable[int], k: int, **details: Any) -> "Selection":
        coefficients = np.zeros(k)
        coefficients[list(indices)] = 1
        return cls(coefficients / coefficients.sum(), details=details)

    @property
    def indices(self) -> list[int]:
        return np.flatnonzero(self.coefficients).tolist()


@dataclass(frozen=True)
class Selector(Method, ABC):
    """Turns a pool of checkpoints and an objective into coefficients."""

    needs_pool: ClassVar[bool] = True
    needs_objective: ClassVar[bool] = True

    @abstractmethod
    def select(self, pool: Pool, objective: Objective, rng: np.random.Generator) -> Selection: ...

    def select_at(
        self, steps: np.ndarray, pool: Pool, objective: Objective, rng: np.random.Generator
    ) -> Selection:
        """`select`, for a caller who knows the step of each checkpoint."""
        return self.select(pool, objective, rng)

    def final_weights(self, run: Run) -> Tensor | None:
        return run.selected_by(self)

    def checkpoints_seen(self, schedule: Schedule, step: int, k: int) -> int:
        return k

    @classmethod
    def saved_defaults(cls, k: int) -> dict[str, Any]:
        return {"K": min(K, k)} if (K := _default_K(cls)) else {}

    def select_saved(self, saved: Saved) -> Selection:
        return saved.selection_by(self)


@dataclass(frozen=True)
class StepSelector(Selector, ABC):
    """A selector that weighs checkpoints by their steps. Without those, it counts them from 1."""

    @abstractmethod
    def select_at(
        self, steps: np.ndarray, pool: Pool, objective: Objective, rng: np.random.Generator
    ) -> Selection: ...

    def select(self, pool: Pool, objective: Objective, rng: np.random.Generator) -> Selection:
        return self.select_at(np.arange(1.0, len(pool) + 1), pool, objective, rng)


@dataclass(frozen=True)
class SubsetSelector(Selector, ABC):
    """A selector that averages at most K checkpoints."""

    K: int = 20

    def __post_init__(self) -> None:
        require_positive(self, "K")

    def check_pool_size(self, k: int) -> None:
        if k < self.K:
            raise ValueError(f"K = {self.K} is more than the k = {k} checkpoints in the pool")


def _default_K(kind: type[Method]) -> int | None:
    defaults = [one.default for one in fields(kind) if one.name == "K"]
    return next((default for default in defaults if isinstance(default, int)), None)


def progress_through(steps: np.ndarray, start: float, end: float) -> np.ndarray:
    """The k + 1 borders of the stretches of training that k checkpoints stand for.

    Each stands for the steps since the one before. 0 is `start`, or as far back as the checkpoints
    reach, and 1 is `end`.
    """
    borders = np.append(2 * steps[0] - steps[1] if len(steps) > 1 else steps[0] - 1, steps)
    start = max(start, borders[0])
    if end <= start:
        return (borders >= end).astype(float)
    return ((borders - start) / (end - start)).round(12).clip(0, 1)


def require_positive(method: Method, *names: str) -> None:
    for name in names:
        if not 0 < (value := getattr(method, name)) < float("inf"):
            raise ValueError(f"{name} must be positive, but is {value}")


def every(period: int, after: int, last: int) -> range:
    """Every `period`-th step later than `after`, counted so that `last` is one of them."""
    return range(after + 1 + (last - after - 1) % period, last + 1, period)
