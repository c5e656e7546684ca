"""Vision transformers from timm."""

from functools import cache
from typing import Any, Self

import timm
from pydantic import Field, NonNegativeInt, model_validator
from torch import Tensor

from .backbones import is_from_transformers
from .base import MOST_LAYERS
from .presets import preset
from .supervised import SupervisedSettings

MEAN = STD = (0.5, 0.5, 0.5)


class ViTSettings(SupervisedSettings):
    """The settings of a task that trains a vision transformer."""

    model: str = "vit_base_patch16_224"
    pretrained: bool = False
    layers: int = Field(default=0, ge=0, le=MOST_LAYERS)  # 0 is the model's own, here and below
    width: NonNegativeInt = 0
    patch: NonNegativeInt = 0

    @model_validator(mode="after")
    def _pretrained_weights_fit(self) -> Self:
        if is_from_transformers(self.model) and (self.layers or self.width or self.patch):
            raise ValueError("a Hugging Face model keeps its shape: set layers=0 width=0 patch=0")
        if self.pretrained and (self.width or self.patch):
            raise ValueError("pretrained weights need the model's own shape: set width=0 patch=0")
        return self


NARROW = preset(ViTSettings(model="vit_tiny_patch16_224", layers=3, width=96, patch=8))
# DINOv2 was trained without labels, so it has seen none of a task's answers.
FINE_TUNE = preset(
    ViTSettings(model="facebook/dinov2-small", pretrained=True),
    ViTSettings(lr=2e-5, weight_decay=0.01, warmup=0.05, clip=1.0),
)


def build_vit(settings: ViTSettings, size: tuple[int, int], classes: int) -> Any:
    """Build timm's model. With pretrained weights, the head is new and `layers` keeps the first."""
    if not timm.is_model(settings.model):
        raise ValueError(f"timm has no model {settings.model!r}")
    given = {"depth": settings.layers, "embed_dim": settings.width, "patch_size": settings.patch}
    shape: dict[str, Any] = {name: value for name, value in given.items() if value}
    model = timm.create_model(settings.model, img_size=size, num_classes=classes, **shape)
    if settings.pretrained and not next(model.parameters()).is_meta:
        model.load_state_dict(pretrained_weights(settings.model, size), strict=False)
    return model


@cache
def pretrained_weights(name: str, size: tuple[int, int]) -> dict[str, Tensor]:
    """The published weights of a timm model without its head, for images of that size."""
    try:
        return timm.create_model(name, pretrained=True, img_size=size, num_classes=0).state_dict()
    except Exception as error:
        advice = "Fill the Hugging Face cache on a machine with a network, or set pretrained=false."
        raise ValueError(f"can't get the weights of {name} ({error}). {advice}") from error
