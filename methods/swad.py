"""Dense weight averaging within the valley of the validation loss (Cha et al., 2021)."""

from dataclasses import dataclass
from statistics import fmean
from typing import Any

from torch import Tensor

from .core.kinds import Averager, Observation, Schedule, require_positive

State = dict[str, Any]


@dataclass(frozen=True)
class SWAD(Averager):
    """The mean of every step in the valley of the validation loss.

    The valley starts at the first check whose loss is the lowest of `start_patience` in a row. It
    ends before `end_patience` checks in a row exceed `tolerance` times the mean of those. While the
    loss is still falling, the result is the mean of the steps since the check before.
    """

    label = "SWAD"
    checks: int = 50  # of the validation loss, over the whole run
    check_batches: int = 4
    start_patience: int = 3
    end_patience: int = 6
    tolerance: float = 1.3

    def __post_init__(self) -> None:
        require_positive(self, "checks", "check_batches", "start_patience", "end_patience")
        require_positive(self, "tolerance")

    def collected_steps(self, schedule: Schedule) -> range:
        return range(1, schedule.steps + 1)

    def updated(self, state: State | None, seen: Observation) -> State:
        """Each stretch between two checks is a sum and a count. Undecided ones wait in `recent`."""
        state = state or {"open": None, "recent": [], "valley": None, "losses": [], "limit": None}
        if "end" in state:
            return state
        state["open"] = _joined(state["open"], (seen.weights, 1))
        period = max(1, seen.schedule.steps // self.checks)
        if (seen.schedule.steps - seen.step) % period == 0:
            state["losses"].append(seen.validation_loss(self.check_batches))
            state["recent"], state["open"] = [*state["recent"], state["open"]], None
            self._decide(state, seen.step)
        return state

    def _decide(self, state: State, step: int) -> None:
        if state["limit"] is None:
            losses = state["losses"][-self.start_patience :]
            state["recent"] = state["recent"][-self.start_patience :]
            if len(losses) == self.start_patience and losses[0] == min(losses):
                state["limit"] = self.tolerance * fmean(losses)
                state["start"] = step + 1 - sum(count for _, count in state["recent"])
                state["valley"] = state["recent"].pop(0)
            return
        while len(state["recent"]) > self.end_patience:
            state["valley"] = _joined(state["valley"], state["recent"].pop(0))
        full = len(state["recent"]) == self.end_patience
        if full and min(state["losses"][-self.end_patience :]) > state["limit"]:
            state["end"], state["recent"] = step - sum(count for _, count in state["recent"]), []

    def mean_in(self, state: State) -> Tensor:
        stretches = state["recent"] if state["valley"] else state["recent"][-1:]
        total, count = _joined(state["valley"], *stretches, state["open"])
        return total / count

    def details(self, state: State) -> dict[str, Any]:
        valley = {end: state[end] for end in ("start", "end") if end in state}
        return valley | {"loss_evaluations": len(state["losses"]) * self.check_batches}


def _joined(*stretches: tuple[Tensor, int] | None) -> tuple[Tensor, int]:
    (total, count), *others = filter(None, stretches)
    return sum((one[0] for one in others), total), count + sum(one[1] for one in others)
