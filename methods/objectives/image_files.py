"""Lists and opens the images of a folder that has a subfolder for each class."""

import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..core.libraries import library

VALIDATION = ("val", "valid", "validation", "dev")
SPLITS = (*VALIDATION, "train", "training", "test", "testing")


@dataclass(frozen=True)
class ImageFolder:
    """The files of a folder of images."""

    path: Path
    images: dict[str, list[Path]]  # by their subfolder's name
    others: Counter[str]  # how many files of each other kind are among them


def list_images(folder: Path) -> ImageFolder:
    """Find the images in a subfolder per class, or in the validation split of a data set's root."""
    if not folder.is_dir():
        raise ValueError(f"{folder} is no folder")
    folder = _validation_split(folder)
    image = library("PIL.Image")
    readable = {end for end, kind in image.registered_extensions().items() if kind in image.OPEN}
    images: dict[str, list[Path]] = {}
    others: Counter[str] = Counter()
    for subfolder in _subfolders(folder):
        images[subfolder.name] = []
        for path in _files(subfolder):
            if path.suffix.lower() in readable:
                images[subfolder.name].append(path)
            else:
                others[f"named *{path.suffix.lower()}"] += 1
    if not any(images.values()):
        found = f", and has only files {', '.join(others)}" if others else ""
        raise ValueError(f"{folder} must have a subfolder of images for each class{found}")
    return ImageFolder(folder, images, others)


def _is_visible(name: str) -> bool:
    return not name.startswith((".", "__MACOSX", "__pycache__"))


def _subfolders(folder: Path) -> list[Path]:
    return sorted(child for child in folder.iterdir() if child.is_dir() and _is_visible(child.name))


def _files(folder: Path) -> list[Path]:
    files = []
    for parent, children, names in os.walk(folder, followlinks=True):
        children[:] = filter(_is_visible, children)
        files += [Path(parent, name) for name in names if _is_visible(name)]
    return sorted(files)


def _validation_split(folder: Path) -> Path:
    """A class may be called `train` too, but then it holds images and no further folders."""
    splits = [s for s in _subfolders(folder) if s.name.lower() in SPLITS and _subfolders(s)]
    is_root = 2 * len(splits) >= len(_subfolders(folder)) or len(splits) > 1
    if not splits or not is_root:
        return folder
    validation = [split for split in splits if split.name.lower() in VALIDATION]
    if len(validation) != 1:
        raise ValueError(
            f"{folder} holds the splits {', '.join(split.name for split in splits)}; pass the one "
            "to measure on, which the run was not trained on"
        )
    return validation[0]


def open_image(path: Path, mode: str, turns_upright: bool) -> Any:
    """Read an image with 8 bits a channel, or return None if it is damaged."""
    pillow = library("PIL.Image")
    try:
        with pillow.open(path) as image:
            if turns_upright:
                image = library("PIL.ImageOps").exif_transpose(image)
            if image.mode.startswith("I;16") or (image.mode == "I" and path.suffix == ".png"):
                # Pillow's own conversion clips, which makes nearly every pixel white.
                image = pillow.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            return image.convert(mode)
    except (OSError, SyntaxError, pillow.DecompressionBombError):
        return None
