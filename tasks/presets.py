"""Presets: what a scale or a named recipe changes, checked when the task is imported."""

from typing import Any, TypedDict, Unpack

from pydantic import BaseModel

Preset = dict[str, Any]  # any key that --set takes


class RunPreset(TypedDict, total=False):
    """The settings of the run and of its methods that depend on a task's size."""

    k: int
    K: int
    stride: int
    max_iteration: int
    select_batch: int
    validation_size: int
    bn_batches: int


def preset(*parts: BaseModel | Preset, **run: Unpack[RunPreset]) -> Preset:
    """Join settings into one entry of a task's `presets` or `recipes`. Later ones win.

    Args:
        *parts: Other presets, or `Settings`, of which only the fields that were given count.
        **run: Settings of the run and of its methods, such as `k` and `max_iteration`.

    Returns:
        The values, by the keys that `--set` takes.
    """
    merged: Preset = {}
    for part in (*parts, dict(run)):
        merged |= part if isinstance(part, dict) else part.model_dump(exclude_unset=True)
    return merged


def one_pass(examples: int, select_batch: int = 128) -> Preset:
    """Give SeWA one pass over the training data, as the scripts of one of its authors do."""
    iterations = examples // select_batch
    return {f"{name}.max_iteration": iterations for name in ("sewa", "sewa-code", "sgd-extended")}
