"""The settings of a run."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveFloat, PositiveInt

from ...methods.core.batchnorm import Policy
from ...methods.core.kinds import Method
from ...tasks.base import OMIT_IF_DEFAULT

SCALES = ("paper", "medium", "small", "smoke")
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
    # That of training's forward pass. float64 also rounds the weights to a grid after each step.
    precision: Literal["auto", "float64", "float32", "bfloat16"] = "auto"
    # On a GPU, use slower kernels that repeat bit for bit.
    deterministic: Annotated[bool, OMIT_IF_DEFAULT] = False
    compile: Annotated[bool, OMIT_IF_DEFAULT] = False  # train through torch.compile
    # The number of processes that each batch is split over. torchrun sets it.
    ranks: Annotated[PositiveInt, OMIT_IF_DEFAULT] = 1
    # Also measure sharpness, and the loss on the trajectory's plane.
    landscape: Annotated[bool, OMIT_IF_DEFAULT] = False
    recipe: Annotated[str, OMIT_IF_DEFAULT] = "ours"  # or one of the task's `recipes`
    # The share of the pool that is replaced by untrained weights.
    planted: Annotated[float, OMIT_IF_DEFAULT] = Field(default=0.0, ge=0, lt=1)

    def report_steps(self, steps: int) -> range:
        """The steps at which a run of this length is evaluated, one for each window."""
        spacing = self.spacing or self.k * self.stride
        return range(steps - (self.windows - 1) * spacing, steps + 1, spacing)

    def needs_pool(self, method: Method) -> bool:
        """Whether evaluating this method takes stored checkpoints."""
        return self.landscape or method.needs_pool

    def window(self, last: int) -> range:
        """The steps whose checkpoints make up the pool of a report at step `last`."""
        return range(last - (self.k - 1) * self.stride, last + 1, self.stride)


TRAINING_SWITCHES = ("deterministic", "compile")  # each changes the last bits of training
POOL_SETTINGS = ("k", "stride", "select_batch", "validation_size", "pool_gb", "planted")
COMMON_SETTINGS = ("batchnorm", "bn_batches", "threads")
