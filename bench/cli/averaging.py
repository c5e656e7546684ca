"""`sewa average`: files in, and one checkpoint with its manifest out."""

import dataclasses
import warnings
from pathlib import Path
from typing import Any

from ...methods.checkpoints.averaging import apply_method, build_method, default_method
from ...methods.checkpoints.cautions import not_one_run
from ...methods.checkpoints.progress import shown_by
from ...methods.checkpoints.results import Recipe
from ...methods.checkpoints.saved_run import SavedRun
from ...methods.checkpoints.saving import check_output
from ...methods.checkpoints.series import Series
from . import users_files as files
from .checkpoint_options import Measuring
from .progress_display import progress_display
from .users_files import OBJECTIVE_PARTS as OBJECTIVE_PARTS
from .users_files import RUN_SETTINGS as RUN_SETTINGS


def average_files(
    inputs: list[str],
    output: Path | None,
    method: str | None,
    settings: dict[str, Any],
    *,
    k: int | None,
    objective: str | None,
    ema: bool,
    keep_order: bool,
    force: bool,
    dry_run: bool,
    measuring: Measuring | None = None,
    lora_rank: int | None = None,
    hashes: bool = True,
) -> None:
    measuring = dataclasses.replace(measuring or Measuring(), objective=objective)
    series = files.open_series(inputs, ema, k, keep_order, hashes)
    settings, shared = files.split_settings(settings)
    is_default = method is None and not objective
    if method is None:
        method, settings = default_method(settings, bool(objective))
    chosen = build_method(method, len(series), files.typed(method, settings))
    if output:
        check_output(output, series.paths, force)
    if not files.source_of(measuring) and chosen.needs_objective:
        message = f"{method} needs a loss: pass --text, --images or --objective MODULE:NAME"
        if not dry_run:
            raise ValueError(message)
        warnings.warn(message, stacklevel=1)
    if dry_run:
        _show_problems(series)
        return
    if output is None:
        raise ValueError("name the output with -o")

    with shown_by(progress_display):
        seed = shared.get("seed", 0)
        run = SavedRun(
            series, **files.objective_parts(measuring, series, seed), **shared, lora_rank=lora_rank
        )
        recipe = dataclasses.replace(apply_method(run, chosen), method=method)
        if is_default:
            print(f"the default rule: {method}", *(f"{k}={v}" for k, v in settings.items()))
        files.show_weights(series, recipe.coefficients)
        if run.judge:
            _show_losses(recipe, run.judge.sign)
        manifest = recipe.save(output, force, settings=files.for_manifest(measuring))
    files.show_written(output, manifest)


def _show_losses(recipe: Recipe, sign: int) -> None:
    losses = recipe.losses
    print(
        f"{recipe.measured}: result {losses['result']:.5g}, last checkpoint {losses['last']:.5g}, "
        f"uniform mean {losses['uniform']:.5g}"
    )
    if sign * (losses["result"] - losses["uniform"]) > 1e-6 * abs(losses["uniform"]):
        worse = "higher loss" if sign > 0 else "lower score"
        warnings.warn(f"the result has a {worse} than the uniform mean", stacklevel=1)


def _show_problems(series: Series) -> None:
    sound = []
    for index in range(len(series)):
        try:
            series.checkpoint(index)
            for name in series.shapes:
                series.require_finite(index, {name: series.source(index, name).read()})
            print(f"{index:4}  {series.name(index)}")
            sound.append(index)
        except ValueError as error:
            print(f"{index:4}  {series.name(index)}  PROBLEM: {error}")
    if len(sound) < len(series):
        raise ValueError(f"{len(series) - len(sound)} of {len(series)} checkpoints have problems")
    for caution in not_one_run(series, sound):
        warnings.warn(caution, stacklevel=1)
