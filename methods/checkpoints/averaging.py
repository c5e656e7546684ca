"""`average`: any selector or averager, on checkpoints that already exist."""

import dataclasses
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from ..core.batchnorm import Policy
from ..core.kinds import Method, Selection
from ..core.objective import Loss
from ..core.registry import METHODS, find_method
from .cautions import far_back, not_one_run
from .judge import Judge, Score
from .mean import Mean
from .ordering import ADVICE
from .results import Recipe
from .results import Result as Result
from .saved_run import SavedRun
from .series import Input, Series
from .torch_state import STATISTICS as STATISTICS

# For when there is nothing to measure with. results/compare/default-rule.md is the reason for it.
DEFAULT_RULE = "power-ema", {"width": 0.05}


def average(
    checkpoints: Sequence[Input] | str | Path,
    method: str | Method | None = None,
    K: int | None = None,
    *,
    k: int | None = None,
    model: nn.Module | None = None,
    batches: Iterable[Any] | None = None,
    loss: Loss | None = None,
    validation: Iterable[Any] | None = None,
    batchnorm: Policy | None = None,
    max_batches: int = 200,
    ema: bool = False,
    seed: int = 0,
    held_out: Iterable[Any] | None = None,
    score: Score | None = None,
    higher_is_better: bool | None = None,
    batch_weight: Callable[[Any], float] | None = None,
    at_steps: Sequence[float] | None = None,
    lora_rank: int | None = None,
    device: str | torch.device | None = None,
    **settings: Any,
) -> Result:
    """Average the last `k` of `checkpoints`: state dicts or paths, oldest first, or a folder.

    `loss(model, batch)` on `batches` is the objective that selectors fit. Some choose on
    `validation`, and none sees `held_out`. `score(model, batch)` judges in the loss's place and
    needs no gradient. With no method, it is SeWA if there is an objective, and else a fixed rule.

    BatchNorm statistics are recomputed on up to `max_batches` if there is a model, and averaged if
    not. `ema` reads the EMA weights that a trainer stored beside the raw ones. `at_steps` says when
    each checkpoint was saved, if their names don't. Further keywords go to the method. Neither the
    model nor the checkpoints are changed.
    """
    series = Series(checkpoints, ema, k, at_steps=at_steps)
    settings = settings if K is None else settings | {"K": K}
    if method is None:
        method, settings = default_method(
            settings, any(x is not None for x in (model, batches, loss))
        )
    chosen = build_method(method, len(series), settings)
    run = SavedRun(
        series,
        **{"model": model, "batches": batches, "loss": loss, "validation": validation},
        **{"held_out": held_out, "score": score, "higher_is_better": higher_is_better},
        **{"batchnorm": batchnorm, "max_batches": max_batches, "batch_weight": batch_weight},
        **{"seed": seed, "lora_rank": lora_rank, "device": device},
    )
    return apply_method(run, chosen).result(run.judge and run.judge.binding)


def default_method(settings: dict[str, Any], has_objective: bool) -> tuple[str, dict[str, Any]]:
    name, fixed = DEFAULT_RULE
    if has_objective:
        return "sewa", settings
    if unknown := settings.keys() - fixed.keys():
        raise ValueError(
            f"{min(unknown)} belongs to a method: name one, such as --method latest, "
            "or pass --objective, since sewa needs an objective"
        )
    return name, fixed | settings


def build_method(method: str | Method, k: int, settings: dict[str, Any]) -> Method:
    if isinstance(method, str) and "=" in method.rpartition(":")[2]:
        raise ValueError(f"{method} is the command line's form; pass an object, such as LAWA(K=5)")
    kind = find_method(method).saved_form() if isinstance(method, str) else type(method)
    name = method if isinstance(method, str) else kind.__name__
    known = [field.name for field in dataclasses.fields(kind)]
    own = {key: value for key, value in settings.items() if key in known}
    if isinstance(method, str):
        chosen = kind(**kind.saved_defaults(k) | own)
    else:
        chosen = dataclasses.replace(method, **own)
    if not chosen.works_on_saved():
        raise ValueError(f"{name} acts during training, so it can't be applied to checkpoints")
    if unknown := settings.keys() - own.keys():
        raise ValueError(f"{name} has no setting {min(unknown)!r}; it has {known}")
    chosen.check_pool_size(k)
    return chosen


def name_of(method: Method) -> str:
    kind = type(method)
    return next((name for name, one in METHODS.items() if one.saved_form() is kind), kind.__name__)


def apply_method(run: SavedRun, method: Method) -> Recipe:
    series = run.series
    if method.needs_objective or run.has_part_of_an_objective:
        run.require_judge(method.label or "this method")
    if run.judge:
        with run.judge.meter.showing("selecting, batches"):
            selection = run.select(method)
    else:
        selection = run.select(method)
    even = np.ptp(selection.coefficients) < 1e-12
    if series.skipped or not (even or method.needs_objective):
        require_order(series)
    _warn(not_one_run(series, selection.indices))

    mean, losses, measured = run.mean(selection, method.batchnorm), {}, ""
    if run.judge:
        losses, measured = _losses(run, run.judge, mean), _measured_on(run, run.judge)
    else:
        _warn(() if series.unordered else far_back(series, selection.coefficients))
        moved = (series.differs(name) for name in series.shapes if name.endswith(STATISTICS))
        if run.batchnorm is None and len(selection.indices) > 1 and any(moved):
            _warn(["BatchNorm statistics were averaged; with an objective they are recomputed"])
    used = dataclasses.asdict(method) | {
        "batchnorm": method.batchnorm or run.policy,
        "seed": run.seed,
    }
    return Recipe(mean, selection.coefficients, name_of(method), used, losses, measured)


def require_order(series: Series) -> None:
    if series.unordered:
        raise ValueError(f"the names in {series.unordered} don't say which is the newest; {ADVICE}")


def _losses(run: SavedRun, judge: Judge, result: Mean) -> dict[str, float]:
    def measure(mean: Mean) -> float:
        return judge.mean(run.values(mean, judge.held_out), judge.held_out)

    k = len(run.series)
    with judge.meter.showing("measuring, batches"):
        losses = {"result": measure(result)}
        for name, indices in {"last": [k - 1], "uniform": range(k)}.items():
            losses[name] = measure(run.mean(Selection.mean_of(indices, k)))
    if not judge.sign * losses["result"] <= judge.sign * losses["last"]:
        worse = f"a {'higher' if judge.sign > 0 else 'lower'} {judge.measure}"
        numbers = f"{losses['result']:.5g} against {losses['last']:.5g}"
        _warn([f"the average has {worse} than the last checkpoint: {numbers}"])
    return losses


def _measured_on(run: SavedRun, judge: Judge) -> str:
    if judge.held_out is judge.first_batches:
        return f"{judge.measure} on the training batches"
    if judge.held_out is judge.validation and run.chose_on_validation:
        return f"{judge.measure} on the batches that chose"
    return f"held-out {judge.measure}"


def _warn(messages: Iterable[str]) -> None:
    for message in messages:
        warnings.warn(message, stacklevel=4)
