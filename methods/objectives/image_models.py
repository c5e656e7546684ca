"""Builds the timm or transformers classifier that a checkpoint belongs to."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..checkpoints.checkpoint import Checkpoint
from ..checkpoints.folders import read_json
from ..checkpoints.formats.unpickling import SafeUnpickler, attributes
from ..core.libraries import library
from .hugging_face import Origin

DATA_SETTINGS = ("input_size", "img_size", "interpolation", "mean", "std", "crop_pct", "crop_mode")
PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")


@dataclass(frozen=True)
class Classifier:
    """A model of images, and how its library prepares them."""

    model: nn.Module
    transform: Callable[[Any], Tensor]  # makes its input from one of Pillow's images
    channels: int
    turns_upright: bool  # whether its library turns images as their EXIF data says
    classes: int
    names: Mapping[int, str]  # of the classes; empty if the checkpoint doesn't say
    class_map: Path | None = None  # a timm run's `--class-map`


def build_classifier(
    newest: Checkpoint, named: str | None, dtype: torch.dtype, trust_remote_code: bool
) -> Classifier:
    """Build a checkpoint's classifier, or the one that is `named`. Its weights are set later."""
    config = read_json(newest.folder / "config.json") if newest.folder else {}
    saved = attributes(newest.documents[0].contents.tree)
    architecture = named or config.get("architecture") or saved.get("arch")
    is_of_transformers = newest.adapter_config or config.keys() & {"architectures", "model_type"}
    is_named = isinstance(architecture, str) and not is_of_transformers
    if is_named and library("timm").is_model(architecture):
        arguments = attributes(config.get("pretrained_cfg") or saved.get("args"))
        return _of_timm(newest, str(architecture), config, arguments, dtype)
    return _of_transformers(Origin(newest, named, trust_remote_code), dtype)


def _of_timm(
    newest: Checkpoint,
    architecture: str,
    config: dict[str, Any],
    arguments: Mapping[str, Any],
    dtype: torch.dtype,
) -> Classifier:
    timm = library("timm")
    options = {**config.get("model_args", {}), **(arguments.get("model_kwargs") or {})}
    options |= {"global_pool": config.get("global_pool") or arguments.get("gp")}
    # They are the checkpoint's word, and with these timm would download or unpickle a file.
    options |= {"pretrained": False, "checkpoint_path": None}
    with torch.device("meta"):
        defaults = timm.create_model(architecture, **options).pretrained_cfg

    channels = _size_of(newest, defaults["first_conv"], axis=1) or 3
    classes = _size_of(newest, defaults["classifier"], axis=0)
    model = timm.create_model(
        architecture, **options | {"num_classes": classes, "in_chans": channels}
    )
    data = {key: arguments.get(key) for key in DATA_SETTINGS} | {"in_chans": channels}
    transform = timm.data.create_transform(**timm.data.resolve_data_config(data, model=model))
    names = config.get("label_names") or {}
    class_map = arguments.get("class_map")
    return Classifier(
        model.to(dtype).eval(),
        transform,
        channels,
        turns_upright=False,
        classes=model.num_classes,
        names=names if isinstance(names, dict) else dict(enumerate(names)),
        class_map=Path(class_map) if class_map and isinstance(class_map, str) else None,
    )


def _size_of(newest: Checkpoint, layers: str | Sequence[str], axis: int) -> int | None:
    """A size of the weight of a layer, or of the first of several, if the checkpoint has it."""
    key = f".{layers if isinstance(layers, str) else layers[0]}.weight"
    found = [name for name in newest.names if f".{name}".endswith(key)]
    return newest.tensors[min(found, key=len)].shape[axis] if found else None


def _of_transformers(origin: Origin, dtype: torch.dtype) -> Classifier:
    model = origin.model(origin.kind(["ImageClassification"]), dtype)
    if origin.config.problem_type not in (None, "single_label_classification"):
        raise ValueError(f"{origin.source} doesn't predict one class; write an --objective for it")
    # A timm model within transformers keeps its processor's settings in its config.
    is_timm = origin.config.model_type == "timm_wrapper"
    files = ("config.json",) if is_timm else PROCESSOR_FILES
    processor = origin.companion("AutoImageProcessor", files, "image processor")

    def transform(image: Any) -> Tensor:
        return processor(image, return_tensors="pt")["pixel_values"][0]

    channels = getattr(origin.config, "num_channels", 3)
    return Classifier(
        model,
        transform,
        processor.data_config["input_size"][0] if is_timm else channels,
        turns_upright=True,
        classes=origin.config.num_labels,
        names=origin.label_names(),
    )


def read_class_map(stored: Path, near: Sequence[Path]) -> tuple[Path, dict[str, int]]:
    """Find a timm run's `--class-map`, which may have moved `near`, and read it safely."""
    places = [stored, *(folder / path for path in (stored, stored.name) for folder in near)]
    path = next((place for place in places if place.is_file()), None)
    if path is None:
        raise ValueError(
            f"the run was trained with --class-map {stored}, which is not there; put "
            f"{stored.name} into the current folder, or beside the checkpoints"
        )
    if path.suffix.lower() != ".pkl":
        lines = path.read_text("utf-8-sig").split("\n")
        return path, {line.strip(): number for number, line in enumerate(lines) if line.strip()}
    with path.open("rb") as file:
        content = SafeUnpickler(file, path, {}).load()
    if not isinstance(content, dict) or not all(type(n) is int for n in content.values()):
        raise ValueError(f"{path} is no dict from the classes' names to their numbers")
    return path, {str(name): number for name, number in content.items()}
