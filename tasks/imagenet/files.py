"""ImageNet as folders of images: a folder for each split, and in it one for each class."""

from pathlib import Path

from PIL import Image

from ..corpus import HELD_OUT_SPLITS, Splits, files_under

SPLIT_FOLDERS = {"train": ("train", "training"), "val": ("val", "valid", "dev")}


def read_class_folders(folder: Path) -> Splits | None:
    """The splits in the hub's columns, or None if there is no training folder with images.

    Only the top two levels of folders count. A split without class folders has no labels, as
    ImageNet's own test split doesn't, and is left out.
    """
    images = {}
    for child in sorted(folder.iterdir()):
        for split in ("train", *HELD_OUT_SPLITS):
            if child.name.lower() in SPLIT_FOLDERS.get(split, (split,)):
                images[split] = _images_by_class(child)
    if not images.get("train"):
        return None
    images = {split: by_class for split, by_class in images.items() if by_class}
    if len(images) == 1:
        raise ValueError("it has no val or test folder with a folder for each class")
    classes = sorted(images["train"])
    splits = {}
    for split, by_class in images.items():
        if unknown := by_class.keys() - set(classes):
            raise ValueError(f"its {split} split has a class {min(unknown)}, which train lacks")
        labels = {path: classes.index(name) for name, paths in by_class.items() for path in paths}
        in_order = sorted(labels)
        splits[split] = {"image": in_order, "label": [labels[path] for path in in_order]}
    return splits


def _images_by_class(split: Path) -> dict[str, list[str]]:
    readable = {
        suffix for suffix, form in Image.registered_extensions().items() if form in Image.OPEN
    }
    by_class = {}
    for folder in split.glob("[!.]*"):
        if folder.is_dir() and not folder.name.startswith("__"):
            paths = [path for path in files_under(folder) if path.suffix.lower() in readable]
            if paths:
                by_class[folder.name] = [str(path) for path in paths]
    return by_class
