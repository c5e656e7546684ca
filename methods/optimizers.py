"""The optimizers that Lookahead and SLRLA are compared with. They replace the task's own."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.optim import Optimizer

from .core.kinds import RATE_RATIO, Rule, Schedule, require_positive
from .lookahead import Lookahead, check_lookahead


@dataclass(frozen=True)
class OtherOptimizer(Rule):
    """Another optimizer than the task's, from `make` or a `build` of its own.

    Its rate peaks at `lr`, and follows the shape of the task's schedule.
    """

    make: ClassVar[Callable[..., Optimizer]]
    lr: float = 1e-3
    weight_decay: float = 5e-4

    def __post_init__(self) -> None:
        require_positive(self, "lr")
        if not 0 <= self.weight_decay < float("inf"):
            raise ValueError(f"weight_decay must be at least 0, but is {self.weight_decay}")

    def build(self, parameters: list[Tensor], schedule: Schedule, **rates: Any) -> Optimizer:
        """Make the optimizer for these groups of parameters. `rates` are lr and weight_decay."""
        return self.make(parameters, **rates)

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
    """torch's SGD with momentum, at another learning rate than the task's."""

    label = "SGD (own lr)"
    make = staticmethod(partial(torch.optim.SGD, momentum=0.9, foreach=True))
    lr: float = 0.05
    weight_decay: float = 1e-3


@dataclass(frozen=True)
class Adam(OtherOptimizer):
    """torch's Adam."""

    label = "Adam"
    make = staticmethod(partial(torch.optim.Adam, fused=True))


@dataclass(frozen=True)
class AdamW(OtherOptimizer):
    """torch's AdamW."""

    label = "AdamW"
    make = staticmethod(partial(torch.optim.AdamW, fused=True))
    weight_decay: float = 0.01


@dataclass(frozen=True)
class RAdam(OtherOptimizer):
    """torch's RAdam."""

    label = "RAdam"
    make = staticmethod(partial(torch.optim.RAdam, foreach=True))


@dataclass(frozen=True)
class AdaBound(OtherOptimizer):
    """pytorch-optimizer's AdaBound."""

    label = "AdaBound"

    def build(self, parameters: list[Tensor], schedule: Schedule, **rates: Any) -> Optimizer:
        import pytorch_optimizer

        return pytorch_optimizer.AdaBound(parameters, weight_decouple=False, **rates)


@dataclass(frozen=True)
class AdaBelief(OtherOptimizer):
    """pytorch-optimizer's AdaBelief."""

    label = "AdaBelief"

    def build(self, parameters: list[Tensor], schedule: Schedule, **rates: Any) -> Optimizer:
        import pytorch_optimizer

        return pytorch_optimizer.AdaBelief(parameters, weight_decouple=False, eps=1e-8, **rates)


@dataclass(frozen=True)
class Polyak(OtherOptimizer):
    """torch's ASGD: no momentum, and the mean of the steps after the share `start` is evaluated."""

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
    """`Lookahead` around Adam."""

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
