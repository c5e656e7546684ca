"""Depth from one image: a vision transformer with a dense head."""

import math
from collections.abc import Iterable
from functools import cached_property
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np
from PIL import Image
from pydantic import Field
from torch import Tensor, nn

from ..backbones import Renormalised, is_from_transformers, named_model
from ..base import DataInfo, Evaluation
from ..corpus import Allocate, Corpus
from ..images import normalised
from ..presets import preset
from ..supervised import Batch, Supervised
from ..transfer import sent
from ..vit import FINE_TUNE, MEAN, NARROW, STD, ViTSettings, build_vit

TYPICAL_METRES = 2.5
EIGHT_BIT_METRES = 0.256  # more than 8 bits of millimetres can hold
CELLS = 4  # the head predicts CELLS x CELLS depths per patch
TRAIN_METRIC_EXAMPLES = 100


class DepthSettings(ViTSettings):
    """A vision transformer's settings, with the size that images are scaled to."""

    image_height: int = Field(default=288, ge=16)
    image_width: int = Field(default=384, ge=16)


class DepthModel(nn.Module):
    """Predicts the logarithm of the depth in metres."""

    def __init__(self, backbone: Any) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = nn.Linear(backbone.num_features, CELLS**2)
        nn.init.zeros_(self.head.weight)
        nn.init.constant_(self.head.bias, math.log(TYPICAL_METRES))

    def forward(self, images: Tensor) -> Tensor:
        patch = self.backbone.patch_embed.patch_size[0]
        rows, columns = (side // patch for side in images.shape[2:])
        patches = self.backbone.forward_features(images)[:, -rows * columns :]
        grid = self.head(patches).transpose(1, 2).unflatten(2, (rows, columns))
        coarse = nn.functional.pixel_shuffle(grid, CELLS)
        seen = nn.functional.interpolate(coarse, (rows * patch, columns * patch), mode="bilinear")
        # Pixels beyond the last whole patch take their neighbours' depth.
        below, right = (side % patch for side in images.shape[2:])
        return nn.functional.pad(seen, (0, right, 0, below), mode="replicate")[:, 0]


class TransformersBackbone(nn.Module):
    """A Hugging Face vision transformer, with as much of timm's interface as the head needs."""

    def __init__(self, model: Renormalised) -> None:
        super().__init__()
        self.model = model
        self.num_features = model.network.num_features
        patch = getattr(model.network.body.config, "patch_size", None)
        if not patch:
            raise ValueError("depth needs a vision transformer")
        self.patch_embed = SimpleNamespace(patch_size=(patch, patch))

    def forward_features(self, images: Tensor) -> Tensor:
        """The last layer's tokens, with the patches at the end."""
        return self.model.network.features(self.model.inputs(images))


class Depth(Supervised[DepthSettings]):
    """Predicts each pixel's depth from one indoor image."""

    settings_class = DepthSettings
    presets: ClassVar = {
        "paper": preset(
            DepthSettings(model="vit_base_patch16_224.augreg2_in21k_ft_in1k", pretrained=True),
            DepthSettings(steps=8300, batch_size=16, lr=1e-4, weight_decay=0.01),
            preset(k=100, select_batch=16),
        ),
        "medium": preset(
            FINE_TUNE,
            DepthSettings(image_height=70, image_width=98, steps=1000, batch_size=8),
            preset(k=20, K=5, max_iteration=60, select_batch=8, validation_size=32),
        ),
        "small": preset(
            NARROW,
            DepthSettings(image_height=48, image_width=64, steps=600, batch_size=16),
            DepthSettings(lr=3e-4, weight_decay=0.01, warmup=0.05, clip=1.0),
            preset(k=50, max_iteration=20, select_batch=16),
        ),
        "smoke": preset(
            NARROW,
            DepthSettings(layers=1, width=12, image_height=16, image_width=16),
            DepthSettings(steps=24, batch_size=8, test_examples=32),
            preset(k=6, K=3, max_iteration=3, select_batch=8, validation_size=8),
        ),
    }
    libraries = ("timm",)
    usual_test_size = 654

    @cached_property
    def corpus(self) -> Corpus:
        return Corpus("nyuv2", "tanganke/nyuv2", self.data)

    @property
    def decoded_form(self) -> tuple[int, int]:
        return self.settings.image_height, self.settings.image_width

    def describe_data(self) -> DataInfo:
        info = super().describe_data()
        for split in ("train", "test"):
            farthest = self.arrays[f"{split}_targets"][:, ::8, ::8].max(axis=(1, 2))
            if ((farthest > 0) & (farthest < EIGHT_BIT_METRES)).any():
                raise ValueError(
                    f"some {split} depth maps end within 26 cm, so they have 8 bits and an unknown "
                    "unit. Depths must be floats in metres, or integers in millimetres"
                )
        if self.settings.pretrained:
            self.build_model()  # so that missing weights show before any training
        return info

    def decode(self, rows: Any, split: str, allocate: Allocate) -> None:
        height, width = self.decoded_form
        images = allocate(f"{split}_inputs", (len(rows), height, width, 3), np.uint8)
        depths = allocate(f"{split}_targets", (len(rows), height, width), np.float32)
        column = "depth" if "depth" in rows.column_names else "depth_map"
        for index, row in enumerate(rows.select_columns(["image", column])):
            images[index] = np.asarray(as_picture(row["image"]).resize((width, height)))
            # Nearest, because blending across an edge would invent depths.
            depth = Image.fromarray(as_metres(row[column]))
            depths[index] = np.asarray(depth.resize((width, height), Image.Resampling.NEAREST))

    def generate(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        depths = rng.uniform(1, 6, (count, 1, 1)) + rng.random((count, *self.decoded_form))
        return (depths[..., None] * [30, 20, 10]).astype(np.uint8), depths.astype(np.float32)

    def batch(self, split: str, rows: np.ndarray, augment: np.random.Generator | None) -> Batch:
        images = self.take(f"{split}_inputs", rows)
        depths = self.take(f"{split}_targets", rows)
        if augment:
            mirrored = sent(np.flatnonzero(augment.random(len(rows)) < 0.5), self.device)
            images[mirrored] = images[mirrored].flip(2)
            depths[mirrored] = depths[mirrored].flip(2)
        return normalised(images, MEAN, STD), depths

    def build_model(self) -> nn.Module:
        settings = self.settings
        if is_from_transformers(settings.model):
            named = named_model(
                settings.model,
                pretrained=settings.pretrained,
                classes=0,
                given=(MEAN, STD),
                size=settings.image_width,
            )
            return DepthModel(TransformersBackbone(named))
        return DepthModel(build_vit(settings, self.decoded_form, classes=0))

    def loss(self, model: nn.Module, batch: Batch) -> Tensor:
        """The mean absolute error of log depth, over the pixels that have one."""
        images, depths = batch
        known = depths > 0
        return ((model(images) - depths.clamp(min=1e-3).log()).abs() * known).sum() / known.sum()

    def evaluate(self, model: nn.Module, seed: int) -> Evaluation:
        metrics = depth_metrics(self.predictions(model, "test", self.test_rows))
        for name, split in {"train_loss": "train", "validation_loss": "validation"}.items():
            rows = self.splits[split][:TRAIN_METRIC_EXAMPLES]
            metrics[name] = depth_metrics(self.predictions(model, "train", rows))["loss"]
        return Evaluation(metrics)


def depth_metrics(batches: Iterable[Batch]) -> dict[str, float]:
    """The usual errors of depth, from batches of predicted log depth and true depth."""
    sums = np.zeros(4)
    pixels = 0
    for log_depths, depths in batches:
        known = depths > 0
        predicted = log_depths[known].exp()
        true = depths[known]
        log_error = (predicted / true).log().abs()
        error = (predicted - true).abs()
        terms = log_error, error**2, error / true, log_error < math.log(1.25)
        sums += [float(term.sum()) for term in terms]
        pixels += len(true)
    loss, squared, relative, close = (sums / pixels).tolist()
    return {"loss": loss, "rmse": math.sqrt(squared), "abs_rel": relative, "delta1": 100 * close}


def as_picture(image: Any) -> Image.Image:
    """An RGB picture, also from the hub's 3 x H x W floats between 0 and 1."""
    if isinstance(image, Image.Image):
        return image.convert("RGB")
    return Image.fromarray((np.asarray(image).transpose(1, 2, 0) * 255).round().astype(np.uint8))


def as_metres(depth: Any) -> np.ndarray:
    """A depth map in metres. Floats are taken as metres, and integers as millimetres."""
    array = np.asarray(depth).squeeze()
    return (array if array.dtype.kind == "f" else array / 1000).astype(np.float32)
