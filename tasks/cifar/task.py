"""Image classification on CIFAR. The images, and their augmentation, stay on the device."""

from abc import abstractmethod
from functools import cached_property, partial
from typing import Annotated, Any, ClassVar, Literal, TypeVar

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import nn

from ..backbones import named_model
from ..base import MOST_LAYERS, OMIT_IF_DEFAULT
from ..convolutions import with_safe_strides
from ..corpus import Allocate, Corpus
from ..images import crop_and_flip, normalised, tinted_noise
from ..presets import Preset, one_pass, preset
from ..supervised import Batch, Classification, SupervisedSettings
from ..transfer import sent
from .files import LABEL_COLUMNS, SIZE, read_batches
from .networks import plain_vgg16, resnet, resnet18, started_as_identity, vgg16, wide_resnet16

PADDING = 4
EPOCH = 371  # steps: 47,500 training images in batches of 128
STATISTICS = {
    10: ((0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)),
    100: ((0.5071, 0.4867, 0.4408), (0.2675, 0.2565, 0.2761)),
}


class CifarSettings(SupervisedSettings):
    """The settings that all networks on CIFAR have."""

    classes: Literal[10, 100] = 100
    width: PositiveInt = 64
    stem_stride: Literal[1, 2] = 1  # 2 quarters the work
    optimizer: Literal["sgd", "adamw"] = "sgd"
    batch_size: PositiveInt = 128
    # A timm or Hugging Face model, in place of the task's own.
    model: Annotated[str, OMIT_IF_DEFAULT] = ""
    pretrained: Annotated[bool, OMIT_IF_DEFAULT] = False
    resize: Annotated[NonNegativeInt, OMIT_IF_DEFAULT] = 0  # pixels that such a model sees; 0 is 32


PAPER = preset(one_pass(47_500), bn_batches=100)  # results/tuning-batchnorm is the reason
MEDIUM = preset(max_iteration=200, bn_batches=50)
SMALL = preset(
    CifarSettings(stem_stride=2, batch_size=64, test_examples=2000),
    preset(max_iteration=30, select_batch=64, bn_batches=10, validation_size=256),
)
SMOKE = preset(
    CifarSettings(stem_stride=2, width=2, steps=60, batch_size=8, test_examples=32),
    preset(k=50, max_iteration=3, select_batch=8, bn_batches=2, validation_size=8),
)
SettingsType = TypeVar("SettingsType", bound=CifarSettings)


class Cifar(Classification[SettingsType]):
    """The base of the CIFAR tasks. A subclass writes one hook, `network`."""

    usual_test_size = 10_000

    @abstractmethod
    def network(self) -> nn.Module:
        """Build the task's network, which is used unless `model` names another."""

    def build_model(self) -> nn.Module:
        settings = self.settings
        if settings.model:
            return named_model(
                settings.model,
                pretrained=settings.pretrained,
                classes=settings.classes,
                given=STATISTICS[settings.classes],
                size=settings.resize or SIZE,
                resize=bool(settings.resize),
            )
        if settings.pretrained or settings.resize:
            raise ValueError(
                "pretrained and resize need a named model, as in model=resnet18.a1_in1k"
            )
        return with_safe_strides(self.network()).to(memory_format=torch.channels_last)  # pyright: ignore[reportCallIssue]

    @cached_property
    def corpus(self) -> Corpus:
        name = f"cifar{self.settings.classes}"
        read_files = partial(read_batches, self.settings.classes)
        return Corpus(name, f"uoft-cs/{name}", self.data, read_files)

    def decode(self, rows: Any, split: str, allocate: Allocate) -> None:
        labels = rows[LABEL_COLUMNS[self.settings.classes]][:]
        allocate(f"{split}_targets", (len(labels),), np.int64)[:] = labels
        images = allocate(f"{split}_inputs", (len(labels), SIZE, SIZE, 3), np.uint8)
        for index, image in enumerate(rows["img"]):
            images[index] = image if isinstance(image, np.ndarray) else image.convert("RGB")

    def generate(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        labels = rng.integers(4, size=count)
        return tinted_noise(labels, SIZE, rng), labels

    def load(self) -> None:
        super().load()
        self.tensors = {
            name: torch.tensor(array, device=self.device) for name, array in self.arrays.items()
        }

    def batch(self, split: str, rows: np.ndarray, augment: np.random.Generator | None) -> Batch:
        chosen = sent(rows, self.device)
        images = self.tensors[f"{split}_inputs"].index_select(0, chosen)
        if augment:
            padded = nn.functional.pad(images, (0, 0, PADDING, PADDING, PADDING, PADDING))
            images = crop_and_flip(padded, SIZE, augment)
        labels = self.tensors[f"{split}_targets"][chosen]
        return normalised(images, *STATISTICS[self.settings.classes]), labels


class ResNetSettings(CifarSettings):
    """CIFAR's settings, with the depth of the SeWA paper's ResNet."""

    blocks: int = Field(default=3, gt=0, le=MOST_LAYERS)
    # Whether the fifth and later blocks have stride 2.
    halving: Annotated[bool, OMIT_IF_DEFAULT] = False


class CifarResNet(Cifar[ResNetSettings]):
    """CIFAR with the SeWA paper's ResNet."""

    settings_class = ResNetSettings
    recipe: ClassVar = preset(CifarSettings(lr=0.05, weight_decay=5e-4))
    presets: ClassVar = {
        "paper": preset(recipe, PAPER, CifarSettings(steps=13_000), k=100),
        "medium": preset(recipe, MEDIUM, CifarSettings(width=32, steps=5000, lr=0.1), k=100),
        "small": preset(recipe, SMALL, CifarSettings(width=16, steps=1200), k=100),
        "smoke": preset(recipe, SMOKE),
    }
    recipes: ClassVar = {
        "author": preset(ResNetSettings(lr=0.1, drops=(0.3, 0.6, 0.9), halving=True)),
        "author/paper": preset(CifarSettings(steps=100 * EPOCH)),
    }

    def network(self) -> nn.Module:
        settings = self.settings
        return resnet(
            blocks=settings.blocks,
            width=settings.width,
            classes=settings.classes,
            stem_stride=settings.stem_stride,
            halving=settings.halving,
        )


class VGGSettings(CifarSettings):
    """CIFAR's settings, with the dropout of VGG's head."""

    dropout: float = Field(default=0.5, ge=0, lt=1)


class CifarVGG(Cifar[VGGSettings]):
    """CIFAR with VGG16 and BatchNorm."""

    settings_class = VGGSettings
    recipe: ClassVar = preset(CifarSettings(lr=0.1, weight_decay=1e-4, drops=(0.5, 0.75)))
    presets: ClassVar = {
        "paper": preset(
            recipe,
            CifarSettings(steps=200 * EPOCH),
            preset(k=100, stride=EPOCH, max_iteration=10 * EPOCH),  # TWA's ten epochs
            PAPER,
        ),
        "medium": preset(
            recipe,
            MEDIUM,
            VGGSettings(width=16, stem_stride=2, dropout=0.0, lr=0.02, steps=12_000, batch_size=64),
            preset(k=100, stride=60, select_batch=64),
        ),
        "small": preset(
            recipe, SMALL, VGGSettings(width=8, dropout=0.0, lr=0.02, steps=2000), k=50, stride=20
        ),
        "smoke": preset(recipe, SMOKE, VGGSettings(dropout=0.0, lr=0.02)),
    }

    def network(self) -> nn.Module:
        return vgg16(
            width=self.settings.width,
            classes=self.settings.classes,
            dropout=self.settings.dropout,
            stem_stride=self.settings.stem_stride,
        )


def stagewise(paper: Preset, cut_down: Preset) -> dict[str, Preset]:
    """The presets for the poster's Table 3: `paper` applies at that scale, `cut_down` below."""
    recipe = CifarSettings(lr=0.1, weight_decay=1e-3, drops=(0.3, 0.6, 0.8), drop_factor=0.2)
    long = preset(PAPER, CifarSettings(steps=200 * EPOCH), k=40, stride=EPOCH)
    middling = preset(CifarSettings(width=24, stem_stride=2, steps=3000), k=40, stride=15)
    short = preset(CifarSettings(width=8, steps=600), k=50, stride=3)
    return {
        "paper": preset(recipe, long, paper),
        "medium": preset(recipe, MEDIUM, middling, cut_down),
        "small": preset(recipe, SMALL, short, cut_down),
        "smoke": preset(recipe, SMOKE, cut_down),
    }


class CifarResNet18(Cifar[CifarSettings]):
    """CIFAR with ResNet18, in the poster's recipe."""

    settings_class = CifarSettings
    presets: ClassVar = stagewise({}, {})
    presets["medium"] |= preset(CifarSettings(steps=5000))

    def network(self) -> nn.Module:
        return resnet18(self.settings.width, self.settings.classes, self.settings.stem_stride)


class CifarWideResNet(Cifar[CifarSettings]):
    """CIFAR with WRN-16-10, in the poster's recipe."""

    settings_class = CifarSettings
    presets: ClassVar = stagewise(preset(CifarSettings(width=160)), {})

    def network(self) -> nn.Module:
        return wide_resnet16(self.settings.width, self.settings.classes, self.settings.stem_stride)


class PlainVGGSettings(VGGSettings):
    """VGG's settings, with two that let a narrow network learn without BatchNorm."""

    # The other VGG's, in place of the ImageNet one.
    narrow_head: Annotated[bool, OMIT_IF_DEFAULT] = False
    identity_start: Annotated[bool, OMIT_IF_DEFAULT] = False


class CifarPlainVGG(Cifar[PlainVGGSettings]):
    """CIFAR with VGG16 without BatchNorm, in the poster's recipe."""

    settings_class = PlainVGGSettings
    presets: ClassVar = stagewise({}, preset(VGGSettings(dropout=0.0, lr=0.02, clip=5.0)))
    presets["medium"] |= preset(
        PlainVGGSettings(width=16, narrow_head=True, identity_start=True),
        PlainVGGSettings(steps=10_000, lr=0.05, clip=2.0),
    )

    def network(self) -> nn.Module:
        settings = self.settings
        sizes = settings.width, settings.classes, settings.dropout, settings.stem_stride
        network = vgg16(*sizes, normalise=False) if settings.narrow_head else plain_vgg16(*sizes)
        return started_as_identity(network) if settings.identity_start else network
