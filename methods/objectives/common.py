"""What the ready-made objectives share."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..checkpoints.checkpoint import Checkpoint
from ..checkpoints.finding import Input
from ..checkpoints.series import Series, open_series

FEWEST_EXAMPLES = 4
BATCHES = 32  # at least, where the data allows: an interval is taken over half of them

Checkpoints = Sequence[Input] | str | Path | Series


def library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ValueError(f"this needs {name}: pip install 'sewa-bench[objectives]'") from error


def newest_of(checkpoints: Checkpoints) -> Checkpoint:
    return open_series(checkpoints).newest


def halves(
    examples: Sequence[Any], collate: Callable[[Sequence[Any]], Any], most: int, source: Path
) -> dict[str, list[Any]]:
    """Batches of up to `most` examples: half to fit and choose on, and half to report on."""
    if len(examples) < FEWEST_EXAMPLES:
        count = f"{len(examples)} example{'s' * (len(examples) != 1)}"
        raise ValueError(f"{source} gives {count}, and at least {FEWEST_EXAMPLES} are needed")
    size = max(1, min(most, len(examples) // BATCHES))
    batches = [collate(examples[start : start + size]) for start in range(0, len(examples), size)]
    return {"batches": batches[1::2], "held_out": batches[::2]}


def classification(
    logits: Callable[[Any, Any], Tensor], metric: str, counted: Callable[[Any], Tensor]
) -> dict[str, Any]:
    """Cross-entropy, and accuracy if asked for. `counted` gives the label of each row of logits."""
    if metric not in ("loss", "accuracy"):
        raise ValueError(f"the metric must be loss or accuracy, but is {metric}")

    def loss(model: Any, batch: Any) -> Tensor:
        return torch.nn.functional.cross_entropy(logits(model, batch).float(), counted(batch))

    def accuracy(model: Any, batch: Any) -> Tensor:
        return (logits(model, batch).argmax(-1) == counted(batch)).float().mean()

    parts = {"loss": loss, "batch_weight": lambda batch: len(counted(batch))}
    return parts | ({"score": accuracy, "higher_is_better": True} if metric == "accuracy" else {})


def by_name(labels: Sequence[str], names: Mapping[int, str]) -> dict[str, int] | None:
    """The number of each label among the model's own names, if all are there."""
    for spelling in (str, lambda name: str(name).strip().replace("_", " ").casefold()):
        numbers = {spelling(name): int(number) for number, name in names.items()}
        if all(spelling(label) in numbers for label in labels):
            return {label: numbers[spelling(label)] for label in labels}
    return None
