"""What the ready-made objectives share: their options, their precision and their loss."""

import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..checkpoints.checkpoint import Checkpoint
from ..core.progress import say

EXAMPLES = 1024
FEWEST_EXAMPLES = 4
BATCHES = 64  # at least, where the data allows: a race starts on a sixteenth of one half
LARGEST_BATCH = 32

# For a model and a batch: one row of logits for each thing that is predicted, and its label.
Predict = Callable[[Any, Any], tuple[Tensor, Tensor]]


def default_metric(newest: Checkpoint) -> str:
    """The accuracy if the trainer chose its best checkpoint by that, and otherwise the loss."""
    is_accuracy = re.fullmatch(r"([a-z]+[_/])?(acc|accuracy|top1)", newest.facts.measure.lower())
    return "accuracy" if is_accuracy else "loss"


def require_valid_options(examples: int | None, metric: str | None) -> None:
    """Raise ValueError for an option that no data could make right."""
    if examples is not None and examples < FEWEST_EXAMPLES:
        raise ValueError(f"examples must be at least {FEWEST_EXAMPLES}, but is {examples}")
    if metric not in (None, "loss", "accuracy"):
        raise ValueError(f"the metric must be loss or accuracy, but is {metric}")


def require_enough(count: int, unit: str, source: Path, skipped: Counter[str]) -> None:
    """Raise ValueError if `count` rows or images are too few to make two halves of."""
    if count < FEWEST_EXAMPLES:
        causes = f"; skipped: {listed(skipped)}" if skipped else ""
        raise ValueError(
            f"{source} gives too few {unit}: {count}, where {FEWEST_EXAMPLES} are needed{causes}"
        )


def listed(counts: Counter[str]) -> str:
    """Counts in words, such as "3 without a label, 1 empty"."""
    return ", ".join(f"{count:,} {what}" for what, count in counts.most_common())


def batch_size(examples: int) -> int:
    """The most examples that a batch may hold, in a sample of this many."""
    return max(1, min(LARGEST_BATCH, examples // BATCHES))


def judging_dtype(newest: Checkpoint, device: torch.device, base: Any = None) -> torch.dtype:
    """Choose the files' own half precision on an accelerator, and otherwise float32.

    For an adapter, the precision of its `base` counts.
    """
    stored = {newest.tensors[name].dtype for name in newest.names}
    if newest.adapter_config and isinstance(base, torch.dtype):
        stored = {base}
    floats = {dtype for dtype in stored if dtype.is_floating_point}
    if device.type != "cpu" and floats in ({torch.float16}, {torch.bfloat16}):
        return floats.pop()
    return torch.float32


def say_measure(metric: str, what: str, dtype: torch.dtype) -> None:
    """Tell the user what the numbers will be."""
    say(f"measure: the {metric} on {what}, in {str(dtype).removeprefix('torch.')}")


def criteria(predict: Predict, metric: str) -> dict[str, Any]:
    """Make the keywords that judge predictions: cross-entropy, and for "accuracy" a score too."""

    def loss(model: Any, batch: Any) -> Tensor:
        logits, labels = predict(model, batch)
        return torch.nn.functional.cross_entropy(logits.float(), labels)

    def accuracy(model: Any, batch: Any) -> Tensor:
        logits, labels = predict(model, batch)
        return (logits.argmax(-1) == labels).float().mean()

    if metric == "accuracy":
        return {"loss": loss, "score": accuracy, "higher_is_better": True}
    return {"loss": loss}


def two_halves(choosing: list[Any], held_out: list[Any]) -> dict[str, Any]:
    """The keywords for batches to choose on and batches to report on, of which all are used."""
    most = max(len(choosing), len(held_out))
    return {"batches": choosing, "held_out": held_out, "max_batches": most}
