"""Named vision models from timm or Hugging Face, to train from scratch or to fine-tune."""

import copy
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from .convolutions import with_safe_strides

Statistics = tuple[tuple[float, ...], tuple[float, ...]]  # each channel's mean and deviation
IMAGENET: Statistics = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def is_from_transformers(name: str) -> bool:
    """Whether it names `owner/model` or a `save_pretrained` folder. timm's names have no slash."""
    return "/" in name


class Renormalised(nn.Module):
    """Takes images as the task normalises them, and hands them on as the network was trained."""

    scale: Tensor
    shift: Tensor

    def __init__(self, network: Any, given: Statistics, wanted: Statistics, size: int = 0) -> None:
        super().__init__()
        self.network = network
        self.size = size
        given_mean, given_std = torch.tensor(given).view(2, 3, 1, 1)
        wanted_mean, wanted_std = torch.tensor(wanted).view(2, 3, 1, 1)
        self.register_buffer("scale", given_std / wanted_std, persistent=False)
        self.register_buffer("shift", (given_mean - wanted_mean) / wanted_std, persistent=False)

    def inputs(self, images: Tensor) -> Tensor:
        """The images as the network expects them, and resized if `size` isn't 0."""
        if self.size:
            images = nn.functional.interpolate(images, self.size, mode="bilinear")
        return images * self.scale + self.shift

    def forward(self, images: Tensor) -> Tensor:
        return self.network(self.inputs(images))


class TransformersClassifier(nn.Module):
    """A new linear head on the class token, or on the mean of a convolutional network's map."""

    def __init__(self, body: Any, classes: int) -> None:
        super().__init__()
        self.body = body
        config = body.config
        self.num_features = getattr(config, "hidden_size", None) or config.hidden_sizes[-1]
        self.head = nn.Linear(self.num_features, classes) if classes else nn.Identity()

    def features(self, images: Tensor) -> Tensor:
        """The body's last hidden state: tokens, or a map."""
        if self.body.config.model_type in ("vit", "deit"):  # the others interpolate unasked
            return self.body(images, interpolate_pos_encoding=True)[0]
        return self.body(images)[0]

    def forward(self, images: Tensor) -> Tensor:
        features = self.features(images)
        return self.head(features[:, 0] if features.ndim == 3 else features.mean(dim=(2, 3)))


def named_model(
    name: str, pretrained: bool, classes: int, given: Statistics, size: int, resize: bool = False
) -> Renormalised:
    """Build a named model with a new head, for images of `size` pixels or, with `resize`, any."""
    on_meta = torch.empty(0).is_meta  # planning wants only the shapes
    with torch.device("cpu"), torch.random.fork_rng(devices=()):
        source, wanted = _source(name, pretrained and not on_meta, size)
    if is_from_transformers(name):
        from transformers import AutoModel

        fresh = on_meta or not pretrained
        body = AutoModel.from_config(source.config) if fresh else copy.deepcopy(source)
        network = TransformersClassifier(body.float().train(), classes)
    else:
        network = _timm_model(name, size, num_classes=classes)
        if pretrained and not on_meta:
            network.load_state_dict(source.state_dict(), strict=False)
    return Renormalised(with_safe_strides(network), given, wanted, size if resize else 0)


@cache
def _source(name: str, pretrained: bool, size: int) -> tuple[Any, Statistics]:
    """The model without its head, and the statistics of its inputs. No remote code runs."""
    try:
        if not is_from_transformers(name):
            model = _timm_model(name, size, num_classes=0, pretrained=pretrained)
            return model, (model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
        from transformers import AutoConfig, AutoModel, ImageProcessingMixin

        processor = ImageProcessingMixin.get_image_processor_dict(name)[0]
        mean = processor.get("image_mean", IMAGENET[0])
        std = processor.get("image_std", IMAGENET[1])
        if pretrained:
            return AutoModel.from_pretrained(name, trust_remote_code=False), (mean, std)
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
        with torch.device("meta"):
            return AutoModel.from_config(config), (mean, std)
    except ImportError as error:
        raise ValueError(f"{name} needs transformers: pip install transformers") from error
    except Exception as error:
        raise ValueError(f"can't get the model {name}: {error}") from error


def _timm_model(name: str, size: int, **options: Any) -> Any:
    import timm

    if not timm.is_model(name):
        raise ValueError("timm has none of that name")
    config: Any = timm.get_pretrained_cfg(name)
    if config.fixed_input_size:
        options["img_size"] = size
    return timm.create_model(name, **options)
