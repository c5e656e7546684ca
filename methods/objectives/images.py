"""The objective of a timm or Hugging Face classifier on images in a subfolder per class."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..checkpoints.series import Inputs, Series, open_series
from ..core.libraries import library
from ..core.progress import progress, say
from . import common
from .classes import ClassCheck, Numbering, by_name, by_number
from .image_files import ImageFolder, list_images, open_image
from .image_models import Classifier, build_classifier, read_class_map
from .spec import BUILT_BY_US, find_device

Batch = tuple[Tensor, Tensor]


def image_objective(
    checkpoints: Inputs | Series,
    folder: str | Path,
    *,
    model: str | None = None,
    examples: int | None = None,
    metric: str | None = None,
    trust_remote_code: bool = False,
    seed: int = 0,
    device: str | torch.device | None = "auto",
) -> dict[str, Any]:
    """Measure a classifier on a sample of images, prepared as its own library prepares them.

    Args:
        checkpoints: The run, as `compare` takes it.
        folder: It has a subfolder for each class, or it is a data set's root with such a folder
            for validation.
        model: A timm architecture, or a name or folder of transformers, if the files don't say.
        examples: The size of the sample. By default, 1,024.
        metric: "loss", or "accuracy", which is the default if the trainer went by it.
        trust_remote_code: Whether a model's own code may run.
        seed: Decides the sample and its halves.
        device: Where to measure. "auto" is the accelerator if there is one.

    Returns:
        Keywords for `average`, `compare` and `soup`, which are fields of `ObjectiveSpec`.
    """
    common.require_valid_options(examples, metric)
    folder = Path(folder).expanduser()
    place = find_device(device or "auto")
    assert place is not None
    found = list_images(folder)
    newest = open_series(checkpoints).newest
    metric = metric or common.default_metric(newest)
    dtype = common.judging_dtype(newest, place)
    classifier = build_classifier(newest, model, dtype, trust_remote_code)
    BUILT_BY_US.add(classifier.model)

    sources = [folder]
    if classifier.class_map:
        near = [Path(), found.path, found.path.parent, *(newest.path or Path()).parents[:2]]
        path, class_map = read_class_map(classifier.class_map, near)
        numberings = {f"by {path}": _by_class_map(found, class_map, classifier.classes, path)}
        sources.append(path)
    else:
        numberings = _numberings(found, classifier)

    rng = np.random.default_rng(seed)
    numbering = next(iter(numberings.values()))
    batches = _batches(found, numbering, classifier, examples or common.EXAMPLES, rng)
    count = sum(len(labels) for _, labels in batches)
    size = batches[0][0].shape[-2:]
    common.say_measure(metric, f"{count:,} images of {size[0]} x {size[1]} pixels", dtype)
    check = ClassCheck(_predict, numberings, classifier.classes, found.path)
    return {
        "model": classifier.model,
        "device": place,
        "sources": sources,
        "batch_weight": lambda batch: len(batch[1]),
        "inspect": check.inspect,
        **common.two_halves(batches[1::2], batches[::2]),
        **common.criteria(check.predict, metric),
    }


def _predict(model: Any, batch: Batch) -> tuple[Tensor, Tensor]:
    images, labels = batch
    output = model(images.to(next(model.parameters()).dtype))
    return getattr(output, "logits", output), labels


def _by_class_map(found: ImageFolder, class_map: Numbering, classes: int, path: Path) -> Numbering:
    """As in timm, a subfolder that the map doesn't name is left out."""
    numbering = {name: class_map[name] for name in found.images if name in class_map}
    if not numbering:
        raise ValueError(f"{path}, the run's class map, names no subfolder of {found.path}")
    if not all(0 <= number < classes for number in numbering.values()):
        raise ValueError(
            f"{path}, the run's class map, has more classes than the model's {classes}"
        )
    return numbering


def _numberings(found: ImageFolder, classifier: Classifier) -> dict[str, Numbering]:
    """The different ways in which the run may have numbered the subfolders, by their rules."""
    folders = list(found.images)
    names = classifier.names
    classes = classifier.classes
    if numbering := by_name(folders, names):
        return {"by the model's names": numbering}
    if classes == 1000 and all(re.fullmatch(r"n\d{8}", name) for name in folders):
        synsets = library("timm.data").ImageNetInfo().label_names()
        if numbering := by_name(folders, dict(enumerate(synsets))):
            return {"by ImageNet's synsets": numbering}

    possible = {"by their numbers": by_number(folders, classes)}
    if names and not possible["by their numbers"]:
        odd = next(name for name in folders if not by_name([name], names))
        raise ValueError(
            f"{found.path / odd} is none of the model's classes, {list(names.values())!r:.200}"
        )
    if len(folders) == classes:
        natural = sorted(folders, key=library("timm.utils").natural_key)
        possible["in timm's order"] = {name: number for number, name in enumerate(natural)}
        possible["in torchvision's order"] = {name: n for n, name in enumerate(sorted(folders))}

    numberings = {}
    for rule, numbering in possible.items():
        if numbering and numbering not in numberings.values():
            numberings[rule] = numbering
    if not numberings:
        raise ValueError(
            f"{found.path} has {len(folders)} subfolders for a model of {classes} classes; "
            "give every class one, even if empty, or name them by the classes' numbers"
        )
    return numberings


def _batches(
    found: ImageFolder,
    numbering: Numbering,
    classifier: Classifier,
    wanted: int,
    rng: np.random.Generator,
) -> list[Batch]:
    """Read a random sample, and say what it is made of."""
    skipped = Counter(found.others)
    listed = []
    for name, paths in found.images.items():
        if name in numbering:
            listed += [(path, name) for path in paths]
        elif paths:
            skipped["of classes that the class map leaves out"] += len(paths)
    wanted = min(wanted, len(listed))
    shuffled = [listed[position] for position in rng.permutation(len(listed))]

    batches = []
    pending = []
    used = []
    with progress("reading images", wanted) as advance:
        for path, name, pixels in _readable(shuffled, classifier, skipped):
            pending.append((pixels, numbering[name]))
            used.append((path, name))
            advance(1)
            if len(pending) == common.batch_size(wanted):
                batches.append(torch.utils.data.default_collate(pending))
                pending = []
            if len(used) == wanted:
                break
    if pending:
        batches.append(torch.utils.data.default_collate(pending))

    common.require_enough(len(used), "images", found.path, skipped)
    say(f"data: {len(used):,} of {len(listed):,} images in {found.path}")
    if skipped:
        say(f"skipped files: {common.listed(skipped)}")
    say(f"example: {used[0][0]} [[{used[0][1]}]]")
    return [(images, labels) for images, labels in batches]


def _readable(
    listed: list[tuple[Path, str]], classifier: Classifier, skipped: Counter[str]
) -> Iterator[tuple[Path, str, Tensor]]:
    """Each image's path, class and pixels. Those that are damaged are counted in `skipped`."""
    mode = "L" if classifier.channels == 1 else "RGB"
    for path, name in listed:
        image = open_image(path, mode, classifier.turns_upright)
        if image is None:
            skipped["that can't be read"] += 1
        else:
            yield path, name, classifier.transform(image)
