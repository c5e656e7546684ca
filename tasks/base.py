"""What a task has to offer to the runner."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, ClassVar, Generic, Literal, Self, TypeVar

import numpy as np
import torch
from pydantic import (
    BaseModel,
    ConfigDict,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    field_validator,
)
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

from .presets import Preset
from .schedules import SHAPES, Shape
from .shards import Shard

Scale = Literal["paper", "medium", "small", "smoke"]
PRECISIONS = {"cpu": "float32", "cuda": "bfloat16"}  # the defaults. Any CPU can resume in float32
Split = Literal["train", "validation"]
Gradient = Callable[[Tensor, Any], Tensor]  # of the loss, at a vector of parameters and on a batch
BATCH_STREAM = 1
MOST_LAYERS = 500  # planning builds the network
# Annotates a setting that is left out of keys and records while it has its default value.
# Every new setting needs it, or else adding the setting would make all stored results stale.
OMIT_IF_DEFAULT = "omit if default"


def omittable_settings(settings: BaseModel) -> set[str]:
    """The names of the fields that are annotated with `OMIT_IF_DEFAULT`."""
    fields = type(settings).model_fields
    return {name for name, declared in fields.items() if OMIT_IF_DEFAULT in declared.metadata}


class Settings(BaseModel):
    """The training recipe. A task adds annotated fields in a subclass, which `--set` takes too.

    Attributes:
        steps: The length of training, in optimizer steps.
        batch_size: Examples per step, over all ranks.
        optimizer: "sgd" or "adamw".
        lr: The learning rate before the warm-up, the schedule and the drops apply.
        momentum: SGD's momentum.
        weight_decay: The optimizer's weight decay.
        clip: The largest gradient norm; 0 is no limit.
        warmup: The share of the steps over which the rate rises.
        schedule: A name in `schedules.SHAPES`, or file.py:Class.
        drops: The shares of the steps after which the rate falls.
        drop_factor: What each drop multiplies the rate by.
        accumulate: The number of passes that a batch is split over.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    steps: PositiveInt = 1000
    batch_size: PositiveInt = 64
    optimizer: Literal["sgd", "adamw"] = "adamw"
    lr: PositiveFloat = 1e-3
    momentum: NonNegativeFloat = 0.9
    weight_decay: NonNegativeFloat = 0.0
    clip: NonNegativeFloat = 0.0
    warmup: NonNegativeFloat = 0.0
    schedule: str = "constant"
    drops: tuple[PositiveFloat, ...] = ()
    drop_factor: PositiveFloat = 0.1
    accumulate: Annotated[PositiveInt, OMIT_IF_DEFAULT] = 1

    @field_validator("schedule")
    @classmethod
    def _names_a_shape(cls, name: str) -> str:
        if name not in SHAPES and ":" not in name:
            raise ValueError(f"choose from {', '.join(SHAPES)}, or name a file.py:Class")
        return name

    def keyed(self) -> dict[str, Any]:
        """Return the values for keys and records: all but the `OMIT_IF_DEFAULT` defaults."""
        values = self.model_dump()
        for name in omittable_settings(self):
            if values[name] == type(self).model_fields[name].default:
                del values[name]
        return values


@dataclass(frozen=True)
class DataInfo:
    """Which data a task runs on.

    Attributes:
        dataset: The data set. Tasks that share it go in one table only if `name` agrees too.
        name: Which copy or source of it this is.
        fingerprint: Any text that changes whenever the examples do.
        note: One sentence for table captions.
    """

    dataset: str
    name: str
    fingerprint: str
    note: str


@dataclass(frozen=True)
class Evaluation:
    """What a task measured on one model.

    Attributes:
        metrics: The values by name. The first is the headline.
        episodes: The return of each episode, if the task has episodes.
    """

    metrics: dict[str, float]
    episodes: list[float] = field(default_factory=list)


SettingsType = TypeVar("SettingsType", bound=Settings)


class Task(ABC, Generic[SettingsType]):
    """The base of all tasks: data, a model, a loss and a metric.

    Creating a task must be cheap, since planning creates many. A subclass writes these hooks:

    - `describe_data` checks the data and names it, and `load` reads it.
    - `build_model` makes the untrained network.
    - `sample` draws a batch, and `loss` is a model's loss on it.
    - `evaluate` measures a model on the test data.

    It may also override these optional ones:

    - `downloads`, `disk_for_data` and `preparations` announce the slow steps before `load`.
    - `stand_in` and `simulation_seconds` let a dry run give the hours.
    - `training_batch` and `validation_batches` fix the order of the examples.
    - `training_shard` and `sample_shard` make one rank's examples without reading the others'.
    - `training_loss`, `backpropagate`, `build_optimizer` and `learning_rate` change training.
    - `direct_gradient` gives selectors a gradient that is quicker than autograd's.
    - `score` and `trial_scores` give the score that searching selectors maximise.
    - `chance` says what guessing scores.

    Args:
        settings: The recipe, an instance of `settings_class`, which it keeps as `self.settings`.
        data: What `--data` gave, or None for the task's default source. It is `self.data`.

    Attributes:
        device: Where the model and the batches go. The runner sets it before `load`.
        settings_class: `Settings`, or a subclass with more fields.
        presets: The settings of each scale, by its name.
        recipes: The settings behind each name that `recipe=` takes. Those under "name/scale"
            apply on top, at that scale.
        better: "higher" or "lower", for each metric that the benchmark doesn't know.
        evaluation_settings: The fields that training ignores. Changing one retrains nothing.
        libraries: The distributions whose versions go into the records.
        exact: Whether it trains in float64 by default, with the weights rounded to a grid after
            each step. Its model and its batches must then be of the type `dtype`.
        uses_gpu: Whether it trains on a GPU when there is one.
        gpu_precision: The only precision that it can train in on a GPU, or None for any.
        spreads: Whether ranks can split a batch. That needs a tuple of tensors, examples first.
        prefetches: Whether to make batches ahead on a thread. They must not use torch's generator.
        blow_up: A run has failed if its loss is above this, and this many times the untrained one.
        precision: That of training's forward pass. None is the device's default.
        largest_pass: The most examples that fit into one pass, if the runner finds that a batch
            is too large for its GPU.
        scored_examples: Roughly how many examples `evaluate` reads. `load` may set it, for the
            estimate of the time left.
        smoke_data: What `--data` means by default at smoke scale.
    """

    settings_class: ClassVar[type[Settings]] = Settings
    presets: ClassVar[dict[str, Preset]] = {}
    recipes: ClassVar[dict[str, Preset]] = {}
    better: ClassVar[dict[str, Literal["higher", "lower"]]] = {}
    evaluation_settings: ClassVar[frozenset[str]] = frozenset()
    libraries: ClassVar[tuple[str, ...]] = ()
    exact: ClassVar[bool] = False
    uses_gpu: ClassVar[bool] = True
    gpu_precision: ClassVar[str | None] = None
    spreads: ClassVar[bool] = False
    prefetches: ClassVar[bool] = False
    blow_up: float = 100
    precision: str | None = None
    largest_pass: int | None = None
    scored_examples: int | None = None
    smoke_data: ClassVar[str | None] = None

    def __init__(self, settings: SettingsType, data: str | None = None) -> None:
        self.settings = settings
        self.data = data
        self.device = torch.device("cpu")

    @cached_property
    def rate_shape(self) -> Shape:
        """The shape of the learning rate. The runner replaces it by a user's, if one is named."""
        return SHAPES[self.settings.schedule]()

    @abstractmethod
    def describe_data(self) -> DataInfo:
        """Check the data and say which it is, the same on every call.

        Raise ValueError if it is missing or unreadable.
        """

    def downloads(self) -> dict[str, int]:
        """Estimate the bytes that are still to be downloaded, by source. It needs no network."""
        return {}

    def disk_for_data(self) -> int:
        """Estimate the peak bytes of disk that fetching and decoding the missing data take.

        By default, a download is unpacked once beside itself.
        """
        return 2 * sum(self.downloads().values())

    def stand_in(self) -> Self | None:
        """Make the task on made-up data, for a dry run to time. None gives no estimate.

        It is a `loaded_copy` whose `scored_examples` is the real data's.
        """
        return None

    def loaded_copy(self, data: str | None, **changes: Any) -> Self:
        """Make and load this task again, on other data and with some settings changed.

        It has the same device and precision. Pretrained weights are never fetched for it.
        """
        if getattr(self.settings, "pretrained", False):
            changes["pretrained"] = False
        task = type(self)(self.settings.model_copy(update=changes), data)
        task.device = self.device
        task.precision = self.precision
        task.rate_shape = self.rate_shape
        task.load()
        return task

    def simulation_seconds(self, model: nn.Module) -> float:
        """Estimate the seconds that an evaluation spends on more than scoring, as on episodes.

        `model` is untrained, and the estimate is for a trained one.
        """
        return 0.0

    def preparations(self) -> dict[str, Callable[[], Any]]:
        """Return the slow steps that are still to do before `load`, by their descriptions.

        Each runs once, in a process of its own.
        """
        return {}

    @abstractmethod
    def load(self) -> None:
        """Read the data. It is called once in a job, before any batch is made."""

    @abstractmethod
    def build_model(self) -> nn.Module:
        """Make the untrained network. The runner seeds torch first, and moves it to `device`."""

    @abstractmethod
    def sample(self, split: Split, size: int, rng: np.random.Generator) -> Any:
        """Draw a batch on `device`, in any form that `loss` takes, with only `rng` for randomness.

        The split "validation" is never trained on, and holds no test data.
        """

    @abstractmethod
    def loss(self, model: nn.Module, batch: Any) -> Tensor:
        """Compute a batch's mean loss, which training descends and selectors see."""

    @abstractmethod
    def evaluate(self, model: nn.Module, seed: int) -> Evaluation:
        """Measure a model in eval mode on the test data, and leave it as it is.

        It runs under `no_grad`. Any randomness must come from the run's seed.
        """

    def precision_on(self, device: str, asked: str | None = None, bfloat16: bool = True) -> str:
        """Choose "float64", "float32" or "bfloat16" for training on "cpu" or "cuda".

        `asked` is the `precision` setting, and `bfloat16` says whether the GPU has that type.
        """
        required = self.gpu_precision if device == "cuda" else None
        if device == "cuda" and not bfloat16:
            if asked == "bfloat16":
                raise ValueError("this GPU has no bfloat16; set precision=float32")
            required = required or "float32"
        if asked is None or asked == "auto":
            return required or ("float64" if self.exact else PRECISIONS[device])
        if asked == "float64" and not self.exact:
            raise ValueError(f"{type(self).__name__} can't train in float64: it isn't `exact`")
        if required and asked != required:
            raise ValueError(f"on a GPU, {type(self).__name__} trains only in {required}")
        return asked

    @property
    def dtype(self) -> torch.dtype:
        """The type of the weights: float64 in that precision, and otherwise float32."""
        is_double = self.precision_on(self.device.type, self.precision) == "float64"
        return torch.float64 if is_double else torch.float32

    def chance(self) -> dict[str, float]:
        """Return what guessing scores, by metric, for those that are percentages of hits.

        A run has failed if it ends within 5 points of that, and within half as much again.
        """
        return {}

    def training_loss(self, model: nn.Module, batch: Any) -> Tensor:
        """Compute what training descends, where that is more than the loss that selectors see."""
        return self.loss(model, batch)

    def backpropagate(self, model: nn.Module, batch: Any) -> Tensor:
        """Set and clip the gradients for one step of training, and return the detached loss.

        The batch is split over `settings.accumulate` passes or more.
        """
        model.zero_grad()
        use_bfloat16 = self.precision_on(self.device.type, self.precision) == "bfloat16"
        total = torch.zeros((), device=self.device)
        passes = max(self.settings.accumulate, self._passes_to_fit(batch))
        for micro_batch in _micro_batches(batch, passes):
            with _in_bfloat16(self.device) if use_bfloat16 else nullcontext():
                loss = self.training_loss(model, micro_batch)
            if passes > 1:
                share = len(micro_batch[0]) / len(batch[0])
                loss = loss * share
            loss.backward()
            total = total + loss.detach()
        if self.settings.clip:
            nn.utils.clip_grad_norm_(model.parameters(), self.settings.clip)
        return total

    def _passes_to_fit(self, batch: Any) -> int:
        return math.ceil(len(batch[0]) / self.largest_pass) if self.largest_pass else 1

    def loss_in_passes(self, model: nn.Module, batch: Any) -> Tensor:
        """Compute `loss` within the memory of `largest_pass` examples, by repeating passes."""
        passes = self._passes_to_fit(batch)
        if passes == 1:
            return self.loss(model, batch)
        total = torch.zeros((), device=self.device)
        for part in _micro_batches(batch, passes):
            loss: Any = checkpoint(self.loss, model, part, use_reentrant=False)
            total = total + loss * (len(part[0]) / len(batch[0]))
        return total

    def direct_gradient(self, model: nn.Module) -> Gradient | None:
        """Return a quicker way than autograd to the gradient of `loss` in eval mode, or None.

        It takes a vector of parameters and a batch, and must not change the model.
        """
        return None

    def training_batch(self, step: int, seed: int) -> Any:
        """Make the batch of one step, counted from 1.

        It must depend on its arguments alone, so that any run can resume or fork at any step.
        """
        rng = np.random.default_rng([BATCH_STREAM, seed, step])
        return self.sample("train", self.settings.batch_size, rng)

    def training_shard(self, step: int, seed: int, shard: Shard) -> Any:
        """Make one rank's part of `training_batch`. `shard` says which rank asks, of how many."""
        return shard.of_batch(self.training_batch(step, seed))

    def sample_shard(self, size: int, rng: np.random.Generator, shard: Shard) -> Any:
        """Make one rank's part of a random training batch. `rng` is the same on every rank."""
        return shard.of_batch(self.sample("train", size, rng))

    def validation_batches(self, examples: int, size: int) -> Iterator[Any]:
        """Yield about that many validation examples in batches, the same on every call."""
        rng = np.random.default_rng(0)
        for _ in range(math.ceil(examples / size)):
            yield self.sample("validation", size, rng)

    def trial_scores(
        self, model: nn.Module, candidates: Sequence[dict[str, Tensor]], trials: Sequence[int]
    ) -> list[float]:
        """Score each set of parameters, higher being better, on a trial of its own.

        A trial is the seed of a validation batch or an episode. The model may be overwritten.
        """
        scores = []
        for parameters, trial in zip(candidates, trials, strict=True):
            model.load_state_dict(parameters, strict=False)
            rng = np.random.default_rng(trial)
            batch = self.sample("validation", self.settings.batch_size, rng)
            scores.append(self.score(model, batch))
        return scores

    def score(self, model: nn.Module, batch: Any) -> float:
        """Compute the headline score on a validation batch, higher being better.

        By default, it is minus the loss.
        """
        return -float(self.loss(model, batch))

    def build_optimizer(self, parameters: Iterable[nn.Parameter]) -> torch.optim.Optimizer:
        """Make the recipe's optimizer. Groups with different rates keep their ratios."""
        recipe = self.settings
        if recipe.optimizer == "sgd":
            return torch.optim.SGD(
                parameters,
                lr=recipe.lr,
                momentum=recipe.momentum,
                weight_decay=recipe.weight_decay,
                foreach=True,
            )
        return torch.optim.AdamW(
            parameters, lr=recipe.lr, weight_decay=recipe.weight_decay, fused=True
        )

    @property
    def drop_steps(self) -> tuple[int, ...]:
        """The steps after which the learning rate falls."""
        return tuple(round(share * self.settings.steps) for share in self.settings.drops)

    def learning_rate(self, step: int) -> float:
        """Return the rate of a step from 1, with the warm-up, the drops and the schedule's shape.

        Beyond the last step, the shape stays at its last value.
        """
        recipe = self.settings
        progress = (min(step, recipe.steps) - 1) / recipe.steps
        factor = recipe.drop_factor ** sum(step > drop for drop in self.drop_steps)
        if recipe.warmup:
            factor *= min(1, step / (recipe.warmup * recipe.steps))
        return recipe.lr * (factor * self.rate_shape.factor(progress))


def _micro_batches(batch: Any, passes: int) -> list[Any]:
    if passes == 1:
        return [batch]
    chunks = [tensor.chunk(passes) for tensor in batch]
    return list(zip(*chunks, strict=True))


@contextmanager
def _in_bfloat16(device: torch.device) -> Iterator[None]:
    """On a CPU, fused attention's backward pass can be many times slower than in float32."""
    attention = sdpa_kernel(SDPBackend.MATH) if device.type == "cpu" else nullcontext()
    with torch.autocast(device.type, torch.bfloat16), attention:
        yield
