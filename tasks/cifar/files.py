"""CIFAR as first published, which is how torchvision leaves it: pickled batches of arrays."""

from pathlib import Path
from typing import Any

import numpy as np

from ..corpus import Splits
from ..pickles import load_arrays

SIZE = 32
# By the number of classes: the folder, each split's files, and the key of the labels.
LAYOUTS = {
    10: (
        "cifar-10-batches-py",
        {"train": [f"data_batch_{number}" for number in range(1, 6)], "test": ["test_batch"]},
        "labels",
    ),
    100: ("cifar-100-python", {"train": ["train"], "test": ["test"]}, "fine_labels"),
}
LABEL_COLUMNS = {10: "label", 100: "fine_label"}  # as on the hub


def read_batches(classes: int, folder: Path) -> Splits | None:
    """The splits in the hub's columns, or None if neither the folder nor its child has batches."""
    name, files, labels = LAYOUTS[classes]
    if (folder / name).is_dir():
        folder = folder / name
    if not (folder / files["train"][0]).is_file():
        return None
    splits = {}
    for split, names in files.items():
        batches = [_batch(folder / name) for name in names]
        channels_first = np.concatenate([batch["data"] for batch in batches])
        splits[split] = {
            "img": channels_first.reshape(-1, 3, SIZE, SIZE).transpose(0, 2, 3, 1),
            LABEL_COLUMNS[classes]: np.concatenate([batch[labels] for batch in batches]),
        }
    return splits


def _batch(path: Path) -> dict[str, Any]:
    """A copy that Python 3 has saved again may have bytes as its keys."""
    stored = load_arrays(path)
    return {key.decode() if isinstance(key, bytes) else key: stored[key] for key in stored}
