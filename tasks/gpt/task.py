"""Next-token prediction, trained for one pass so that it doesn't overfit."""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from typing import Annotated, ClassVar, Self

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator
from torch import Tensor, nn

from ..base import MOST_LAYERS, OMIT_IF_DEFAULT, DataInfo, Evaluation, Settings, Split, Task
from ..presets import preset
from ..shards import WHOLE, Shard
from ..storage import digest
from ..transfer import sent
from .network import Decoder
from .text import Text
from .tokens import Tokenizer, find_tokenizer, tokenised

STRETCH = 8  # sequences that are held out together, since neighbours share a document
GENERATED_TOKENS = 40_000
EVALUATION_BATCH_TOKENS = 2**12

Batch = tuple[Tensor, Tensor]


class GPTSettings(Settings):
    """The recipe, the decoder's sizes, and the text with its tokenizer."""

    layers: int = Field(default=4, gt=0, le=MOST_LAYERS)
    width: PositiveInt = 96
    heads: PositiveInt = 3
    qk_norm: Annotated[bool, OMIT_IF_DEFAULT] = False  # RMS-normalise each head's queries and keys
    context: PositiveInt = 128
    corpus: str = "fancyzhx/ag_news"  # on the hub, as owner/name or owner/name:config
    column: str = "text"  # of a table
    tokenizer: str = "bytes"  # or a Hugging Face name or folder
    vocabulary: NonNegativeInt = 0  # rows of the embedding; 0 is the tokenizer's size
    tokens: NonNegativeInt = 30_000_000  # the most that are read; 0 is all
    held_out: int = Field(default=512, ge=STRETCH, multiple_of=STRETCH)  # sequences per split
    passes: PositiveInt = 1  # over the text; training that needs more is refused
    weight_decay: NonNegativeFloat = 0.1  # of the matrices
    warmup: NonNegativeFloat = 0.05
    clip: NonNegativeFloat = 1.0

    @model_validator(mode="after")
    def _heads_can_rotate(self) -> Self:
        if self.width % (2 * self.heads):
            raise ValueError(f"width = {self.width} must be a multiple of 2 x heads = {self.heads}")
        return self


class LanguageModel(Task[GPTSettings]):
    """Predicts the next token of any text, and reports the loss and the bits per byte."""

    settings_class = GPTSettings
    presets: ClassVar = {
        "paper": preset(
            GPTSettings(layers=12, width=768, heads=12, context=1024, vocabulary=50_304),
            GPTSettings(corpus="HuggingFaceFW/fineweb-edu:sample-10BT", tokens=2_900_000_000),
            GPTSettings(tokenizer="openai-community/gpt2", held_out=2048),
            GPTSettings(steps=10_000, batch_size=256, accumulate=8, lr=1e-3, qk_norm=True),
            preset(k=50, stride=50, max_iteration=200, select_batch=32, validation_size=256),
        ),
        "medium": preset(
            GPTSettings(steps=2000, batch_size=32, lr=4e-3, qk_norm=True),
            preset(k=100, stride=5, max_iteration=200, select_batch=32, validation_size=128),
        ),
        "small": preset(
            GPTSettings(layers=2, width=48, heads=2, context=32, held_out=1024),
            GPTSettings(steps=1200, batch_size=16, lr=1e-2, qk_norm=True, warmup=0.2),
            preset(k=100, stride=3, max_iteration=120, select_batch=16, validation_size=256),
        ),
        "smoke": preset(
            GPTSettings(layers=1, width=8, heads=2, context=8, held_out=16),
            GPTSettings(steps=60, batch_size=8, lr=1e-2),
            preset(k=30, max_iteration=3, select_batch=8, validation_size=8),
        ),
    }
    spreads = True
    smoke_data = "generated"
    decoder_version: ClassVar[int] = 1

    @cached_property
    def text(self) -> Text:
        """Where the text comes from."""
        return Text(self.settings.corpus, self.data, self.settings.column)

    @property
    def tokenizer(self) -> Tokenizer:
        """The one that the settings name. Generated text is always bytes."""
        return find_tokenizer("bytes" if self.data == "generated" else self.settings.tokenizer)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the text and of how it is tokenised."""
        settings = self.settings
        form = settings.column, self.tokenizer.mark, settings.tokens, self.decoder_version
        return digest(self.text.revision, form)

    @cached_property
    def tokens(self) -> np.ndarray:
        """The whole text as one array, tokenised on first use."""
        if self.data != "generated":
            return tokenised(self.text, self.tokenizer, self.settings.tokens, self.fingerprint)
        size = max(GENERATED_TOKENS, self._needed_tokens())
        return np.random.default_rng(0).integers(1, 4, size, np.uint8).cumsum(dtype=np.uint8) % 16

    def _needed_tokens(self) -> int:
        settings = self.settings
        sequences = max(
            settings.batch_size, math.ceil(settings.steps * settings.batch_size / settings.passes)
        )
        return (sequences + 2 * settings.held_out + STRETCH) * settings.context

    def downloads(self) -> dict[str, int]:
        if self.data == "generated" or self.text.path:
            return {}
        per_token = 1 if self.settings.tokenizer == "bytes" else 3  # compressed, roughly
        return {self.text.on_the_hub: per_token * self.settings.tokens}

    def stand_in(self) -> Self | None:
        vocabulary = self.settings.vocabulary or self.tokenizer.size
        task = self.loaded_copy("generated", steps=1, held_out=STRETCH, vocabulary=vocabulary)
        task.scored_examples = 2 * self.settings.held_out
        return task

    def describe_data(self) -> DataInfo:
        if self.data == "generated":
            return DataInfo("text", "generated", "generated", "made-up text, for tests")
        settings = self.settings
        text = self.text
        if 0 < settings.vocabulary < self.tokenizer.size:
            raise ValueError(
                f"vocabulary = {settings.vocabulary} is less than the tokenizer's size"
            )
        if len(self.tokens) < self._needed_tokens():
            raise ValueError(
                f"training and the held-out splits need {self._needed_tokens():,} tokens, and "
                f"{text.name} gives {len(self.tokens):,}; lower steps or held_out, or raise passes"
            )
        unit = "bytes" if settings.tokenizer == "bytes" else f"tokens of {settings.tokenizer}"
        place = f"local-{text.revision[:6]}" if text.path else "hub"
        note = f"{text.origin}, as {len(self.tokens):,} {unit}"
        return DataInfo("text", f"{text.name}-text-{place}", self.fingerprint, note)

    def load(self) -> None:
        settings = self.settings
        stretch_count = (len(self.tokens) - 1) // settings.context // STRETCH
        stretches = np.random.default_rng(0).permutation(stretch_count)
        sequences = (stretches[:, None] * STRETCH + np.arange(STRETCH)).ravel()
        test, validation, train = np.split(sequences, [settings.held_out, 2 * settings.held_out])
        self.splits = {"test": test, "validation": validation, "train": train}

    def _batch(self, sequences: np.ndarray) -> Batch:
        context = self.settings.context
        rows = self.tokens[sequences[:, None] * context + np.arange(context + 1)]
        tokens = sent(rows.astype(np.int64), self.device)
        return tokens[:, :-1], tokens[:, 1:]

    def sample(self, split: Split, size: int, rng: np.random.Generator) -> Batch:
        return self._batch(rng.choice(self.splits[split], size))

    def validation_batches(self, examples: int, size: int) -> Iterator[Batch]:
        sequences = self.splits["validation"][:examples]
        return map(self._batch, np.array_split(sequences, max(1, len(sequences) // size)))

    def training_batch(self, step: int, seed: int) -> Batch:
        return self.training_shard(step, seed, WHOLE)

    def training_shard(self, step: int, seed: int, shard: Shard) -> Batch:
        sequences = self.splits["train"]
        size = self.settings.batch_size
        epoch, position = divmod(step - 1, len(sequences) // size)
        chosen = _order(len(sequences), seed, epoch)[position * size : (position + 1) * size]
        return self._batch(sequences[shard.of(chosen)])

    def build_model(self) -> nn.Module:
        settings = self.settings
        vocabulary = settings.vocabulary or self.tokenizer.size
        return Decoder(
            vocabulary,
            width=settings.width,
            layers=settings.layers,
            heads=settings.heads,
            qk_norm=settings.qk_norm,
        )

    def build_optimizer(self, parameters: Iterable[nn.Parameter]) -> torch.optim.Optimizer:
        parameters = list(parameters)
        if self.settings.optimizer != "adamw":
            return super().build_optimizer(parameters)
        matrices = [parameter for parameter in parameters if parameter.ndim > 1]
        vectors = [parameter for parameter in parameters if parameter.ndim == 1]
        groups = [
            {"params": matrices, "weight_decay": self.settings.weight_decay},
            {"params": vectors, "weight_decay": 0.0},
        ]
        return torch.optim.AdamW(groups, self.settings.lr, betas=(0.9, 0.95), fused=True)

    def loss(self, model: nn.Module, batch: Batch) -> Tensor:
        inputs, targets = batch
        return nn.functional.cross_entropy(model(inputs).flatten(0, 1), targets.flatten())

    def evaluate(self, model: nn.Module, seed: int) -> Evaluation:
        loss = self._mean_loss(model, "test")
        validation_loss = self._mean_loss(model, "validation")
        bits = loss / math.log(2) / self._bytes_per_token
        return Evaluation({"loss": loss, "bits_per_byte": bits, "validation_loss": validation_loss})

    def _mean_loss(self, model: nn.Module, split: str) -> float:
        sequences = self.splits[split]
        size = max(1, EVALUATION_BATCH_TOKENS // self.settings.context)
        totals = []
        for start in range(0, len(sequences), size):
            part = sequences[start : start + size]
            totals.append(len(part) * float(self.loss(model, self._batch(part))))
        return sum(totals) / len(sequences)

    @cached_property
    def _bytes_per_token(self) -> float:
        targets = self._batch(self.splits["test"])[1].flatten().cpu().numpy()
        return self.tokenizer.bytes_in(targets) / len(targets)


@lru_cache(maxsize=2)
def _order(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([0, seed, epoch]).permutation(count)
