"""A job, as plain data that can travel to another process or machine."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, NonNegativeInt, PositiveFloat, PositiveInt

from ...methods.core.batchnorm import Policy
from ...methods.core.kinds import Method, Schedule, Selector
from ...tasks.base import Task
from ...tasks.storage import cache_folder


class Protocol(BaseModel):
    """How a run is turned into results: the settings that belong to no task and no method."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    k: PositiveInt = 100  # checkpoints in a pool
    stride: PositiveInt = 1  # steps between them
    select_batch: PositiveInt = 128  # examples per batch of a selector's objective
    validation_size: PositiveInt = 1024  # examples that a selector may validate on
    pool_gb: PositiveFloat = 1.0  # a larger pool lives on disk
    windows: PositiveInt = 1  # how often results are reported, the last time at the last step
    spacing: NonNegativeInt = 0  # steps between reports; 0 is k * stride
    batchnorm: Policy = "recompute"
    bn_batches: PositiveInt = 100
    threads: PositiveInt = 1  # it changes the last bits, so it never follows --workers
    device: Literal["auto", "cpu", "cuda"] = "auto"
    ranks: PositiveInt = 1  # processes that share each batch; torchrun sets it
    landscape: bool = False  # also measure sharpness, and the loss on the trajectory's plane

    def report_steps(self, steps: int) -> range:
        spacing = self.spacing or self.k * self.stride
        return range(steps - (self.windows - 1) * spacing, steps + 1, spacing)

    def needs_pool(self, method: Method) -> bool:
        return self.landscape or isinstance(method, Selector)

    def window(self, last: int) -> range:
        return range(last - (self.k - 1) * self.stride, last + 1, self.stride)


POOL_SETTINGS = ("k", "stride", "select_batch", "validation_size", "pool_gb")
COMMON_SETTINGS = ("batchnorm", "bn_batches", "threads")
RARE_SETTINGS = ("ranks", "landscape")  # recorded only where they aren't the default


@dataclass(frozen=True)
class Item:
    """One evaluation: a method with its settings, at one step."""

    key: str
    method: str
    settings: dict[str, Any]
    version: str  # of the method's code
    protocol: Protocol
    step: int
    run: str  # names the trajectory that it needs


@dataclass(frozen=True)
class Job:
    """The evaluations of one task and seed that share training."""

    name: str
    task: str
    settings: dict[str, Any]
    data: str | None
    seed: int
    plain_run: str
    items: tuple[Item, ...]


def outcome_file(key: str) -> Path:
    return cache_folder() / "outcomes" / key


def error_file(key: str) -> Path:
    return cache_folder() / "outcomes" / f"{key}.error"


def schedule_of(task: Task) -> Schedule:
    return Schedule(task.settings.steps, task.learning_rate, task.settings.lr, task.drop_steps)
