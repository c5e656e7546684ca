"""`sewa average`: files in, and one checkpoint with its manifest out."""

import dataclasses
import warnings
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ...methods.checkpoints.averaging import average, build_method
from ...methods.checkpoints.finding import find_checkpoints
from ...methods.checkpoints.formats import manifest_path
from ...methods.checkpoints.saving import check_output, checksums, save
from ...methods.checkpoints.series import Series
from ...methods.core.plugins import load_object
from ...methods.core.registry import find_method
from ..spec.values import validated

OBJECTIVE_PARTS = ("model", "batches", "loss", "validation")
RUN_SETTINGS = {"batchnorm": str, "max_batches": int, "seed": int}


def average_files(
    inputs: list[str],
    output: Path | None,
    method: str,
    settings: dict[str, Any],
    *,
    k: int | None,
    objective: str | None,
    ema: bool,
    keep_order: bool,
    force: bool,
    dry_run: bool,
) -> None:
    given = find_checkpoints(inputs, sort=not keep_order)
    if len({path.resolve() for path in given}) < len(given):
        raise ValueError("a checkpoint is named twice among the inputs")
    series = Series(given, ema, k)
    paths = given[series.skipped :]
    settings = _typed(method, settings)
    chosen = build_method(
        method, len(paths), {k: v for k, v in settings.items() if k not in RUN_SETTINGS}
    )
    if output:
        check_output(output, given, force)
    if getattr(chosen, "needs_objective", False) and not objective:
        message = f"{method} needs a loss: pass --objective MODULE:NAME, or use --method lawa"
        if not dry_run:
            raise ValueError(message)
        warnings.warn(message, stacklevel=1)
    if dry_run:
        _show_problems(series)
        return
    if output is None:
        raise ValueError("name the output with -o")

    parts = _load_objective(objective) if objective else {}
    with ThreadPoolExecutor(1) as background:
        hashes = background.map(checksums, paths)
        try:
            result = average(paths, method, ema=ema, **parts, **settings)
        except BaseException:
            background.shutdown(cancel_futures=True)
            raise
        listed = zip(paths, hashes, result.coefficients.tolist(), strict=True)
    manifest = {
        "sewa-bench": version("sewa-bench"),
        "method": method,
        "settings": result.settings | {"ema": ema, "objective": objective},
        "inputs": [{"path": str(p), "sha256": h, "coefficient": c} for p, h, c in listed],
        "losses": result.losses,
    }
    save(result.state_dict, paths[-1], output, manifest, ema)

    for index in result.indices:
        print(f"{result.coefficients[index]:9.5f}  {paths[index]}")
    if losses := result.losses:
        kind = "held-out loss" if "validation" in parts else "loss on the training batches"
        print(
            f"{kind}: result {losses['result']:.5g}, last checkpoint {losses['last']:.5g}, "
            f"uniform mean {losses['uniform']:.5g}"
        )
        if losses["result"] > losses["uniform"] * (1 + 1e-6):
            warnings.warn("the result has a higher loss than the uniform mean", stacklevel=1)
    print(f"wrote {output} and {manifest_path(output)}")


def _typed(method: str, settings: dict[str, Any]) -> dict[str, Any]:
    settings = {key.rpartition(".")[2]: value for key, value in settings.items()}
    kind = find_method(method)
    own = {f.name: settings[f.name] for f in dataclasses.fields(kind) if f.name in settings}
    checked = validated(kind, own, method)
    for key, expected in RUN_SETTINGS.items():
        if key in settings and not isinstance(settings[key], expected):
            raise ValueError(f"{key} can't be {settings[key]!r}")
    return settings | {name: getattr(checked, name) for name in own}


def _load_objective(reference: str) -> dict[str, Any]:
    """A dict or object with model, batches, loss and perhaps validation, or its factory."""
    found = load_object(reference)
    if callable(found) and not hasattr(found, "loss"):
        found = found()
    parts = {
        name: found.get(name) if isinstance(found, Mapping) else getattr(found, name, None)
        for name in OBJECTIVE_PARTS
    }
    if missing := [name for name in OBJECTIVE_PARTS[:3] if parts[name] is None]:
        raise ValueError(f"the objective {reference} gives no {' and no '.join(missing)}")
    return {name: part for name, part in parts.items() if part is not None}


def _show_problems(series: Series) -> None:
    problems = 0
    for index in range(len(series)):
        try:
            series.require_finite(index, series.tensors(index))
            print(f"{index:4}  {series.name(index)}")
        except ValueError as error:
            problems += 1
            print(f"{index:4}  {series.name(index)}  PROBLEM: {error}")
    if problems:
        raise ValueError(f"{problems} of {len(series)} checkpoints have problems")
