"""Text classification with a transformer encoder (SeWA, appendix B.4)."""

from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor, nn

from ..base import MOST_LAYERS, OMIT_IF_DEFAULT
from ..corpus import Allocate, Corpus
from ..presets import one_pass, preset
from ..supervised import Batch, Classification, SupervisedSettings
from ..transfer import sent
from .files import CLASSES, read_csv_files
from .text import PAD, build_vocabulary, encode

USUAL_LONGEST_TEXT = 80  # tokens, in a batch of training
USUAL_LONGEST_SCORED = 110  # in one of evaluation, which has more texts


class NewsSettings(SupervisedSettings):
    """The recipe, the encoder's sizes and how texts become tokens."""

    layers: int = Field(default=2, gt=0, le=MOST_LAYERS)
    width: PositiveInt = 128
    heads: PositiveInt = 4
    dropout: float = Field(default=0.1, ge=0, lt=1)
    vocabulary: int = Field(default=50_000, ge=16)
    length: PositiveInt = 128  # tokens; longer texts are cut
    min_count: Annotated[PositiveInt, OMIT_IF_DEFAULT] = 1  # rarer words are unknown
    # Pad a batch to its longest text, and not to `length`.
    trim: Annotated[bool, OMIT_IF_DEFAULT] = False
    # "first" also masks no padding.
    readout: Annotated[Literal["mean", "first"], OMIT_IF_DEFAULT] = "mean"
    # With "first": less work, but other dropout masks.
    shortcut: Annotated[bool, OMIT_IF_DEFAULT] = False

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width = {self.width} must be a multiple of heads = {self.heads}")
        return self


class TextClassifier(nn.Module):
    """A transformer encoder with learned positions and a linear head."""

    def __init__(self, settings: NewsSettings) -> None:
        super().__init__()
        width = settings.width
        self.tokens = nn.Embedding(settings.vocabulary, width)
        self.positions = nn.Embedding(settings.length, width)
        for embedding in (self.tokens, self.positions):
            nn.init.normal_(embedding.weight, std=0.02)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                d_model=width,
                nhead=settings.heads,
                dim_feedforward=2 * width,
                dropout=settings.dropout,
                batch_first=True,
            )
            for _ in range(settings.layers)
        )
        self.head = nn.Linear(width, CLASSES)
        self.readout = settings.readout
        self.shortcut = settings.shortcut

    def forward(self, tokens: Tensor) -> Tensor:
        padding = tokens == PAD
        hidden = self.tokens(tokens) + self.positions.weight[: tokens.shape[1]]
        if self.readout == "first":
            *earlier, last = self.layers
            for layer in earlier:
                hidden = layer(hidden)
            return self.head(first_output(last, hidden) if self.shortcut else last(hidden)[:, 0])
        for layer in self.layers:
            hidden = layer(hidden, src_key_padding_mask=padding)
        words = (~padding)[..., None]
        return self.head((hidden * words).sum(dim=1) / words.sum(dim=1))


def first_output(layer: Any, hidden: Tensor) -> Tensor:
    """`layer(hidden)[:, 0]`, without the work for the tokens that nothing reads."""
    first = hidden[:, :1]
    attended = layer.self_attn(first, hidden, hidden, need_weights=False)[0]
    first = layer.norm1(first + layer.dropout1(attended))
    widened = layer.dropout(layer.activation(layer.linear1(first)))
    return layer.norm2(first + layer.dropout2(layer.linear2(widened)))[:, 0]


AUTHOR = preset(
    NewsSettings(min_count=5, trim=True, readout="first"),
    NewsSettings(lr=1e-3, weight_decay=0.0, batch_size=32),
)


class News(Classification[NewsSettings]):
    """Classifies news articles into four topics."""

    settings_class = NewsSettings
    usual_test_size = 7600
    presets: ClassVar = {
        "paper": preset(
            NewsSettings(steps=5000, lr=5e-4, weight_decay=0.01), one_pass(114_000), k=100
        ),
        "medium": preset(
            AUTHOR,
            NewsSettings(steps=6235, vocabulary=18_000, shortcut=True),  # 5 epochs of 40,000
            preset(k=100, max_iteration=200, select_batch=32),
        ),
        "small": preset(
            NewsSettings(width=32, heads=2, dropout=0.0, vocabulary=8000, length=32),
            NewsSettings(steps=600, lr=1e-3, weight_decay=0.01, test_examples=2000),
            preset(k=100, max_iteration=30, select_batch=64, validation_size=256),
        ),
        "smoke": preset(
            NewsSettings(width=8, heads=2, vocabulary=64, length=8),
            NewsSettings(steps=60, lr=1e-2, batch_size=8, test_examples=32),
            preset(k=50, max_iteration=3, select_batch=8, validation_size=8),
        ),
    }

    recipes: ClassVar = {
        "author": AUTHOR,
        # Five epochs, and room for every text and for every word that is frequent enough.
        "author/paper": preset(NewsSettings(steps=17_800, length=256, vocabulary=32_000)),
    }

    @cached_property
    def corpus(self) -> Corpus:
        return Corpus("ag_news", "fancyzhx/ag_news", self.data, read_csv_files)

    @property
    def decoded_form(self) -> Any:
        settings = self.settings
        if settings.min_count == 1:  # the default stays out of keys
            return settings.vocabulary, settings.length
        return settings.vocabulary, settings.length, settings.min_count

    def decode_both(self, train: Any, test: Any, allocate: Allocate) -> None:
        self.words = build_vocabulary(
            train["text"][:], self.settings.vocabulary, self.settings.min_count
        )
        super().decode_both(train, test, allocate)

    def decode(self, rows: Any, split: str, allocate: Allocate) -> None:
        length = self.settings.length
        texts = rows["text"][:]
        tokens = allocate(f"{split}_inputs", (len(texts), length), np.int32)
        tokens[:] = [encode(text, self.words, length) for text in texts]
        labels = allocate(f"{split}_targets", (len(texts),), np.int64)
        labels[:] = rows["label"][:]
        if not 0 <= labels.min() <= labels.max() < CLASSES:
            raise ValueError(f"its labels must go from 0 to {CLASSES - 1}")

    def stand_in(self) -> Self | None:
        task = super().stand_in()
        if task and task.scored_examples and self.settings.trim:
            for split in ("train", "test"):
                task.arrays[f"{split}_inputs"][:, USUAL_LONGEST_TEXT:] = PAD
            timed = min(self.settings.length, USUAL_LONGEST_TEXT)
            scored = min(self.settings.length, USUAL_LONGEST_SCORED)
            task.scored_examples = task.scored_examples * scored // timed
        return task

    def chance(self) -> dict[str, float]:
        return {"accuracy": 100 / CLASSES}

    def generate(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        labels = rng.integers(CLASSES, size=count)
        return 2 + 3 * labels[:, None] + rng.integers(5, size=(count, self.settings.length)), labels

    def batch(self, split: str, rows: np.ndarray, augment: np.random.Generator | None) -> Batch:
        tokens = self.arrays[f"{split}_inputs"][rows]
        if self.settings.trim:
            tokens = tokens[:, : (tokens != PAD).sum(axis=1).max()]
        return sent(np.array(tokens, np.int64), self.device), self.take(f"{split}_targets", rows)

    def build_model(self) -> nn.Module:
        return TextClassifier(self.settings)
