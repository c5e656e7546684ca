"""The settings of a run."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveFloat, PositiveInt

from ...methods.core.batchnorm import Policy
from ...methods.core.kinds import Method

SCALES = ("paper", "small", "smoke")
MOST_WINDOWS = 10_000


class Protocol(BaseModel):
    """How a run is turned into results: the settings that belong to no task and no method."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    k: PositiveInt = 100  # checkpoints in a pool
    stride: PositiveInt = 1  # steps between them
    select_batch: PositiveInt = 128  # examples per batch of a selector's objective
    validation_size: PositiveInt = 1024  # examples that a selector may validate on
    pool_gb: PositiveFloat = 1.0  # a larger pool lives on disk
    windows: int = Field(default=1, gt=0, le=MOST_WINDOWS)  # reports; the last is at the last step
    spacing: NonNegativeInt = 0  # steps between reports; 0 is k * stride
    batchnorm: Policy = "recompute"
    bn_batches: PositiveInt = 100
    threads: PositiveInt = 1  # it changes the last bits, so it never follows --workers
    device: Literal["auto", "cpu", "cuda"] = "auto"
    ranks: PositiveInt = 1  # processes that share each batch; torchrun sets it
    landscape: bool = False  # also measure sharpness, and the loss on the trajectory's plane
    recipe: str = "ours"  # or one of the task's `recipes`
    planted: float = Field(default=0.0, ge=0, lt=1)  # the share of the pool that is made untrained

    def report_steps(self, steps: int) -> range:
        spacing = self.spacing or self.k * self.stride
        return range(steps - (self.windows - 1) * spacing, steps + 1, spacing)

    def needs_pool(self, method: Method) -> bool:
        return self.landscape or method.needs_pool

    def window(self, last: int) -> range:
        return range(last - (self.k - 1) * self.stride, last + 1, self.stride)


POOL_SETTINGS = ("k", "stride", "select_batch", "validation_size", "pool_gb", "planted")
COMMON_SETTINGS = ("batchnorm", "bn_batches", "threads")
# At its default, none of these is recorded or goes into a key. A new setting belongs here.
RARE_SETTINGS = ("ranks", "landscape", "recipe", "planted")
