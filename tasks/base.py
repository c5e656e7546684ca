"""What a task has to offer to the runner."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, ClassVar, Generic, Literal, TypeVar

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

from .presets import Preset
from .schedules import SHAPES, Shape
from .shares import Share

Scale = Literal["paper", "medium", "small", "smoke"]
PRECISIONS = {"cpu": "float32", "cuda": "bfloat16"}  # the defaults. Any CPU can resume in float32
Split = Literal["train", "validation"]
BATCH_STREAM = 1
MOST_LAYERS = 500  # planning builds the network
ADDED = "added"  # annotates a setting that came after a release: at its default, no key holds it


class Settings(BaseModel):
    """The training recipe. A task adds its own fields in a subclass."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    steps: PositiveInt = 1000
    batch_size: PositiveInt = 64
    optimizer: Literal["sgd", "adamw"] = "adamw"
    lr: PositiveFloat = 1e-3
    momentum: NonNegativeFloat = 0.9  # SGD's
    weight_decay: NonNegativeFloat = 0.0
    clip: NonNegativeFloat = 0.0  # the largest gradient norm; 0 is no limit
    warmup: NonNegativeFloat = 0.0  # a share of the steps
    schedule: str = "constant"  # a name in SHAPES, or file.py:Class
    drops: tuple[PositiveFloat, ...] = ()  # shares of the steps after which the rate falls
    drop_factor: PositiveFloat = 0.1
    accumulate: Annotated[PositiveInt, ADDED] = 1  # passes that a batch is split over

    @field_validator("schedule")
    @classmethod
    def _names_a_shape(cls, name: str) -> str:
        if name not in SHAPES and ":" not in name:
            raise ValueError(f"choose from {', '.join(SHAPES)}, or name a file.py:Class")
        return name

    def keyed(self) -> dict[str, Any]:
        """The values that go into keys."""
        fields = type(self).model_fields
        added = {name: field.default for name, field in fields.items() if ADDED in field.metadata}
        return {k: v for k, v in self.model_dump().items() if k not in added or v != added[k]}


@dataclass(frozen=True)
class DataInfo:
    dataset: str  # tasks with the same data set go in one table only if `name` agrees too
    name: str  # says which copy or source this is
    fingerprint: str  # changes whenever the examples do
    note: str  # one sentence for table captions


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, float]  # the first is the headline
    episodes: list[float] = field(default_factory=list)


SettingsType = TypeVar("SettingsType", bound=Settings)


class Task(ABC, Generic[SettingsType]):
    """Creating a task is cheap. `describe_data` checks the data, and `load` reads it."""

    settings_class: ClassVar[type[Settings]] = Settings
    presets: ClassVar[dict[str, Preset]] = {}  # by scale
    recipes: ClassVar[dict[str, Preset]] = {}  # by the name that `recipe=` takes, or name/scale
    better: ClassVar[dict[str, Literal["higher", "lower"]]] = {}  # for metrics of its own
    evaluation_settings: ClassVar[frozenset[str]] = frozenset()  # fields that training ignores
    libraries: ClassVar[tuple[str, ...]] = ()  # whose versions go in the records
    uses_gpu: ClassVar[bool] = True
    gpu_precision: ClassVar[str | None] = None  # set if it can train in no other on a GPU
    spreads: ClassVar[bool] = False  # whether ranks can split a batch: a tuple, examples first
    prefetches: ClassVar[bool] = False  # whether batches are slow to make, and use no torch.rand
    blow_up: float = 100  # a loss above this, and this many times the untrained one, is a failure
    precision: str | None = None  # of training's forward pass; None is the device's default
    scored_examples: int | None = None  # roughly, by `evaluate`; `load` sets it for the time left
    smoke_data: ClassVar[str | None] = None  # what --data means by default at smoke scale

    def __init__(self, settings: SettingsType, data: str | None = None) -> None:
        self.settings, self.data = settings, data
        self.device = torch.device("cpu")

    @cached_property
    def rate_shape(self) -> Shape:
        """Of the learning rate. The runner puts a user's own here."""
        return SHAPES[self.settings.schedule]()

    @abstractmethod
    def describe_data(self) -> DataInfo:
        """Raises ValueError, naming the cause, if the data is missing or unreadable."""

    def downloads(self) -> dict[str, int]:
        """The bytes that are still to be fetched, roughly, by source. It needs no network."""
        return {}

    def preparations(self) -> dict[str, Callable[[], Any]]:
        """Slow steps that are still to do, by description. Each runs once, in its own process."""
        return {}

    @abstractmethod
    def load(self) -> None: ...

    @abstractmethod
    def build_model(self) -> nn.Module: ...

    @abstractmethod
    def sample(self, split: Split, size: int, rng: np.random.Generator) -> Any:
        """A random batch. The validation split is never trained on, and holds no test data."""

    @abstractmethod
    def loss(self, model: nn.Module, batch: Any) -> Tensor: ...

    @abstractmethod
    def evaluate(self, model: nn.Module, seed: int) -> Evaluation:
        """Test metrics of a model in eval mode."""

    def precision_on(self, device: str, asked: str | None = None) -> str:
        """The precision that training runs in.

        Args:
            device: "cpu" or "cuda".
            asked: The `precision` setting. None or "auto" takes the default.

        Returns:
            "float32" or "bfloat16".
        """
        only = self.gpu_precision if device == "cuda" else None
        if asked is None or asked == "auto":
            return only or PRECISIONS[device]
        if only and asked != only:
            raise ValueError(f"on a GPU, {type(self).__name__} trains only in {only}")
        return asked

    def chance(self) -> dict[str, float]:
        """What guessing scores, by metric in percent. A run that ends near it has failed."""
        return {}

    def training_loss(self, model: nn.Module, batch: Any) -> Tensor:
        """What training descends, where that is more than the loss that selectors see."""
        return self.loss(model, batch)

    def backpropagate(self, model: nn.Module, batch: Any) -> Tensor:
        """Set the gradients for one step of training, and return the loss."""
        model.zero_grad()
        narrow = self.precision_on(self.device.type, self.precision) == "bfloat16"
        passes, loss = self.settings.accumulate, torch.zeros((), device=self.device)
        for part in (
            zip(*(one.chunk(passes) for one in batch), strict=True) if passes > 1 else [batch]
        ):
            with _in_bfloat16(self.device) if narrow else nullcontext():
                own = self.training_loss(model, part)
            if passes > 1:
                own = own * (len(part[0]) / len(batch[0]))
            own.backward()
            loss = loss + own.detach()
        if self.settings.clip:
            nn.utils.clip_grad_norm_(model.parameters(), self.settings.clip)
        return loss

    def training_batch(self, step: int, seed: int) -> Any:
        """A function of its arguments alone, so that any run can resume or fork at any step."""
        rng = np.random.default_rng([BATCH_STREAM, seed, step])
        return self.sample("train", self.settings.batch_size, rng)

    def training_share(self, step: int, seed: int, share: Share) -> Any:
        """One rank's examples of that batch."""
        batch = self.training_batch(step, seed)
        return batch if share.ranks == 1 else tuple(map(share.of, batch))

    def sample_share(self, size: int, rng: np.random.Generator, share: Share) -> Any:
        """One rank's examples of a random training batch."""
        batch = self.sample("train", size, rng)
        return batch if share.ranks == 1 else tuple(map(share.of, batch))

    def validation_batches(self, examples: int, size: int) -> Iterator[Any]:
        """The same batches on every call."""
        rng = np.random.default_rng(0)
        for _ in range(math.ceil(examples / size)):
            yield self.sample("validation", size, rng)

    def trial_scores(
        self, model: nn.Module, candidates: Sequence[dict[str, Tensor]], trials: Sequence[int]
    ) -> list[float]:
        """The headline score, higher being better, of each set of parameters on its own trial."""
        scores = []
        for parameters, trial in zip(candidates, trials, strict=True):
            model.load_state_dict(parameters, strict=False)
            rng = np.random.default_rng(trial)
            scores.append(
                self.score(model, self.sample("validation", self.settings.batch_size, rng))
            )
        return scores

    def score(self, model: nn.Module, batch: Any) -> float:
        return -float(self.loss(model, batch))

    def build_optimizer(self, parameters: Iterable[nn.Parameter]) -> torch.optim.Optimizer:
        recipe = self.settings
        shared: dict[str, Any] = {"lr": recipe.lr, "weight_decay": recipe.weight_decay}
        if recipe.optimizer == "sgd":
            return torch.optim.SGD(parameters, momentum=recipe.momentum, foreach=True, **shared)
        return torch.optim.AdamW(parameters, fused=True, **shared)

    @property
    def drop_steps(self) -> tuple[int, ...]:
        return tuple(round(share * self.settings.steps) for share in self.settings.drops)

    def learning_rate(self, step: int) -> float:
        recipe = self.settings
        progress = (min(step, recipe.steps) - 1) / recipe.steps
        factor = recipe.drop_factor ** sum(step > drop for drop in self.drop_steps)
        if recipe.warmup:
            factor *= min(1, step / (recipe.warmup * recipe.steps))
        return recipe.lr * (factor * self.rate_shape.factor(progress))


@contextmanager
def _in_bfloat16(device: torch.device) -> Iterator[None]:
    """On a CPU, fused attention's backward pass can be many times slower than in float32."""
    attention = sdpa_kernel(SDPBackend.MATH) if device.type == "cpu" else nullcontext()
    with torch.autocast(device.type, torch.bfloat16), attention:
        yield
