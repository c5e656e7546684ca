"""The optimizers that Lookahead and SLRLA are compared with. They replace the task's own."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from .core.kinds import RATE_RATIO, Rule, Schedule, require_positive
from .lookahead import Lookahead, check_lookahead


@dataclass(frozen=True)
class OtherOptimizer(Rule, ABC):
    """Another optimizer than the task's, whose rate follows the shape of the task's schedule.

    Its one required hook is `build`.

    Attributes:
        lr: The peak learning rate.
        weight_decay: The weight decay.
    """

    lr: float = 1e-3
    weight_decay: float = 5e-4

    def __post_init__(self) -> None:
        require_positive(self, "lr")
        if not 0 <= self.weight_decay < float("inf"):
            raise ValueError(f"weight_decay must be at least 0, but is {self.weight_decay}")

    @abstractmethod
    def build(self, parameters: list[Tensor], schedule: Schedule, **rates: Any) -> Optimizer:
        """Make the optimizer for these groups of parameters. `rates` are lr and weight_decay."""

    def optimizer(self, plain: Optimizer, schedule: Schedule) -> Optimizer:
        groups: Any = [
            {name: group[name] for name in ("params", RATE_RATIO) if name in group}
            for group in plain.param_groups
        ]
        return self.build(groups, schedule, lr=self.lr, weight_decay=self.weight_decay)

    def learning_rate(self, step: int, schedule: Schedule) -> float:
        return self.lr * schedule.learning_rate(step) / schedule.peak_learning_rate


@dataclass(frozen=True)
class RetunedSGD(OtherOptimizer):
    """torch's SGD with momentum, at another learning rate than the task's.

    Attributes:
        lr: The peak learning rate.
        weight_decay: The weight decay.
    """

    label = "SGD (own lr)"
    lr: float = 0.05
    weight_decay: float = 1e-3

    def build(self, parameters: list[Tensor], schedule: Schedule, **rates: Any) -> Optimizer:
        return torch.optim.SGD(parameters, momentum=0.9, foreach=True, **rates)


@dataclass(frozen=True)
class Adam(OtherOptimizer):
    """torch's Adam.

    Attributes:
        lr: The peak learning rate.
        weight_decay: The weight decay.
    """

    label = "Adam"

    def build(self, parameters: list[Tensor], schedule: Schedule, **rates: Any) -> Optimizer:
        return torch.optim.Adam(parameters, fused=True, **rates)


@dataclass(frozen=True)
class AdamW(OtherOptimizer):
    """torch's AdamW.

    Attributes:
        lr: The peak learning rate.
        weight_decay: The weight decay.
    """

    label = "AdamW"
    weight_decay: float = 0.01

    def build(self, parameters: list[Tensor], schedule: Schedule, **rates: Any) -> Optimizer:
        return torch.optim.AdamW(parameters, fused=True, **rates)


@dataclass(frozen=True)
class RAdam(OtherOptimizer):
    """torch's RAdam.

    Attributes:
        lr: The peak learning rate.
        weight_decay: The weight decay.
    """

    label = "RAdam"

    def build(self, parameters: list[Tensor], schedule: Schedule, **rates: Any) -> Optimizer:
        return torch.optim.RAdam(parameters, foreach=True, **rates)


@dataclass(frozen=True)
class AdaBound(OtherOptimizer):
    """pytorch-optimizer's AdaBound.

    Attributes:
        lr: The peak learning rate.
        weight_decay: The weight decay.
    """

    label = "AdaBound"

    def build(self, parameters: list[Tensor], schedule: Schedule, **rates: Any) -> Optimizer:
        import pytorch_optimizer

        return pytorch_optimizer.AdaBound(parameters, weight_decouple=False, **rates)


@dataclass(frozen=True)
class AdaBelief(OtherOptimizer):
    """pytorch-optimizer's AdaBelief.

    Attributes:
        lr: The peak learning rate.
        weight_decay: The weight decay.
    """

    label = "AdaBelief"

    def build(self, parameters: list[Tensor], schedule: Schedule, **rates: Any) -> Optimizer:
        import pytorch_optimizer

        return pytorch_optimizer.AdaBelief(parameters, weight_decouple=False, eps=1e-8, **rates)


@dataclass(frozen=True)
class Polyak(OtherOptimizer):
    """torch's ASGD: no momentum, and the mean of every step from `start` on is evaluated.

    Attributes:
        lr: The peak learning rate.
        weight_decay: The weight decay.
        start: The share of training before the mean begins.
    """

    label = "Polyak"
    lr: float = 0.3
    weight_decay: float = 1e-3
    start: float = 0.75

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.start < 1:
            raise ValueError(f"start must be at least 0 and below 1, but is {self.start}")

    def build(self, parameters: list[Tensor], schedule: Schedule, **rates: Any) -> Optimizer:
        optimizer = torch.optim.ASGD(
            parameters, lambd=0, t0=int(self.start * schedule.steps), **rates
        )
        for group in optimizer.param_groups:  # or it would wait for a GPU to read its own counters
            group["capturable"] = all(parameter.is_cuda for parameter in group["params"])
        return optimizer

    @contextmanager
    def reported_weights(self, optimizer: Optimizer) -> Iterator[None]:
        def exchange() -> None:  # "ax" is ASGD's mean
            for parameter, state in optimizer.state.items():
                parameter.data, state["ax"] = state["ax"], parameter.data

        exchange()
        try:
            yield
        finally:
            exchange()


@dataclass(frozen=True)
class LookaheadAdam(Adam):
    """Lookahead around Adam.

    Attributes:
        lr: The peak learning rate.
        weight_decay: The weight decay.
        k: The number of fast steps between two slow ones.
        alpha: The share of the way to the fast weights that a slow step goes.
    """

    label = "Lookahead (Adam)"
    k: int = 5
    alpha: float = 0.8

    def __post_init__(self) -> None:
        super().__post_init__()
        check_lookahead(self.k, self.alpha)

    def build(self, parameters: list[Tensor], schedule: Schedule, **rates: Any) -> Optimizer:
        return Lookahead(super().build(parameters, schedule, **rates), self.k, self.alpha)

    def reported_weights(self, optimizer: Optimizer) -> AbstractContextManager[Any]:
        assert isinstance(optimizer, Lookahead)
        return optimizer.slow_weights()
