"""Next-token prediction, trained for one pass so that it doesn't overfit."""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from typing import Annotated, ClassVar, Self

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator
from torch import Tensor, nn

from ..base import ADDED, MOST_LAYERS, DataInfo, Evaluation, Settings, Split, Task
from ..presets import preset
from ..shares import WHOLE, Share
from ..storage import digest
from ..transfer import sent
from .network import Decoder
from .text import Text
from .tokens import Tokenizer, find_tokenizer, tokenised

STRETCH = 8  # sequences that are held out together, since neighbours share a document
GENERATED_TOKENS = 40_000

Batch = tuple[Tensor, Tensor]


class GPTSettings(Settings):
    layers: int = Field(default=4, gt=0, le=MOST_LAYERS)
    width: PositiveInt = 96
    heads: PositiveInt = 3
    qk_norm: Annotated[bool, ADDED] = False  # RMS-normalise each head's queries and keys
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
        return Text(self.settings.corpus, self.data, self.settings.column)

    @property
    def tokenizer(self) -> Tokenizer:
        return find_tokenizer("bytes" if self.data == "generated" else self.settings.tokenizer)

    @cached_property
    def fingerprint(self) -> str:
        own = self.settings
        form = own.column, self.tokenizer.mark, own.tokens, self.decoder_version
        return digest(self.text.revision, form)

    @cached_property
    def tokens(self) -> np.ndarray:
        if self.data != "generated":
            return tokenised(self.text, self.tokenizer, self.settings.tokens, self.fingerprint)
        size = max(GENERATED_TOKENS, self._needed_tokens())
        return np.random.default_rng(0).integers(1, 4, size, np.uint8).cumsum(dtype=np.uint8) % 16

    def _needed_tokens(self) -> int:
        own = self.settings
        sequences = max(own.batch_size, math.ceil(own.steps * own.batch_size / own.passes))
        return (sequences + 2 * own.held_out + STRETCH) * own.context

    def downloads(self) -> dict[str, int]:
        if self.data == "generated" or self.text.path:
            return {}
        per_token = 1 if self.settings.tokenizer == "bytes" else 3  # compressed, roughly
        return {self.text.on_the_hub: per_token * self.settings.tokens}

    def describe_data(self) -> DataInfo:
        if self.data == "generated":
            return DataInfo("text", "generated", "generated", "made-up text, for tests")
        own, text = self.settings, self.text
        if 0 < own.vocabulary < self.tokenizer.size:
            raise ValueError(f"vocabulary = {own.vocabulary} is less than the tokenizer's size")
        if len(self.tokens) < self._needed_tokens():
            raise ValueError(
                f"training and the held-out splits need {self._needed_tokens():,} tokens, and "
                f"{text.name} gives {len(self.tokens):,}; lower steps or held_out, or raise passes"
            )
        unit = "bytes" if own.tokenizer == "bytes" else f"tokens of {own.tokenizer}"
        place = f"local-{text.revision[:6]}" if text.path else "hub"
        note = f"{text.origin}, as {len(self.tokens):,} {unit}"
        return DataInfo("text", f"{text.name}-text-{place}", self.fingerprint, note)

    def load(self) -> None:
        own = self.settings
        stretches = np.random.default_rng(0).permutation(
            (len(self.tokens) - 1) // own.context // STRETCH
        )
        sequences = (stretches[:, None] * STRETCH + np.arange(STRETCH)).ravel()
        parts = np.split(sequences, [own.held_out, 2 * own.held_out])
        self.splits = {"test": parts[0], "validation": parts[1], "train": parts[2]}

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
        return self.training_share(step, seed, WHOLE)

    def training_share(self, step: int, seed: int, share: Share) -> Batch:
        sequences, size = self.splits["train"], self.settings.batch_size
        turn, position = divmod(step - 1, len(sequences) // size)
        chosen = _order(len(sequences), seed, turn)[position * size : (position + 1) * size]
        return self._batch(sequences[share.of(chosen)])

    def build_model(self) -> nn.Module:
        own = self.settings
        vocabulary = own.vocabulary or self.tokenizer.size
        return Decoder(vocabulary, own.width, own.layers, own.heads, own.qk_norm)

    def build_optimizer(self, parameters: Iterable[nn.Parameter]) -> torch.optim.Optimizer:
        own, listed = self.settings, list(parameters)
        if own.optimizer != "adamw":
            return super().build_optimizer(listed)
        groups = [
            {"params": [one for one in listed if one.ndim > 1], "weight_decay": own.weight_decay},
            {"params": [one for one in listed if one.ndim == 1], "weight_decay": 0.0},
        ]
        return torch.optim.AdamW(groups, own.lr, betas=(0.9, 0.95), fused=True)

    def loss(self, model: nn.Module, batch: Batch) -> Tensor:
        inputs, targets = batch
        return nn.functional.cross_entropy(model(inputs).flatten(0, 1), targets.flatten())

    def evaluate(self, model: nn.Module, seed: int) -> Evaluation:
        loss, validation_loss = (self._mean_loss(model, name) for name in ("test", "validation"))
        bits = loss / math.log(2) / self._bytes_per_token
        return Evaluation({"loss": loss, "bits_per_byte": bits, "validation_loss": validation_loss})

    def _mean_loss(self, model: nn.Module, split: str) -> float:
        sequences, size = self.splits[split], max(1, 2**12 // self.settings.context)
        parts = np.split(sequences, range(size, len(sequences), size))
        return sum(len(p) * float(self.loss(model, self._batch(p))) for p in parts) / len(sequences)

    @cached_property
    def _bytes_per_token(self) -> float:
        targets = self._batch(self.splits["test"])[1].flatten().cpu().numpy()
        return self.tokenizer.bytes_in(targets) / len(targets)


@lru_cache(maxsize=2)
def _order(count: int, seed: int, turn: int) -> np.ndarray:
    return np.random.default_rng([0, seed, turn]).permutation(count)
