"""The objective of a timm or Hugging Face classifier on images in a subfolder per class."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..checkpoints.checkpoint import Checkpoint
from ..checkpoints.folders import read_json
from ..core.progress import progress
from .common import Checkpoints, by_name, classification, halves, library, newest_of
from .hugging_face import Origin, is_timm_config

EXAMPLES, BATCH = 1024, 32
DATA_SETTINGS = (
    "input_size",
    "img_size",
    "in_chans",
    "interpolation",
    "mean",
    "std",
    "crop_pct",
    "crop_mode",
)


@dataclass(frozen=True)
class Classifier:
    model: nn.Module
    transform: Callable[[Any], Tensor]
    classes: int
    names: Mapping[int, str]  # empty if the model doesn't know them
    mode: str = "RGB"


def image_objective(
    checkpoints: Checkpoints,
    folder: str | Path,
    *,
    model: str | None = None,
    examples: int | None = None,
    metric: str = "loss",
    trust_remote_code: bool = False,
    seed: int = 0,
    device: Any = None,
) -> dict[str, Any]:
    """A random sample of `examples`, prepared as the model's library does it, in two halves.

    `model` is a timm architecture, or a transformers name or folder, if the files don't say.
    """
    folder, newest = Path(folder).expanduser(), newest_of(checkpoints)
    by_class = _images_in(folder)
    if examples is not None and examples < 1:
        raise ValueError(f"examples must be positive, but is {examples}")
    classifier = _timm(newest, model) or _transformers(newest, model, trust_remote_code)
    numbers = _class_numbers(list(by_class), classifier, folder)
    listed = [(path, numbers[name]) for name, paths in by_class.items() for path in paths]
    order = np.random.default_rng(seed).permutation(len(listed))[: examples or EXAMPLES]

    with progress("reading images", len(order)) as advance:

        def collate(some: Sequence[tuple[Path, int]]) -> tuple[Tensor, Tensor]:
            images = [classifier.transform(_opened(path, classifier.mode)) for path, _ in some]
            advance(len(some))
            return torch.stack(images), torch.tensor([number for _, number in some])

        batches = halves([listed[i] for i in order], collate, BATCH, folder)
    judging = classification(_logits, metric, lambda batch: batch[1])
    return {"model": classifier.model, **batches, **judging}


def _logits(model: Any, batch: tuple[Tensor, Tensor]) -> Tensor:
    output = model(batch[0].to(next(model.parameters()).dtype))
    return getattr(output, "logits", output)


def _images_in(folder: Path) -> dict[str, list[Path]]:
    if not folder.is_dir():
        raise ValueError(f"{folder} is no folder")
    image = library("PIL.Image")
    endings = {end for end, kind in image.registered_extensions().items() if kind in image.OPEN}

    def visible(path: Path) -> bool:
        return not any(part.startswith((".", "__")) for part in path.relative_to(folder).parts)

    classes = [child for child in folder.iterdir() if child.is_dir() and visible(child)]
    found = {
        child.name: sorted(
            p for p in child.rglob("*") if p.suffix.lower() in endings and visible(p)
        )
        for child in sorted(classes)
    }
    if not any(found.values()):
        raise ValueError(f"{folder} must have a subfolder of images for each class")
    return found


def _opened(path: Path, mode: str) -> Any:
    try:
        with library("PIL.Image").open(path) as image:
            return image.convert(mode)
    except (OSError, SyntaxError) as error:
        raise ValueError(f"{path} is no readable image: {error}") from error


def _class_numbers(folders: list[str], classifier: Classifier, source: Path) -> dict[str, int]:
    """By the model's names. Without any, as timm numbers the folders of a training set."""
    names, classes = classifier.names, classifier.classes
    if numbers := by_name(folders, names):
        return numbers
    if all(name.isdecimal() and int(name) < classes for name in folders):
        return {name: int(name) for name in folders}
    if classes == 1000 and all(re.fullmatch(r"n\d{8}", name) for name in folders):
        synsets = library("timm.data").ImageNetInfo().label_names()
        if numbers := by_name(folders, dict(enumerate(synsets))):
            return numbers
    if names:
        odd = next(name for name in folders if not by_name([name], names))
        raise ValueError(
            f"{source / odd} is none of the model's classes, {list(names.values())!r:.200}"
        )
    if len(folders) != classes:
        raise ValueError(
            f"{source} has {len(folders)} subfolders for a model of {classes} classes; "
            "give every class one, even if empty, or name them by the classes' numbers"
        )
    ordered = sorted(folders, key=library("timm.utils").natural_key)
    return {name: number for number, name in enumerate(ordered)}


def _timm(newest: Checkpoint, named: str | None) -> Classifier | None:
    """From a folder as on the hub, the arguments that timm's trainer saves, or a name."""
    timm, saved = library("timm"), newest.documents[0].contents.tree
    config = (
        read_json(newest.folder / "config.json")
        if newest.folder and is_timm_config(newest.folder)
        else {}
    )
    given = config.get("pretrained_cfg") or saved.get("args")
    arguments = getattr(given, "__dict__", None) or (given if isinstance(given, dict) else {})
    architecture = named or config.get("architecture") or saved.get("arch")
    if not (isinstance(architecture, str) and timm.is_model(architecture)):
        return None
    options = {**config.get("model_args", {}), **(arguments.get("model_kwargs") or {})}
    options |= {"global_pool": config.get("global_pool") or arguments.get("gp")}
    with torch.device("meta"):
        defaults = timm.create_model(architecture, **options).pretrained_cfg

    def shape_of(layers: str | Sequence[str], axis: int) -> int | None:
        key = f".{layers if isinstance(layers, str) else layers[0]}.weight"
        found = [name for name in newest.names if f".{name}".endswith(key)]
        return newest.tensors[min(found, key=len)].shape[axis] if found else None

    channels = shape_of(defaults["first_conv"], 1) or 3
    options |= {"num_classes": shape_of(defaults["classifier"], 0), "in_chans": channels}
    model = timm.create_model(architecture, **options)
    data = {key: arguments.get(key) for key in DATA_SETTINGS} | {"in_chans": channels}
    transform = timm.data.create_transform(**timm.data.resolve_data_config(data, model=model))
    names = config.get("label_names") or {}
    names = names if isinstance(names, dict) else dict(enumerate(names))
    return Classifier(model, transform, model.num_classes, names, "L" if channels == 1 else "RGB")


def _transformers(newest: Checkpoint, named: str | None, trust_remote_code: bool) -> Classifier:
    origin = Origin(newest, named, trust_remote_code)
    model = origin.model(origin.kind(["ImageClassification"]))
    files = ("preprocessor_config.json", "processor_config.json")
    processor = origin.companion("AutoImageProcessor", files, "image processor")

    def transform(image: Any) -> Tensor:
        return processor(image, return_tensors="pt")["pixel_values"][0]

    mode = "L" if getattr(origin.config, "num_channels", 3) == 1 else "RGB"
    return Classifier(model, transform, origin.config.num_labels, origin.label_names(), mode)
