"""Image classification on CIFAR. The images, and their augmentation, stay on the device."""

from abc import abstractmethod
from typing import Annotated, Any, ClassVar, Literal, TypeVar

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import nn

from ..backbones import named_model
from ..base import ADDED, MOST_LAYERS
from ..convolutions import with_safe_strides
from ..corpus import Allocate
from ..images import crop_and_flip, normalised, tinted_noise
from ..presets import Preset, preset
from ..supervised import Batch, Classification, SupervisedSettings
from ..transfer import sent
from .networks import plain_vgg16, resnet, resnet18, started_as_identity, vgg16, wide_resnet16

SIZE, PADDING = 32, 4
EPOCH = 371  # steps: 47,500 training images in batches of 128
STATISTICS = {
    10: ((0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)),
    100: ((0.5071, 0.4867, 0.4408), (0.2675, 0.2565, 0.2761)),
}


class CifarSettings(SupervisedSettings):
    classes: Literal[10, 100] = 100
    width: PositiveInt = 64
    stem_stride: Literal[1, 2] = 1  # 2 quarters the work
    optimizer: Literal["sgd", "adamw"] = "sgd"
    batch_size: PositiveInt = 128
    model: Annotated[str, ADDED] = ""  # a timm or Hugging Face model, in place of the task's own
    pretrained: Annotated[bool, ADDED] = False
    resize: Annotated[NonNegativeInt, ADDED] = 0  # pixels that such a model sees; 0 is 32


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
    @abstractmethod
    def network(self) -> nn.Module: ...

    def build_model(self) -> nn.Module:
        own = self.settings
        if own.model:
            sizes = own.resize or SIZE, bool(own.resize)
            return named_model(
                own.model, own.pretrained, own.classes, STATISTICS[own.classes], *sizes
            )
        if own.pretrained or own.resize:
            raise ValueError(
                "pretrained and resize need a named model, as in model=resnet18.a1_in1k"
            )
        return with_safe_strides(self.network()).to(memory_format=torch.channels_last)  # pyright: ignore[reportCallIssue]

    def corpus_names(self) -> tuple[str, str]:
        name = f"cifar{self.settings.classes}"
        return name, f"uoft-cs/{name}"

    def decode(self, rows: Any, split: str, allocate: Allocate) -> None:
        images = allocate(f"{split}_inputs", (len(rows), SIZE, SIZE, 3), np.uint8)
        for index, image in enumerate(rows["img"]):
            images[index] = np.asarray(image.convert("RGB"))
        column = "fine_label" if self.settings.classes == 100 else "label"
        allocate(f"{split}_targets", (len(rows),), np.int64)[:] = rows[column][:]

    def generate(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        labels = rng.integers(4, size=count)
        return tinted_noise(labels, SIZE, rng), labels

    def load(self) -> None:
        super().load()
        self.tensors = {
            name: torch.tensor(a, device=self.device) for name, a in self.arrays.items()
        }

    def batch(self, split: str, rows: np.ndarray, augment: np.random.Generator | None) -> Batch:
        chosen = sent(rows, self.device)
        images = self.tensors[f"{split}_inputs"].index_select(0, chosen)
        if augment:
            images = crop_and_flip(nn.functional.pad(images, (0, 0, *[PADDING] * 4)), SIZE, augment)
        labels = self.tensors[f"{split}_targets"][chosen]
        return normalised(images, *STATISTICS[self.settings.classes]), labels


class ResNetSettings(CifarSettings):
    blocks: int = Field(default=3, gt=0, le=MOST_LAYERS)
    halving: Annotated[bool, ADDED] = False  # whether the fifth and later blocks have stride 2


class CifarResNet(Cifar[ResNetSettings]):
    settings_class = ResNetSettings
    recipe: ClassVar = preset(CifarSettings(lr=0.05, weight_decay=5e-4))
    presets: ClassVar = {
        "paper": preset(recipe, CifarSettings(steps=13_000), k=100, bn_batches=EPOCH),
        "medium": preset(recipe, MEDIUM, CifarSettings(width=32, steps=5000, lr=0.1), k=100),
        "small": preset(recipe, SMALL, CifarSettings(width=16, steps=1200), k=100),
        "smoke": preset(recipe, SMOKE),
    }
    recipes: ClassVar = {
        "author": preset(ResNetSettings(lr=0.1, drops=(0.3, 0.6, 0.9), halving=True)),
        "author/paper": preset(CifarSettings(steps=100 * EPOCH)),
    }

    def network(self) -> nn.Module:
        own = self.settings
        return resnet(own.blocks, own.width, own.classes, own.stem_stride, own.halving)


class VGGSettings(CifarSettings):
    dropout: float = Field(default=0.5, ge=0, lt=1)


class CifarVGG(Cifar[VGGSettings]):
    settings_class = VGGSettings
    recipe: ClassVar = preset(CifarSettings(lr=0.1, weight_decay=1e-4, drops=(0.5, 0.75)))
    presets: ClassVar = {
        "paper": preset(
            recipe,
            CifarSettings(steps=200 * EPOCH),
            preset(k=100, stride=EPOCH, max_iteration=10 * EPOCH, bn_batches=EPOCH),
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
            self.settings.width,
            self.settings.classes,
            self.settings.dropout,
            self.settings.stem_stride,
        )


def stagewise(paper: Preset, cut_down: Preset) -> dict[str, Preset]:
    """The recipe of the poster's Table 3."""
    recipe = CifarSettings(lr=0.1, weight_decay=1e-3, drops=(0.3, 0.6, 0.8), drop_factor=0.2)
    long = preset(CifarSettings(steps=200 * EPOCH), k=40, stride=EPOCH, bn_batches=EPOCH)
    middling = preset(CifarSettings(width=24, stem_stride=2, steps=3000), k=40, stride=15)
    short = preset(CifarSettings(width=8, steps=600), k=50, stride=3)
    return {
        "paper": preset(recipe, long, paper),
        "medium": preset(recipe, MEDIUM, middling, cut_down),
        "small": preset(recipe, SMALL, short, cut_down),
        "smoke": preset(recipe, SMOKE, cut_down),
    }


class CifarResNet18(Cifar[CifarSettings]):
    settings_class = CifarSettings
    presets: ClassVar = stagewise({}, {})
    presets["medium"] |= preset(CifarSettings(steps=5000))

    def network(self) -> nn.Module:
        return resnet18(self.settings.width, self.settings.classes, self.settings.stem_stride)


class CifarWideResNet(Cifar[CifarSettings]):
    settings_class = CifarSettings
    presets: ClassVar = stagewise(preset(CifarSettings(width=160)), {})

    def network(self) -> nn.Module:
        return wide_resnet16(self.settings.width, self.settings.classes, self.settings.stem_stride)


class PlainVGGSettings(VGGSettings):
    narrow_head: Annotated[bool, ADDED] = False  # the other VGG's, in place of the ImageNet one
    identity_start: Annotated[bool, ADDED] = False


class CifarPlainVGG(Cifar[PlainVGGSettings]):
    settings_class = PlainVGGSettings
    presets: ClassVar = stagewise({}, preset(VGGSettings(dropout=0.0, lr=0.02, clip=5.0)))
    presets["medium"] |= preset(
        PlainVGGSettings(width=16, narrow_head=True, identity_start=True),
        PlainVGGSettings(steps=10_000, lr=0.05, clip=2.0),
    )

    def network(self) -> nn.Module:
        own = self.settings
        sizes = own.width, own.classes, own.dropout, own.stem_stride
        network = vgg16(*sizes, normalise=False) if own.narrow_head else plain_vgg16(*sizes)
        return started_as_identity(network) if own.identity_start else network
