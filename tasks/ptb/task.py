"""Predict the next word, and report perplexity."""

import math
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from ..base import MOST_LAYERS, DataInfo, Evaluation, Settings, Split, Task
from ..corpus import data_folder
from ..presets import preset
from ..storage import digest
from ..transfer import sent
from .network import LanguageModel
from .text import DOWNLOAD_BYTES, FILES, is_downloaded, numbered, read_words

EPOCH = 663  # steps: 929,589 words in batches of 20 x 70
EVALUATION_STREAMS = 10
FEWEST_WORDS = 200
TEST_WORDS = 82_430

Batch = tuple[Tensor, Tensor]


class TreebankSettings(Settings):
    """The recipe, and the sizes of the LSTM and its vocabulary."""

    vocabulary: int = Field(default=10_000, ge=16)
    embedding: PositiveInt = 400
    width: PositiveInt = 1150
    layers: int = Field(default=3, gt=0, le=MOST_LAYERS)
    length: int = Field(default=70, ge=2)  # words between updates
    regularisation: float = Field(default=1.0, ge=0, le=1)  # scales every dropout rate and penalty
    test_words: NonNegativeInt = 0  # 0 is the whole split
    optimizer: Literal["sgd", "adamw"] = "sgd"


class Treebank(Task[TreebankSettings]):
    """Predicts the next word of the Penn Treebank with a weight-dropped LSTM."""

    settings_class = TreebankSettings
    gpu_precision = "float32"  # under autocast, cuDNN runs an LSTM in unscaled float16
    recipe: ClassVar = preset(
        TreebankSettings(batch_size=20, momentum=0.0, clip=0.25, weight_decay=1.2e-6),
        TreebankSettings(drops=(0.6, 0.7, 0.8, 0.9), drop_factor=0.5),
        select_batch=20,
    )
    presets: ClassVar = {
        "paper": preset(recipe, TreebankSettings(lr=30.0, steps=500 * EPOCH), k=50, stride=EPOCH),
        "small": preset(
            recipe,
            TreebankSettings(vocabulary=2000, embedding=64, layers=1, length=35),
            TreebankSettings(regularisation=0.25, lr=20.0, steps=700, test_words=20_000),
            preset(k=50, stride=4, max_iteration=30, validation_size=80),
        ),
        "smoke": preset(
            recipe,
            TreebankSettings(vocabulary=16, embedding=8, width=8, layers=2, length=8),
            TreebankSettings(regularisation=0.1, lr=3.0, steps=60, test_words=400),
            preset(k=50, max_iteration=3, validation_size=20),
        ),
    }
    evaluation_settings = frozenset({"test_words"})
    smoke_data = "generated"

    @cached_property
    def words(self) -> dict[str, list[str]]:
        """The words of each split, in order."""
        if self.data == "generated":
            rng = np.random.default_rng(0)
            return {split: _made_up_words(rng) for split in FILES}
        folder = data_folder("ptb", self.data)
        return {split: read_words(folder, split) for split in FILES}

    def downloads(self) -> dict[str, int]:
        if self.data == "generated" or data_folder("ptb", self.data) or is_downloaded():
            return {}
        return {"the Penn Treebank": DOWNLOAD_BYTES}

    def stand_in(self) -> Self | None:
        task = self.loaded_copy("generated")
        words = min(self.settings.test_words or TEST_WORDS, TEST_WORDS)
        task.scored_examples = 3 * words // self.settings.length  # of each split
        return task

    def describe_data(self) -> DataInfo:
        settings = self.settings
        counts = {split: len(text) for split, text in self.words.items()}
        needed_to_train = max(FEWEST_WORDS, settings.batch_size * settings.length + 1)
        needed_in_each = max(FEWEST_WORDS, settings.length + 1)
        if counts["train"] < needed_to_train or min(counts.values()) < needed_in_each:
            raise ValueError(f"ptb: too few words for these batches; the splits have {counts}")
        if self.data == "generated":
            return DataInfo("ptb", "generated", "generated", "made-up examples, for tests")
        note = f"{counts['train']:,} training words, with a vocabulary of {settings.vocabulary:,}"
        if settings.test_words:
            note += f", measured on the first {settings.test_words:,} words of each split"
        fingerprint = digest(self.words)
        return DataInfo("ptb", f"ptb-{fingerprint[:6]}", fingerprint, note)

    def load(self) -> None:
        streams = numbered(self.words, self.settings.vocabulary)
        self.streams = {
            name: torch.from_numpy(stream).to(self.device) for name, stream in streams.items()
        }

    def build_model(self) -> nn.Module:
        settings = self.settings
        sizes = [settings.width] * (settings.layers - 1) + [settings.embedding]
        return LanguageModel(
            settings.vocabulary, sizes, settings.batch_size, settings.regularisation
        )

    def _batch(self, split: str, starts: np.ndarray, length: int) -> Batch:
        places = sent(starts + np.arange(length + 1)[:, None], self.device)
        words = self.streams[split][places]
        return words[:-1], words[1:]

    def sample(self, split: Split, size: int, rng: np.random.Generator) -> Batch:
        length = self.settings.length
        starts = rng.integers(len(self.streams[split]) - length, size=size)
        return self._batch(split, starts, length)

    def training_batch(self, step: int, seed: int) -> Batch:
        """Each column goes on where it stopped, so the state can be carried."""
        size = self.settings.batch_size
        length = self.settings.length
        last = len(self.streams["train"]) - length
        starts = np.arange(size) * (last // size) + (step - 1) * length
        return self._batch("train", starts % last, length)

    def loss(self, model: nn.Module, batch: Batch) -> Tensor:
        words, following = batch
        logits, _, _ = model(words)
        return cross_entropy(logits, following)

    def training_loss(self, model: Any, batch: Batch) -> Tensor:
        logits, state, penalty = model(batch[0], model.carried.clone())
        model.carried.copy_(state)
        return cross_entropy(logits, batch[1]) + penalty

    def evaluate(self, model: nn.Module, seed: int) -> Evaluation:
        most = self.settings.test_words or len(self.streams["test"])
        test = self._stream_loss(model, "test", most)
        validation = self._stream_loss(model, "validation", most)
        train = self._stream_loss(model, "train", most)
        if test > 2 * math.log(self.settings.vocabulary):
            raise FloatingPointError(
                f"the model blew up: its loss {test:.3g} is over twice a guess's"
            )
        metrics = {
            "perplexity": _perplexity(test),
            "validation_perplexity": _perplexity(validation),
            "train_perplexity": _perplexity(train),
            "loss": test,
            "validation_loss": validation,
        }
        return Evaluation(metrics)

    def _stream_loss(self, model: nn.Module, split: str, most: int) -> float:
        length = max(2, (min(most, len(self.streams[split])) - 1) // EVALUATION_STREAMS)
        inputs, targets = self._batch(split, np.arange(EVALUATION_STREAMS) * length, length)
        total = 0.0
        state = None
        for words, following in zip(inputs.split(100), targets.split(100), strict=True):
            logits, state, _ = model(words, state)
            total += float(cross_entropy(logits, following)) * len(words)
        return total / length


def cross_entropy(logits: Tensor, words: Tensor) -> Tensor:
    """The mean loss over time and batch."""
    return nn.functional.cross_entropy(logits.flatten(0, 1), words.flatten())


def _perplexity(loss: float) -> float:
    return math.exp(min(loss, 700))  # a little more would overflow


def _made_up_words(rng: np.random.Generator) -> list[str]:
    """Counting modulo 12, with a skip now and then."""
    return [str(number) for number in rng.geometric(0.8, 2000).cumsum() % 12]
