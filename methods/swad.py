"""Dense weight averaging within the valley of the validation loss (Cha et al., 2021)."""

from dataclasses import dataclass
from statistics import fmean
from typing import Any

from torch import Tensor

from .core.kinds import Averager, Observation, Schedule, require_positive

Stretch = tuple[Tensor, int]  # some consecutive steps: the sum of their weights, and their number
# It is saved with a run, under these keys:
#   open        the stretch since the last check
#   recent      the stretches between checks that may still turn out to lie outside the valley
#   valley      the stretch that is known to lie in it
#   losses      the validation loss at each check
#   limit       the loss above which the valley ends, once it has started
#   start, end  its first and last step, once they are known
State = dict[str, Any]


@dataclass(frozen=True)
class SWAD(Averager):
    """The mean of every step in the valley of the validation loss.

    The valley starts at the first check whose loss is the lowest of `start_patience` in a row. It
    ends before `end_patience` checks in a row exceed `tolerance` times the mean of those. While the
    loss is still falling, the result is the mean of the steps since the check before.

    Attributes:
        checks: How often the validation loss is checked, over the whole run.
        check_batches: The validation batches in each check.
        start_patience: The checks in a row that decide the valley's start.
        end_patience: The checks in a row that decide its end.
        tolerance: The factor by which the loss has to rise to end it.
    """

    label = "SWAD"
    checks: int = 50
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
        state = state or {"open": None, "recent": [], "valley": None, "losses": [], "limit": None}
        if "end" in state:
            return state
        state["open"] = _joined(state["open"], (seen.weights, 1))
        period = max(1, seen.schedule.steps // self.checks)
        if (seen.schedule.steps - seen.step) % period == 0:
            state["losses"].append(seen.validation_loss(self.check_batches))
            state["recent"] = [*state["recent"], state["open"]]
            state["open"] = None
            if state["limit"] is None:
                self._look_for_start(state, seen.step)
            else:
                self._look_for_end(state, seen.step)
        return state

    def _look_for_start(self, state: State, step: int) -> None:
        losses = state["losses"][-self.start_patience :]
        state["recent"] = state["recent"][-self.start_patience :]
        if len(losses) == self.start_patience and losses[0] == min(losses):
            state["limit"] = self.tolerance * fmean(losses)
            state["start"] = step + 1 - _steps_in(state["recent"])
            state["valley"] = state["recent"].pop(0)

    def _look_for_end(self, state: State, step: int) -> None:
        while len(state["recent"]) > self.end_patience:
            state["valley"] = _joined(state["valley"], state["recent"].pop(0))
        full = len(state["recent"]) == self.end_patience
        if full and min(state["losses"][-self.end_patience :]) > state["limit"]:
            state["end"] = step - _steps_in(state["recent"])
            state["recent"] = []

    def mean_in(self, state: State) -> Tensor:
        stretches = state["recent"] if state["valley"] else state["recent"][-1:]
        total, count = _joined(state["valley"], *stretches, state["open"])
        return total / count

    def details(self, state: State) -> dict[str, Any]:
        valley = {end: state[end] for end in ("start", "end") if end in state}
        return valley | {"loss_evaluations": len(state["losses"]) * self.check_batches}


def _steps_in(stretches: list[Stretch]) -> int:
    return sum(count for _, count in stretches)


def _joined(*stretches: Stretch | None) -> Stretch:
    present = [stretch for stretch in stretches if stretch]
    total, _ = present[0]
    for weights, _ in present[1:]:
        total = total + weights  # not in place: the first may be weights that others see
    return total, _steps_in(present)
