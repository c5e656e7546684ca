"""Lookahead (Zhang et al., 2019): k steps forward, one step back."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from .core.kinds import Rule, Schedule


class Lookahead(Optimizer):
    """After every k steps of `optimizer`: slow += alpha * (fast - slow), and fast = slow.

    Evaluate inside `with lookahead.slow_weights():`. The inner optimizer's momentum is kept.

    Args:
        optimizer: The inner optimizer, which takes the fast steps.
        k: The number of fast steps between two slow ones.
        alpha: The share of the way to the fast weights that a slow step goes.

    Attributes:
        steps: The number of fast steps so far.
        slow: The slow weights, in float32 or better. It is empty before the first step.
    """

    _set_aside: list[Tensor] | None = None  # the fast weights, while the model has the slow ones

    def __init__(self, optimizer: Optimizer, k: int = 5, alpha: float = 0.8) -> None:
        check_lookahead(k, alpha)
        self.optimizer = optimizer
        self.k = k
        self.alpha = alpha
        self.steps = 0
        self.slow: list[Tensor] = []
        # Optimizer.__init__ would make its own groups; this sets up the hooks and nothing else.
        super().__setstate__({"defaults": optimizer.defaults})

    # Properties, because the inner optimizer replaces both when it loads a state.
    @property
    def param_groups(self) -> list[dict[str, Any]]:  # pyright: ignore[reportIncompatibleVariableOverride]
        """The inner optimizer's groups of parameters."""
        return self.optimizer.param_groups

    @property
    def state(self) -> Any:  # pyright: ignore[reportIncompatibleVariableOverride]
        """The inner optimizer's state."""
        return self.optimizer.state

    @property
    def fast(self) -> list[Tensor]:
        """The fast weights, which are the model's parameters."""
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def __getstate__(self) -> dict[str, Any]:
        # A scheduler patches `step` on the instance, and that must not follow a copy.
        return {
            name: value
            for name, value in vars(self).items()
            if name != "step" and not name.startswith("_")
        }

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Add a group to the inner optimizer."""
        self.optimizer.add_param_group(param_group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clear the inner optimizer's gradients."""
        self.optimizer.zero_grad(set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        """Take a fast step, and after every k-th a slow one. Return what the inner step returns."""
        # Parameters get their slow weights at their first step, as do those of a later group.
        self.slow += [precise_copy(fast) for fast in self.fast[len(self.slow) :]]
        loss = self._inner_step(closure)
        self.steps += 1
        if self.steps % self.k == 0:
            self._synchronise()
        return loss

    def _inner_step(self, closure: Callable[[], Any] | None) -> Any:
        return self.optimizer.step() if closure is None else self.optimizer.step(closure)

    @torch.no_grad()
    def _synchronise(self) -> None:
        for slow, fast in zip(self.slow, self.fast, strict=True):
            if slow.dtype == torch.float64:  # lerp's last bit depends on the CPU
                slow += self.alpha * (fast - slow)
            else:
                slow.lerp_(fast.to(slow.dtype), self.alpha)
            fast.copy_(slow)

    @contextmanager
    def slow_weights(self) -> Iterator[None]:
        """Put the slow weights in the model, and the fast ones back afterwards."""
        saved = [fast.detach().clone() for fast in self.fast]
        outer = self._set_aside
        self._set_aside = outer or saved
        self._load(self.slow)
        try:
            yield
        finally:
            self._load(saved)
            self._set_aside = outer

    @torch.no_grad()
    def _load(self, weights: list[Tensor]) -> None:
        for fast, value in zip(self.fast, weights, strict=False):  # no slow ones before step 1
            fast.copy_(value)

    def state_dict(self) -> dict[str, Any]:
        """Return the inner state, with the step count and both weights under "lookahead"."""
        fast = self._set_aside or [weight.detach().clone() for weight in self.fast]
        lookahead = {"steps": self.steps, "slow": list(self.slow), "fast": fast}
        return {**self.optimizer.state_dict(), "lookahead": lookahead}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Resume a run. A model that was loaded with the slow weights gets the fast ones back."""
        if "lookahead" not in state_dict:
            raise ValueError("this state has no slow weights; load it into the inner optimizer")
        self.optimizer.load_state_dict({key: state_dict[key] for key in ("state", "param_groups")})
        self.steps = state_dict["lookahead"]["steps"]
        self.slow = self._beside_parameters(state_dict["lookahead"]["slow"])
        pairs = zip(self.fast, self.slow, strict=False)
        if all(torch.equal(fast, slow.to(fast.dtype)) for fast, slow in pairs):
            self._load(state_dict["lookahead"].get("fast", []))

    def _beside_parameters(self, tensors: list[Tensor]) -> list[Tensor]:
        pairs = zip(tensors, self.fast, strict=False)
        return [tensor.to(fast.device, copy=True) for tensor, fast in pairs]


def precise_copy(parameter: Tensor) -> Tensor:
    """A copy in float32 or better, so that small slow steps aren't rounded away."""
    return parameter.detach().to(torch.promote_types(parameter.dtype, torch.float32), copy=True)


def check_lookahead(k: int, alpha: float) -> None:
    """Raise ValueError unless Lookahead can take these settings."""
    if not (isinstance(k, int) and k >= 1):
        raise ValueError(f"k must be a positive integer, but is {k}")
    if not 0 < alpha <= 1:
        raise ValueError(f"alpha must be above 0 and at most 1, but is {alpha}")


@dataclass(frozen=True)
class LookaheadRule(Rule):
    """`Lookahead` around the task's optimizer. The slow weights are evaluated."""

    label = "Lookahead"
    k: int = 5
    alpha: float = 0.8

    def __post_init__(self) -> None:
        check_lookahead(self.k, self.alpha)

    def optimizer(self, plain: Optimizer, schedule: Schedule) -> Optimizer:
        return Lookahead(plain, self.k, self.alpha)

    def reported_weights(self, optimizer: Optimizer) -> AbstractContextManager[Any]:
        assert isinstance(optimizer, Lookahead)
        return optimizer.slow_weights()
