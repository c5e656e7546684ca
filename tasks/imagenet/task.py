"""Image classification on ImageNet."""

from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Annotated, Any, ClassVar, Self, TypeVar

import numpy as np
import torch
from PIL import Image, ImageOps
from pydantic import Field, PositiveInt
from timm.models.resnet import BasicBlock, ResNet
from torch import nn

from ..backbones import is_from_transformers, named_model
from ..base import OMIT_IF_DEFAULT, DataInfo
from ..convolutions import with_safe_strides
from ..corpus import Allocate, Archive, Corpus
from ..images import crop_and_flip, normalised, resized_crop_and_flip, tinted_noise
from ..presets import one_pass, preset
from ..supervised import Batch, Classification, SupervisedSettings
from ..vit import FINE_TUNE, MEAN, NARROW, STD, ViTSettings, build_vit
from .files import read_class_folders

IMAGENETTE = (0, 217, 482, 491, 497, 566, 569, 571, 574, 701)
EPOCH = 4954  # steps: 99% of 1,281,167 images in batches of 256
SMALL_EPOCH = 35
IMAGES_A_CLASS = 1331  # roughly, in both splits
DECODE_CHUNK = 256
# By the pixels of the shorter side. The checksums are those that torchvision lists.
IMAGENETTE_FILES = {
    160: ("md5:e793b78cc4c9e9a4ccc0c1155377a412", 100_000_000),
    320: ("md5:3df6f0d01a2c9592104656642f5e78a3", 350_000_000),
}
IMAGENETTE_URL = "https://s3.amazonaws.com/fast-ai-imageclas/imagenette2-{}.tgz"


class ImageNetSettings(SupervisedSettings):
    """The settings that all networks on ImageNet have."""

    classes: PositiveInt = 1000  # 10 is Imagenette
    size: int = Field(default=224, ge=16)
    # Crops of random size, in place of fixed ones.
    resized_crops: Annotated[bool, OMIT_IF_DEFAULT] = False


PAPER = preset(
    ImageNetSettings(steps=90 * EPOCH, batch_size=256, validation_share=0.01),
    preset(one_pass(256 * EPOCH), k=5, K=3, stride=EPOCH),
)
SMALL = preset(
    ImageNetSettings(classes=10, size=48, steps=15 * SMALL_EPOCH, batch_size=32),
    preset(k=5, K=3, stride=SMALL_EPOCH, max_iteration=20, select_batch=32),
)
SMOKE = preset(
    ImageNetSettings(classes=10, size=16, batch_size=8, test_examples=32),
    preset(k=5, K=3, stride=2, max_iteration=3, select_batch=8, validation_size=8),
)
SettingsType = TypeVar("SettingsType", bound=ImageNetSettings)


class ImageNet(Classification[SettingsType]):
    """The base of the ImageNet tasks. A subclass writes `build_model`."""

    libraries = ("timm",)
    prefetches = True
    usual_test_size = 50_000

    @cached_property
    def corpus(self) -> Corpus:
        """The hub's shards mix all the classes, so ten of them are fetched as Imagenette."""
        side = 160 if self.stored_size <= 160 else 320
        archive = Archive(IMAGENETTE_URL.format(side), *IMAGENETTE_FILES[side])
        in_its_place = archive if self.settings.classes == len(IMAGENETTE) else None
        return Corpus("imagenet", "ILSVRC/imagenet-1k", self.data, read_class_folders, in_its_place)

    def disk_for_data(self) -> int:
        decoded = self.settings.classes * IMAGES_A_CLASS * 3 * self.stored_size**2
        return super().disk_for_data() + decoded if self.downloads() else 0

    def stand_in(self) -> Self | None:
        task = super().stand_in()
        if task and task.scored_examples and not self.settings.test_examples:
            task.scored_examples -= 50 * max(0, 1000 - self.settings.classes)  # 50 a class
        return task

    @property
    def stored_size(self) -> int:
        """The side of the decoded squares, which leaves a margin for random crops."""
        return self.settings.size * 8 // 7

    @property
    def decoded_form(self) -> Any:
        return self.stored_size, self.settings.classes

    def decode_both(self, train: Any, test: Any, allocate: Allocate) -> None:
        self.labels = np.unique(train["label"][:])
        if self.settings.classes == len(IMAGENETTE) and len(self.labels) == 1000:
            self.labels = np.array(IMAGENETTE)
        if len(self.labels) > self.settings.classes:
            raise ValueError(f"it has {len(self.labels)} classes; set classes={len(self.labels)}")
        super().decode_both(train, test, allocate)

    def decode(self, rows: Any, split: str, allocate: Allocate) -> None:
        all_labels = np.array(rows["label"][:])
        kept = np.flatnonzero(np.isin(all_labels, self.labels))
        labels = allocate(f"{split}_targets", (len(kept),), np.int64)
        labels[:] = self.labels.searchsorted(all_labels[kept])
        square = (self.stored_size, self.stored_size)
        images = allocate(f"{split}_inputs", (len(kept), *square, 3), np.uint8)

        def decode_chunk(start: int) -> None:
            for index, row in enumerate(kept[start : start + DECODE_CHUNK].tolist(), start):
                images[index] = ImageOps.fit(_picture(rows["image"][row]), square)

        with ThreadPoolExecutor() as threads:
            list(threads.map(decode_chunk, range(0, len(kept), DECODE_CHUNK)))

    def generate(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        labels = rng.integers(min(4, self.settings.classes), size=count)
        return tinted_noise(labels, self.stored_size, rng), labels

    def batch(self, split: str, rows: np.ndarray, augment: np.random.Generator | None) -> Batch:
        images = self.take(f"{split}_inputs", rows)
        size = self.settings.size
        if not augment:
            margin = (self.stored_size - size) // 2
            images = images[:, margin : margin + size, margin : margin + size]
        elif self.settings.resized_crops:
            images = resized_crop_and_flip(images, size, augment)
        else:
            images = crop_and_flip(images, size, augment)
        return normalised(images, MEAN, STD), self.take(f"{split}_targets", rows)


def _picture(image: Image.Image | str) -> Image.Image:
    """An RGB picture, from one of any mode or from a path. A file is turned as its EXIF says."""
    if isinstance(image, Image.Image):
        return image.convert("RGB")
    with Image.open(image) as opened:
        return ImageOps.exif_transpose(opened).convert("RGB")


class ImageNetViTSettings(ImageNetSettings, ViTSettings):
    """ImageNet's settings, with those of a vision transformer."""


class ImageNetViT(ImageNet[ImageNetViTSettings]):
    """ImageNet with a vision transformer."""

    settings_class = ImageNetViTSettings
    presets: ClassVar = {
        "paper": preset(
            PAPER, ViTSettings(lr=5e-4, weight_decay=0.1, warmup=0.05, schedule="cosine", clip=1.0)
        ),
        "medium": preset(
            FINE_TUNE, SMALL, ImageNetSettings(size=70, steps=14 * SMALL_EPOCH), max_iteration=30
        ),
        "small": preset(
            NARROW, SMALL, ViTSettings(lr=1e-3, weight_decay=0.05, warmup=0.05, clip=1.0)
        ),
        "smoke": preset(NARROW, SMOKE, ViTSettings(layers=1, width=12, steps=20)),
    }

    recipes: ClassVar = {
        "author": preset(
            ImageNetSettings(lr=3e-4, weight_decay=0.01, warmup=0, schedule="constant", clip=0),
            ImageNetSettings(resized_crops=True),
        ),
        "author/paper": preset(
            ImageNetSettings(steps=200 * EPOCH, batch_size=128), stride=2 * EPOCH
        ),
    }

    def describe_data(self) -> DataInfo:
        info = super().describe_data()
        if self.settings.pretrained:
            self.build_model()  # so that missing weights show before any training
        return info

    def build_model(self) -> nn.Module:
        settings = self.settings
        if is_from_transformers(settings.model):
            return named_model(
                settings.model,
                pretrained=settings.pretrained,
                classes=settings.classes,
                given=(MEAN, STD),
                size=settings.size,
            )
        return build_vit(settings, (settings.size, settings.size), settings.classes)


class ImageNetResNetSettings(ImageNetSettings):
    """ImageNet's settings, with those of a ResNet."""

    width: PositiveInt = 64
    # A timm or Hugging Face model, in place of ResNet18.
    model: Annotated[str, OMIT_IF_DEFAULT] = ""
    pretrained: Annotated[bool, OMIT_IF_DEFAULT] = False


class ImageNetResNet(ImageNet[ImageNetResNetSettings]):
    """ImageNet with ResNet18."""

    settings_class = ImageNetResNetSettings
    recipe: ClassVar = preset(
        ImageNetSettings(optimizer="sgd", lr=0.1, weight_decay=1e-4, drops=(1 / 3, 2 / 3))
    )
    presets: ClassVar = {
        "paper": preset(recipe, PAPER),
        "medium": preset(
            recipe,
            SMALL,
            ImageNetResNetSettings(width=16, size=64, steps=90 * SMALL_EPOCH),
            bn_batches=SMALL_EPOCH,
        ),
        "small": preset(recipe, SMALL, ImageNetResNetSettings(width=8), bn_batches=10),
        "smoke": preset(
            recipe, SMOKE, ImageNetResNetSettings(width=4, steps=40, lr=0.03), bn_batches=2
        ),
    }

    def build_model(self) -> nn.Module:
        settings = self.settings
        width = settings.width
        if settings.model or settings.pretrained:
            return named_model(
                settings.model or "resnet18",
                pretrained=settings.pretrained,
                classes=settings.classes,
                given=(MEAN, STD),
                size=settings.size,
            )
        model: Any = ResNet(
            BasicBlock,  # pyright: ignore[reportArgumentType]
            layers=(2, 2, 2, 2),
            num_classes=settings.classes,
            channels=(width, 2 * width, 4 * width, 8 * width),
        )
        return with_safe_strides(model).to(memory_format=torch.channels_last)
