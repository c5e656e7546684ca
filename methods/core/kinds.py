"""The three kinds of method: rules, averagers and selectors.

A method is a frozen dataclass whose fields are its settings. The *plain run* is a task's own
training, which every method shares unless it is a rule.
"""

import math
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, ClassVar

import numpy as np
from torch import Tensor
from torch.optim import Optimizer

from .objective import Objective
from .pool import Pool

RATE_RATIO = "rate_share"  # the key, in a parameter group, of its rate over the schedule's


@dataclass(frozen=True)
class Schedule:
    """The plain run, as far as a method may know it. Steps count from 1.

    Attributes:
        steps: The length of the run.
        learning_rate: Gives the rate of a step.
        peak_learning_rate: The rate before any warm-up or decay is applied.
        drops: The steps after which the rate falls.
        warmup: The number of steps over which it rises.
    """

    steps: int
    learning_rate: Callable[[int], float]
    peak_learning_rate: float
    drops: tuple[int, ...] = ()
    warmup: float = 0

    def undecayed_rate(self, step: int) -> float:
        """Return the rate at `step` of a run that warms up and then stays at the peak."""
        return self.peak_learning_rate * (min(1, step / self.warmup) if self.warmup else 1)


@dataclass(frozen=True)
class Observation:
    """What an averager sees of training, at a step that it collects.

    Attributes:
        weights: The model's parameters and then its floating-point buffers, as one vector.
        step: The step that has just been taken.
        count: How many steps the averager has collected before this one.
        schedule: The plain run.
        validation_loss: Gives the loss of these weights on that many validation batches.
        shapes: The shape of each tensor in `weights`, by its name and in that order.
    """

    weights: Tensor
    step: int
    count: int
    schedule: Schedule
    validation_loss: Callable[[int], float]
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)

    def by_name(self, vector: Tensor) -> dict[str, Tensor]:
        """Split `weights`, or any vector like it, into views that have the tensors' shapes."""
        parts = vector.split([math.prod(shape) for shape in self.shapes.values()])
        return {
            name: part.view(self.shapes[name])
            for name, part in zip(self.shapes, parts, strict=True)
        }


@dataclass(frozen=True)
class Method:
    """The base of all methods. One that is of no further kind reports the last weights.

    Extend `Rule`, `Averager` or `Selector`, or `Rule` and one of the other two. Any method may
    also override these optional hooks:

    - `last_step` trains on beyond the step that is reported.
    - `check_pool_size` refuses a pool that is too small.
    - `works_on_saved`, `saved_form` and `saved_defaults` say what it means on saved checkpoints.

    Attributes:
        label: Its heading in tables.
        paper: Where it was published, as a leaderboard credits it.
        grid: The values of its settings to try, if it enters a study that tunes.
        batchnorm: "recompute", "average" or "last", to overrule the run's BatchNorm policy.
        needs_pool: Whether it chooses from stored checkpoints.
        needs_objective: Whether it evaluates a loss.
        spreads: Whether it can share batches between ranks, through `Objective.across_ranks`.
        only_at_the_end: Whether it has a result only for a run's last step.
    """

    label: ClassVar[str] = ""
    paper: ClassVar[str] = ""
    grid: ClassVar[Mapping[str, Sequence[Any]]] = {}
    batchnorm: ClassVar[str | None] = None
    needs_pool: ClassVar[bool] = False
    needs_objective: ClassVar[bool] = False
    spreads: ClassVar[bool] = False
    only_at_the_end: ClassVar[bool] = False

    def last_step(self, step: int) -> int:
        """Return the step to train to, for the result that is reported at `step`."""
        return step

    def training_rule(self) -> "Rule | None":
        """Return the method itself if it is a rule, and None if it shares the plain run."""
        return self if isinstance(self, Rule) else None

    def checkpoints_seen(self, schedule: Schedule, step: int, k: int) -> int:
        """Count the checkpoints that the result at `step` can draw on, given a pool of k."""
        return 1

    def check_pool_size(self, k: int) -> None:
        """Raise ValueError if the method can't work on a pool of k checkpoints."""

    def works_on_saved(self) -> bool:
        """Whether it applies to saved checkpoints. One that only changes training does not."""
        return self.training_rule() is None and self.last_step(1) == 1

    @classmethod
    def saved_form(cls) -> "type[Method]":
        """Return the class that its name stands for on saved checkpoints."""
        return cls

    @classmethod
    def saved_defaults(cls, k: int) -> dict[str, Any]:
        """Return the settings that have another default on k saved checkpoints than in a run."""
        return {}


@dataclass(frozen=True)
class Rule(Method):
    """Changes training from some step on, in a fork of the plain run.

    All of its hooks are optional:

    - `fork_step` says where it leaves the plain run.
    - `starting_average` starts it from an average of the plain run.
    - `optimizer` wraps or replaces the task's optimizer.
    - `learning_rate` gives its own schedule.
    - `reported_weights` swaps in other weights for evaluation.
    - `training_settings` names the settings that change training.
    """

    def fork_step(self, schedule: Schedule) -> int:
        """Return the last step that it shares with the plain run. With 0, it shares none."""
        return 0

    def starting_average(self) -> "Averager | None":
        """Return an averager of the plain run to start from, or None for the live weights."""
        return None

    def optimizer(self, plain: Optimizer, schedule: Schedule) -> Optimizer:
        """Return the fork's optimizer: `plain`, a wrapper around it, or a new one.

        `plain` is the task's optimizer, with its state at `fork_step`.
        """
        return plain

    def learning_rate(self, step: int, schedule: Schedule) -> float:
        """Return the rate of a step after `fork_step`."""
        return schedule.learning_rate(step)

    def reported_weights(self, optimizer: Optimizer) -> AbstractContextManager[Any]:
        """Return a context in which the model holds the weights to evaluate."""
        return nullcontext()

    def training_settings(self) -> dict[str, Any]:
        """Return the settings that change training, which by default are all of them.

        Methods that agree on them share a fork.
        """
        return asdict(self)


@dataclass(frozen=True)
class Averager(Method, ABC):
    """Watches training, and by default keeps a running mean: mean += share * (weights - mean).

    `collected_steps` is required. The other hooks are optional:

    - `share` weighs each new checkpoint.
    - `updated` and `mean_in` keep a state of its own, of tensors, numbers, lists and dicts. It is
      saved with the run. Such an averager can't be applied to saved checkpoints.
    - `details` adds to its record.
    - `coefficients_at` weighs saved checkpoints in another way than `share` does.
    """

    @abstractmethod
    def collected_steps(self, schedule: Schedule) -> range:
        """Return the steps after which it looks at the weights."""

    def share(self, count: int) -> float:
        """Return a new checkpoint's share of the mean, from 0 to 1, after `count` earlier ones.

        The mean starts at the first checkpoint. By default, the shares give the plain mean.
        """
        return 1 / (count + 1)

    def updated(self, state: Any, seen: Observation) -> Any:
        """Return the new state, given the last one, which is None at first.

        Other averagers see the same weights, so don't change them.
        """
        return seen.weights if state is None else state.lerp(seen.weights, self.share(seen.count))

    def mean_in(self, state: Any) -> Tensor:
        """Return the weights to evaluate, as a vector like `Observation.weights`."""
        return state

    def details(self, state: Any) -> dict[str, Any]:
        """Return JSON values for its record. One named `loss_evaluations` counts as a cost."""
        return {}

    def coefficients(self, count: int) -> np.ndarray:
        """Return each checkpoint's weight in the mean of `count`, oldest first."""
        coefficients = np.zeros(count)
        coefficients[:1] = 1  # as in `updated`, the mean starts at the first
        for i in range(1, count):
            coefficients *= 1 - self.share(i)
            coefficients[i] = self.share(i)
        return coefficients

    def coefficients_at(self, steps: np.ndarray) -> np.ndarray:
        """Weigh checkpoints that were saved at `steps`. Those outside `collected_steps` get 0.

        A setting named K is taken for its period, which counts checkpoints here.
        """
        if steps[0] < 1 or (steps % 1).any():  # such as epochs, which only give an order
            steps = np.arange(1, len(steps) + 1)
        period = getattr(self, "K", 1)
        unspaced = replace(self, K=1) if _default_K(type(self)) else self
        wanted = unspaced.collected_steps(Schedule(int(steps[-1]), lambda step: 1.0, 1.0))
        collected = [i for i, step in enumerate(steps) if int(step) in wanted][::-period][::-1]
        if not collected:
            name = self.label or type(self).__name__
            raise ValueError(f"{name} collects none of the steps at which these were saved")
        coefficients = np.zeros(len(steps))
        coefficients[collected] = self.coefficients(len(collected))
        return coefficients

    def checkpoints_seen(self, schedule: Schedule, step: int, k: int) -> int:
        return bisect_right(self.collected_steps(schedule), step)

    def works_on_saved(self) -> bool:
        kind = type(self)
        keeps_a_mean = kind.updated is Averager.updated and kind.mean_in is Averager.mean_in
        return keeps_a_mean or kind.coefficients_at is not Averager.coefficients_at

    @classmethod
    def saved_defaults(cls, k: int) -> dict[str, Any]:
        return {"K": 1} if _default_K(cls) else {}


@dataclass(frozen=True)
class Selection:
    """What a selector decides.

    Attributes:
        coefficients: The weight of each checkpoint of the pool, oldest first.
        weights: The parameters as a vector, if they aren't that mix. Buffers then get the mean.
        details: JSON values by name, which go into the record.
    """

    coefficients: np.ndarray
    weights: Tensor | None = None
    details: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def mean_of(cls, indices: Iterable[int], k: int, **details: Any) -> "Selection":
        """Make the plain mean of those positions, from 0, in a pool of k."""
        coefficients = np.zeros(k)
        coefficients[list(indices)] = 1
        return cls(coefficients / coefficients.sum(), details=details)

    @property
    def indices(self) -> list[int]:
        """The positions of the checkpoints that have any weight."""
        return np.flatnonzero(self.coefficients).tolist()


@dataclass(frozen=True)
class Selector(Method, ABC):
    """Turns a pool of checkpoints and an objective into coefficients.

    `select` is its one hook. Set `needs_objective` to False if that never uses the objective.
    """

    needs_pool: ClassVar[bool] = True
    needs_objective: ClassVar[bool] = True

    @abstractmethod
    def select(self, pool: Pool, objective: Objective, rng: np.random.Generator) -> Selection:
        """Choose coefficients that add up to 1, one for each checkpoint. Leave the pool as it is.

        The objective holds no test data. Draw random numbers from `rng` alone.
        """

    def select_at(
        self, steps: np.ndarray, pool: Pool, objective: Objective, rng: np.random.Generator
    ) -> Selection:
        """Like `select`, given the step at which each checkpoint was saved."""
        return self.select(pool, objective, rng)

    def checkpoints_seen(self, schedule: Schedule, step: int, k: int) -> int:
        return k

    @classmethod
    def saved_defaults(cls, k: int) -> dict[str, Any]:
        K = _default_K(cls)
        return {"K": min(K, k)} if K else {}


@dataclass(frozen=True)
class StepSelector(Selector, ABC):
    """A selector that weighs checkpoints by their steps. Its one required hook is `select_at`."""

    @abstractmethod
    def select_at(
        self, steps: np.ndarray, pool: Pool, objective: Objective, rng: np.random.Generator
    ) -> Selection: ...

    def select(self, pool: Pool, objective: Objective, rng: np.random.Generator) -> Selection:
        return self.select_at(np.arange(1.0, len(pool) + 1), pool, objective, rng)


@dataclass(frozen=True)
class SubsetSelector(Selector, ABC):
    """A selector that averages up to K of the checkpoints. Its one required hook is `select`."""

    K: int = 20

    def __post_init__(self) -> None:
        require_positive(self, "K")

    def check_pool_size(self, k: int) -> None:
        if k < self.K:
            raise ValueError(f"K = {self.K} is more than the k = {k} checkpoints in the pool")


def run_selector(
    selector: Selector,
    steps: np.ndarray,
    pool: Pool,
    objective: Objective,
    rng: np.random.Generator,
) -> Selection:
    """Call a selector and check what it gives. The benchmark and the tool both come here."""
    selection = selector.select_at(np.asarray(steps, float), pool, objective, rng)
    coefficients = np.asarray(selection.coefficients, float)
    name = selector.label or type(selector).__name__
    usable = coefficients.shape == (len(pool),) and np.isfinite(coefficients).all()
    if not (usable and (selection.weights is None or selection.weights.isfinite().all())):
        raise FloatingPointError(f"{name} gave no usable weights")
    if selection.weights is None:
        require_sum_of_one(name, coefficients)
    return replace(selection, coefficients=coefficients)


def require_sum_of_one(name: str, coefficients: np.ndarray) -> None:
    """Raise FloatingPointError if a method's coefficients would scale the model."""
    if not abs((total := coefficients.sum()) - 1) < 1e-5:
        raise FloatingPointError(f"{name} gave coefficients that add up to {total:g}, and not to 1")


def _default_K(kind: type[Method]) -> int | None:
    defaults = [setting.default for setting in fields(kind) if setting.name == "K"]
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
    """Raise ValueError unless each of these settings is positive and finite."""
    for name in names:
        if not 0 < (value := getattr(method, name)) < float("inf"):
            raise ValueError(f"{name} must be positive, but is {value}")


def every(period: int, after: int, last: int) -> range:
    """Every `period`-th step later than `after`, counted so that `last` is one of them."""
    return range(after + 1 + (last - after - 1) % period, last + 1, period)
