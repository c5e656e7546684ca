"""Stagewise locally regularised Lookahead (Zhou et al., 2021)."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor
from torch.optim import Optimizer

from .core.kinds import Schedule
from .lookahead import Lookahead, LookaheadRule

Anchor = Literal["stage", "cycle"]


class SLRLA(Lookahead):
    """Lookahead on F(w) + beta / 2 * |w - anchor|^2.

    With anchor="stage", the poster's algorithm, the anchor is the previous stage's output. A stage
    ends after each step count in `stages`, or when `next_stage()` is called. With anchor="cycle",
    the authors' released code, the anchor is the slow weights, so it moves every k steps.

    Attributes:
        stage_start: The weights that this stage started from. It is empty before its first step.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        k: int = 5,
        alpha: float = 0.8,
        beta: float = 1e-3,
        anchor: Anchor = "stage",
        stages: Iterable[int] = (),
    ) -> None:
        check_penalty(beta, anchor)
        super().__init__(optimizer, k, alpha)
        self.beta = beta
        self.anchor = anchor
        self.stages = tuple(stages)
        self.stage_start: list[Tensor] = []

    def next_stage(self) -> None:
        """Restart from the slow weights, which are the output of the stage that ends."""
        self._load(self.slow)
        self.stage_start = []

    def _inner_step(self, closure: Callable[[], Any] | None) -> Any:
        if closure is None:
            self._add_penalty()
            return self.optimizer.step()

        def penalised() -> Any:
            loss = closure()
            penalty = self._add_penalty(with_value=True)
            return None if loss is None else loss + penalty  # a skipped batch has no loss

        return self.optimizer.step(penalised)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Take a step of Lookahead on the penalised loss, and end the stage if it is due."""
        loss = super().step(closure)
        if self.anchor == "stage" and self.steps in self.stages:
            self.next_stage()
        return loss

    @torch.no_grad()
    def _add_penalty(self, with_value: bool = False) -> float:
        """Add the penalty's gradient to the loss's. Its value is 0 unless that is asked for."""
        anchors = self.slow
        if self.anchor == "stage":
            self.stage_start += [slow.clone() for slow in self.slow[len(self.stage_start) :]]
            anchors = self.stage_start
        value = 0.0
        for fast, anchor in zip(self.fast, anchors, strict=True):
            if fast.grad is not None:
                distance = fast - anchor
                fast.grad.add_(distance, alpha=self.beta)
                if with_value:
                    value += self.beta / 2 * float(distance.square().sum())
        return value

    def state_dict(self) -> dict[str, Any]:
        """Return Lookahead's state, with the anchor of this stage under "stage_start"."""
        return {**super().state_dict(), "stage_start": list(self.stage_start)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Resume a run from a state of this class or of `Lookahead`."""
        super().load_state_dict(state_dict)
        self.stage_start = self._beside_parameters(state_dict.get("stage_start", []))


def check_penalty(beta: float, anchor: str) -> None:
    """Raise ValueError unless SLRLA's penalty can take these settings."""
    if not 0 <= beta < float("inf"):
        raise ValueError(f"beta must be at least 0, but is {beta}")
    if anchor not in ("stage", "cycle"):
        raise ValueError(f"anchor must be stage or cycle, but is {anchor}")


@dataclass(frozen=True)
class SLRLARule(LookaheadRule):
    """The poster's `SLRLA`. Stages end at the learning-rate drops, or are four equal parts."""

    label = "SLRLA"
    beta: float = 1e-3
    anchor: Anchor = "stage"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_penalty(self.beta, self.anchor)

    def optimizer(self, plain: Optimizer, schedule: Schedule) -> Optimizer:
        stages = schedule.drops or [schedule.steps * quarter // 4 for quarter in (1, 2, 3)]
        return SLRLA(plain, self.k, self.alpha, self.beta, self.anchor, stages)


@dataclass(frozen=True)
class CycleSLRLARule(SLRLARule):
    """SLRLA as in the authors' code: the anchor is reset every k steps."""

    label = "SLRLA (code)"
    beta: float = 0.4
    anchor: Anchor = "cycle"


@dataclass(frozen=True)
class MatchedLookaheadRule(LookaheadRule):
    """Lookahead, slowed by as much as the penalty in the authors' code slows a steady descent.

    Attributes:
        beta: The strength of the penalty that it matches.
        momentum: The momentum that the task's optimizer is taken to have.
    """

    label = "Lookahead (matched lr)"
    beta: float = 0.4
    momentum: float = 0.9

    def learning_rate(self, step: int, schedule: Schedule) -> float:
        rate = schedule.learning_rate(step)
        return rate / (1 + self.beta * rate * (self.k - 1) / (2 * (1 - self.momentum)))
