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
    """The training recipe. A task adds fields in a subclass, and `--set` takes any of them.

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
        """The values that go into keys and records.

        Returns:
            Every setting by name, but for those with `OMIT_IF_DEFAULT` that are at their default.
        """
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
        settings: The recipe, an instance of `settings_class`.
        data: What `--data` gave, or None for the task's default source.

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
        """Check the data, and say which it is.

        Returns:
            Its description, which is the same on every call.

        Raises:
            ValueError: If the data is missing or unreadable. The message names the cause.
        """

    def downloads(self) -> dict[str, int]:
        """What is still to be downloaded. It needs no network.

        Returns:
            The rough number of bytes, by source.
        """
        return {}

    def disk_for_data(self) -> int:
        """How much disk it takes at the peak to fetch and decode what is still missing.

        Returns:
            The rough number of bytes. By default, a download is unpacked once beside itself.
        """
        return 2 * sum(self.downloads().values())

    def stand_in(self) -> Self | None:
        """The task on made-up data that is there at once, for a dry run to time.

        Returns:
            A `loaded_copy` whose `scored_examples` is the real data's, or None for no estimate.
        """
        return None

    def loaded_copy(self, data: str | None, **changes: Any) -> Self:
        """Make this task again, on the same device and in the same precision, and load it.

        Args:
            data: Its source of data.
            **changes: Settings that differ. Pretrained weights are never fetched for it.

        Returns:
            The new task.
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
        """Time what an evaluation does beside scoring examples, such as running episodes.

        Args:
            model: An untrained network, in eval mode.

        Returns:
            The seconds that it would take for a trained one.
        """
        return 0.0

    def preparations(self) -> dict[str, Callable[[], Any]]:
        """The slow steps that are still to do before `load`.

        Returns:
            A function for each, by its description. Each runs once, in a process of its own.
        """
        return {}

    @abstractmethod
    def load(self) -> None:
        """Read the data. It is called once in a job, before any batch is made."""

    @abstractmethod
    def build_model(self) -> nn.Module:
        """Make the untrained network. The runner seeds torch first, and moves it to `device`.

        Returns:
            A new model.
        """

    @abstractmethod
    def sample(self, split: Split, size: int, rng: np.random.Generator) -> Any:
        """Draw a random batch.

        Args:
            split: "train" or "validation". The latter is never trained on, and holds no test data.
            size: The number of examples.
            rng: The only source of randomness that it may use.

        Returns:
            A batch on `device`, in any form that `loss` takes.
        """

    @abstractmethod
    def loss(self, model: nn.Module, batch: Any) -> Tensor:
        """The loss that training descends and that selectors see.

        Args:
            model: The network.
            batch: A batch as `sample` makes it.

        Returns:
            The mean over the batch, as a scalar with a gradient.
        """

    @abstractmethod
    def evaluate(self, model: nn.Module, seed: int) -> Evaluation:
        """Measure a model on the test data, and leave it as it is.

        Args:
            model: The network, in eval mode.
            seed: The run's seed, from which any randomness must come.

        Returns:
            Its metrics.
        """

    def precision_on(self, device: str, asked: str | None = None, bfloat16: bool = True) -> str:
        """The precision that training runs in.

        Args:
            device: "cpu" or "cuda".
            asked: The `precision` setting. None or "auto" takes the default.
            bfloat16: Whether a GPU has that type. Those before the A100 don't.

        Returns:
            "float64", "float32" or "bfloat16".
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
        """What guessing scores. A run that ends near it has failed.

        Returns:
            The score in percent, by metric.
        """
        return {}

    def training_loss(self, model: nn.Module, batch: Any) -> Tensor:
        """What training descends, where that is more than the loss that selectors see.

        Args:
            model: The network, in training mode.
            batch: A training batch.

        Returns:
            A scalar with a gradient.
        """
        return self.loss(model, batch)

    def backpropagate(self, model: nn.Module, batch: Any) -> Tensor:
        """Set the gradients for one step of training, and clip them.

        Args:
            model: The network, in training mode.
            batch: The step's batch. It is split over `settings.accumulate` passes or more.

        Returns:
            The batch's training loss, without a gradient.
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
        """`loss`, within the memory of `largest_pass` examples. Each part's pass is then repeated.

        Args:
            model: The network.
            batch: A batch as `sample` makes it.

        Returns:
            The mean over the batch, as a scalar with a gradient.
        """
        passes = self._passes_to_fit(batch)
        if passes == 1:
            return self.loss(model, batch)
        total = torch.zeros((), device=self.device)
        for part in _micro_batches(batch, passes):
            loss: Any = checkpoint(self.loss, model, part, use_reentrant=False)
            total = total + loss * (len(part[0]) / len(batch[0]))
        return total

    def direct_gradient(self, model: nn.Module) -> Gradient | None:
        """A way to the gradient of `loss` in eval mode that is quicker than autograd.

        Args:
            model: The network, which it must not change.

        Returns:
            A function from a vector of parameters and a batch to such a vector, or None.
        """
        return None

    def training_batch(self, step: int, seed: int) -> Any:
        """The batch of one step.

        It must depend on its arguments alone, so that any run can resume or fork at any step.

        Args:
            step: The step, from 1.
            seed: The run's seed.

        Returns:
            A batch of `settings.batch_size` examples.
        """
        rng = np.random.default_rng([BATCH_STREAM, seed, step])
        return self.sample("train", self.settings.batch_size, rng)

    def training_shard(self, step: int, seed: int, shard: Shard) -> Any:
        """One rank's part of `training_batch`.

        Args:
            step: The step, from 1.
            seed: The run's seed.
            shard: Which rank asks, and of how many.

        Returns:
            That rank's examples.
        """
        return shard.of_batch(self.training_batch(step, seed))

    def sample_shard(self, size: int, rng: np.random.Generator, shard: Shard) -> Any:
        """One rank's part of a random training batch.

        Args:
            size: The number of examples over all ranks.
            rng: The generator, which is in the same state on every rank.
            shard: Which rank asks, and of how many.

        Returns:
            That rank's examples.
        """
        return shard.of_batch(self.sample("train", size, rng))

    def validation_batches(self, examples: int, size: int) -> Iterator[Any]:
        """Batches of the validation split, which are the same on every call.

        Args:
            examples: Roughly how many examples to give in all.
            size: The number in a batch.

        Returns:
            An iterator over the batches.
        """
        rng = np.random.default_rng(0)
        for _ in range(math.ceil(examples / size)):
            yield self.sample("validation", size, rng)

    def trial_scores(
        self, model: nn.Module, candidates: Sequence[dict[str, Tensor]], trials: Sequence[int]
    ) -> list[float]:
        """Score each candidate on a trial of its own, such as a validation batch or an episode.

        Args:
            model: A network whose parameters may be overwritten.
            candidates: Sets of parameters, each by name.
            trials: The seed of each candidate's trial.

        Returns:
            Each candidate's headline score. Higher is better.
        """
        scores = []
        for parameters, trial in zip(candidates, trials, strict=True):
            model.load_state_dict(parameters, strict=False)
            rng = np.random.default_rng(trial)
            batch = self.sample("validation", self.settings.batch_size, rng)
            scores.append(self.score(model, batch))
        return scores

    def score(self, model: nn.Module, batch: Any) -> float:
        """The headline score on one batch. By default it is minus the loss.

        Args:
            model: The network, in eval mode.
            batch: A validation batch.

        Returns:
            The score. Higher is better.
        """
        return -float(self.loss(model, batch))

    def build_optimizer(self, parameters: Iterable[nn.Parameter]) -> torch.optim.Optimizer:
        """Make the recipe's optimizer.

        Args:
            parameters: The model's parameters.

        Returns:
            The optimizer. Groups with different rates keep their ratios along the schedule.
        """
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
        """The rate of one step, with the warm-up, the drops and the schedule's shape.

        Args:
            step: The step, from 1. Beyond the last step, the shape stays at its last value.

        Returns:
            Its rate.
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
