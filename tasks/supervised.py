"""The base of tasks with inputs and targets: splits, epochs and batched evaluation."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import torch
from pydantic import Field, NonNegativeInt
from torch import Tensor, nn

from .base import BATCH_STREAM, DataInfo, Evaluation, Settings, Split, Task
from .corpus import PASSED_OVER, Allocate, Arrays, Corpus
from .shards import Shard
from .storage import digest
from .transfer import sent

GENERATED = {"train": 96, "test": 32}
EVALUATION_BATCH = 250
VALIDATION_METRIC_EXAMPLES = 500

Batch = tuple[Tensor, Tensor]


class SupervisedSettings(Settings):
    """A recipe, with the sizes of the held-out splits."""

    validation_share: float = Field(default=0.05, gt=0, lt=1)  # of the training split
    test_examples: NonNegativeInt = 0  # 0 is all of them


SettingsType = TypeVar("SettingsType", bound=SupervisedSettings)


class Supervised(Task[SettingsType]):
    """The base of tasks with inputs and targets.

    Its arrays are named train_inputs, train_targets, test_inputs and test_targets. Beside
    `build_model`, `loss` and `evaluate`, a subclass writes these hooks:

    - `corpus` says where the data is.
    - `decode` turns one split of it into arrays, and `generate` makes up arrays for tests.
    - `batch` turns rows of the arrays into tensors.

    It may also override `decoded_form` and `decode_both`. Raise `decoder_version` when
    `decode` gives other arrays than before.
    """

    evaluation_settings = frozenset({"test_examples"})
    spreads = True
    smoke_data = "generated"
    decoder_version: ClassVar[int] = 1
    usual_test_size: ClassVar[int | None] = None  # for a dry run, which has no data

    @cached_property
    def corpus(self) -> Corpus:
        """Where the data comes from."""
        raise NotImplementedError

    @abstractmethod
    def decode(self, rows: Any, split: str, allocate: Allocate) -> None:
        """Fill the arrays of "train" or "test" from the data set's rows. `allocate` makes them."""

    @abstractmethod
    def generate(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Made-up inputs and targets with something to learn, for tests."""

    @abstractmethod
    def batch(self, split: str, rows: np.ndarray, augment: np.random.Generator | None) -> Batch:
        """The inputs and targets at those rows, with random augmentation if `augment` is given."""

    @property
    def decoded_form(self) -> Any:
        """The settings that `decode` depends on."""
        return None

    def decode_both(self, train: Any, test: Any, allocate: Allocate) -> None:
        """Decode both splits. Override it to learn something first, such as a vocabulary."""
        self.decode(train, "train", allocate)
        self.decode(test, "test", allocate)

    @cached_property
    def arrays(self) -> Arrays:
        """The inputs and targets of both splits, decoded on first use."""
        if self.data != "generated":
            return self.corpus.decoded(self.decode_both, [self.decoded_form, self.decoder_version])
        rng = np.random.default_rng(0)
        arrays = {}
        for split, count in GENERATED.items():
            arrays[f"{split}_inputs"], arrays[f"{split}_targets"] = self.generate(count, rng)
        return arrays

    def pack_data(self, root: Path) -> None:
        """Write the decoded data under `root`, which any machine then takes as SEWA_DATA_DIR."""
        self.corpus.pack(self.decode_both, [self.decoded_form, self.decoder_version], root)

    def stand_in(self) -> Self | None:
        if self.usual_test_size is None:
            return None
        task = self.loaded_copy("generated")
        tested = min(self.settings.test_examples or self.usual_test_size, self.usual_test_size)
        task.scored_examples = tested + VALIDATION_METRIC_EXAMPLES
        return task

    def downloads(self) -> dict[str, int]:
        return {} if self.data == "generated" else self.corpus.downloads()

    def describe_data(self) -> DataInfo:
        corpus = self.corpus
        if self.data == "generated":
            return DataInfo(corpus.name, "generated", "generated", "made-up examples, for tests")
        train = len(self.arrays["train_targets"])
        test = len(self.arrays["test_targets"])
        origin = "a local copy" if corpus.is_local else corpus.origin
        note = f"{origin} with {train:,} training and {test:,} test examples"
        if 0 < self.settings.test_examples < test:
            note += f", tested on {self.settings.test_examples:,} of those"
        place = f"local-{corpus.revision[:6]}" if corpus.is_local else "hub"
        fingerprint = digest(corpus.revision, self.decoded_form, self.decoder_version)
        if PASSED_OVER in self.arrays:  # release 0.1 tested on that split, under the key above
            fingerprint = digest(fingerprint, "test")
        return DataInfo(corpus.name, f"{corpus.name}-{place}", fingerprint, note)

    def load(self) -> None:
        train = len(self.arrays["train_targets"])
        test = len(self.arrays["test_targets"])
        order = np.random.default_rng(0).permutation(train)
        held_out = max(1, round(self.settings.validation_share * train))
        self.splits = {"train": order[held_out:], "validation": order[:held_out]}
        chosen = np.random.default_rng(0).permutation(test)[: self.settings.test_examples or None]
        self.test_rows = np.sort(chosen)
        self.scored_examples = len(chosen) + min(held_out, VALIDATION_METRIC_EXAMPLES)

    def sample(self, split: Split, size: int, rng: np.random.Generator) -> Batch:
        rows = self.splits[split]
        chosen = rng.choice(rows, size, replace=size > len(rows))
        return self.batch("train", chosen, rng if split == "train" else None)

    def validation_batches(self, examples: int, size: int) -> Iterator[Batch]:
        rows = self.splits["validation"][:examples]
        for part in np.array_split(rows, max(1, len(rows) // size)):
            yield self.batch("train", part, None)

    def training_batch(self, step: int, seed: int) -> Batch:
        rng = np.random.default_rng([BATCH_STREAM, seed, step])
        return self.batch("train", self._training_rows(step, seed), rng)

    def training_shard(self, step: int, seed: int, shard: Shard) -> Batch:
        if shard.world_size == 1 or not self._is_built_in("training_batch"):
            return super().training_shard(step, seed, shard)
        rows = self._training_rows(step, seed)
        rng = np.random.default_rng([BATCH_STREAM, seed, step])
        return self.batch("train", shard.of(rows), shard.draws(rng, len(rows)))

    def sample_shard(self, size: int, rng: np.random.Generator, shard: Shard) -> Batch:
        if shard.world_size == 1 or not self._is_built_in("sample"):
            return super().sample_shard(size, rng, shard)
        rows = rng.choice(self.splits["train"], size, replace=size > len(self.splits["train"]))
        return self.batch("train", shard.of(rows), shard.draws(rng, size))

    def _is_built_in(self, hook: str) -> bool:
        """Whether this hook and `batch` are ours. A plug-in's may draw anything, so can't shard."""
        return all(getattr(self, name).__module__.startswith("sewa.") for name in (hook, "batch"))

    def _training_rows(self, step: int, seed: int) -> np.ndarray:
        rows = self.splits["train"]
        size = min(self.settings.batch_size, len(rows))
        epoch, position = divmod(step - 1, len(rows) // size)
        return rows[_shuffled(len(rows), seed, epoch)[position * size : (position + 1) * size]]

    def predictions(self, model: nn.Module, split: str, rows: np.ndarray) -> Iterator[Batch]:
        """The model's outputs and their targets, batch by batch."""
        for start in range(0, len(rows), EVALUATION_BATCH):
            inputs, targets = self.batch(split, rows[start : start + EVALUATION_BATCH], None)
            yield model(inputs), targets

    def take(self, name: str, rows: np.ndarray) -> Tensor:
        """Those rows of the named array, on the device."""
        return sent(np.asarray(self.arrays[name][rows]), self.device)


class Classification(Supervised[SettingsType]):
    """A supervised task with a class as its target, cross-entropy and accuracy."""

    def chance(self) -> dict[str, float]:
        classes = getattr(self.settings, "classes", None)
        return {"accuracy": 100 / classes} if classes else {}

    def loss(self, model: nn.Module, batch: Batch) -> Tensor:
        inputs, labels = batch
        return nn.functional.cross_entropy(model(inputs), labels)

    def score(self, model: nn.Module, batch: Batch) -> float:
        inputs, labels = batch
        return 100 * float((model(inputs).argmax(1) == labels).float().mean())

    def evaluate(self, model: nn.Module, seed: int) -> Evaluation:
        accuracy, loss = self._measure(model, "test", self.test_rows)
        validation = self.splits["validation"][:VALIDATION_METRIC_EXAMPLES]
        _, validation_loss = self._measure(model, "train", validation)
        return Evaluation({"accuracy": accuracy, "loss": loss, "validation_loss": validation_loss})

    def _measure(self, model: nn.Module, split: str, rows: np.ndarray) -> tuple[float, float]:
        correct, loss = torch.zeros(2, dtype=torch.float64, device=self.device)
        for logits, labels in self.predictions(model, split, rows):
            correct += (logits.argmax(1) == labels).sum()
            loss += nn.functional.cross_entropy(logits.detach(), labels, reduction="sum")
        return 100 * float(correct) / len(rows), float(loss) / len(rows)


@lru_cache(maxsize=2)
def _shuffled(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([0, seed, epoch]).permutation(count)
