"""What `sewa average` and `sewa compare` both do with a user's checkpoints and data."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ...methods.checkpoints.batches import find_device
from ...methods.checkpoints.digests import Digests
from ...methods.checkpoints.folders import manifest_path
from ...methods.checkpoints.series import Series
from ...methods.core.plugins import load_object
from ...methods.core.registry import find_method
from ...methods.objectives import image_objective, text_objective
from ..spec.values import validated
from .checkpoint_options import Measuring

OBJECTIVE_PARTS = (
    *("model", "batches", "loss", "validation"),
    *("held_out", "score", "higher_is_better", "batch_weight"),
)
RUN_SETTINGS = {"batchnorm": str, "max_batches": int, "seed": int}
FOR_BOTH = ("model", "examples", "metric", "trust_remote_code")
READY_MADE = {
    "text": (text_objective, (*FOR_BOTH, "columns", "label_column", "length")),
    "images": (image_objective, FOR_BOTH),
}
MOST_WEIGHTS_SHOWN = 40


def open_series(
    inputs: list[str], ema: bool, k: int | None, keep_order: bool, hashes: bool
) -> Series:
    series = Series(inputs, ema, k, sort=not keep_order)
    if len({path.resolve() for path in series.paths}) < len(series.paths):
        raise ValueError("a checkpoint is named twice among the inputs")
    series.digests = Digests() if hashes else None
    return series


def split_settings(settings: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """A method's, and those of the whole run."""
    settings = {key.rpartition(".")[2]: value for key, value in settings.items()}
    shared = {key: settings.pop(key) for key in RUN_SETTINGS if key in settings}
    for key, value in shared.items():
        if type(value) is not RUN_SETTINGS[key] or (isinstance(value, int) and value < 0):
            raise ValueError(f"{key} can't be {value!r}")
    return settings, shared


def typed(method: str, settings: dict[str, Any]) -> dict[str, Any]:
    kind = find_method(method).saved_form()
    own = {f.name: settings[f.name] for f in dataclasses.fields(kind) if f.name in settings}
    checked = validated(kind, own, method)
    return settings | {name: getattr(checked, name) for name in own}


def source_of(measuring: Measuring) -> str | None:
    """Which of text, images and objective was given."""
    given = [name for name in (*READY_MADE, "objective") if getattr(measuring, name)]
    if len(given) > 1:
        raise ValueError(f"pass only one of --{' and --'.join(given)}")
    source = given[0] if given else None
    allowed = READY_MADE[source][1] if source in READY_MADE else ()
    for name in READY_MADE["text"][1]:
        if getattr(measuring, name) and name not in allowed:
            goes_with = "--text or --images" if name in FOR_BOTH else "--text"
            raise ValueError(
                f"--{name.replace('_', '-').replace('columns', 'column')} goes with {goes_with}"
            )
    if measuring.device and not source:
        raise ValueError(
            "--device is for measuring, so it goes with --text, --images or --objective"
        )
    return source


def objective_parts(measuring: Measuring, series: Series, seed: int) -> dict[str, Any]:
    """Keywords for `SavedRun`. A user's own model stays where it is, unless a device is named."""
    if (source := source_of(measuring)) is None:
        return {}
    asked = measuring.device or ("auto" if source in READY_MADE else None)
    device = find_device(asked)
    if asked == "auto":
        print(f"device: {device}", flush=True)
    if measuring.objective:
        return _load_objective(measuring.objective) | {"device": device}
    build, names = READY_MADE[source]
    options = {name: value for name in names if (value := getattr(measuring, name)) is not None}
    return build(series, getattr(measuring, source), seed=seed, **options) | {"device": device}


def _load_objective(reference: str) -> dict[str, Any]:
    """A dict or object with the parts, or its factory."""
    found = load_object(reference)
    if callable(found) and not (hasattr(found, "loss") or hasattr(found, "score")):
        found = found()
    parts = {
        name: found.get(name) if isinstance(found, Mapping) else getattr(found, name, None)
        for name in OBJECTIVE_PARTS
    }
    needed = OBJECTIVE_PARTS[: 3 if parts["score"] is None else 2]
    if missing := [name for name in needed if parts[name] is None]:
        raise ValueError(f"the objective {reference} gives no {' and no '.join(missing)}")
    return {name: part for name, part in parts.items() if part is not None}


def for_manifest(measuring: Measuring) -> dict[str, Any]:
    given = {key: value for key, value in vars(measuring).items() if value or key == "objective"}
    return {key: str(value) if isinstance(value, Path) else value for key, value in given.items()}


def show_weights(series: Series, coefficients: np.ndarray) -> None:
    used = np.flatnonzero(coefficients)
    shown = np.sort(used[np.argsort(abs(coefficients[used]), kind="stable")[-MOST_WEIGHTS_SHOWN:]])
    if rest := np.setdiff1d(used, shown).tolist():
        print(f"{coefficients[rest].sum():9.5f}  {len(rest)} others, which the manifest lists")
    for index in shown.tolist():
        print(f"{coefficients[index]:9.5f}  {series.name(index)}")


def show_written(output: Path, manifest: dict[str, Any]) -> None:
    headings = {
        "also_averaged": "also averaged",
        "copied": "copied from the newest",
        "left_out": "left out",
    }
    for key, heading in headings.items():
        if manifest[key]:
            print(f"{heading}: {', '.join(manifest[key])}")
    for note in manifest["notes"]:
        print(note)
    print(f"wrote {output} and {manifest_path(output)}")
