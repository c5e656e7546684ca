"""`average`: any selector or averager, on checkpoints that already exist."""

import dataclasses
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast, get_args

import numpy as np
from torch import nn

from ..core.batchnorm import Policy
from ..core.kinds import Averager, Method, Selection, Selector, SubsetSelector, every
from ..core.objective import Loss, Objective
from ..core.pool import Pool
from ..core.registry import find_method
from ..sgd import SGD
from .binding import Binding
from .formats import State, bare_name
from .judge import Judge
from .mean import weighted_mean
from .pooling import DeferredPool
from .series import Input, Series

STATISTICS = ("running_mean", "running_var")


@dataclass(frozen=True)
class Result:
    state_dict: State
    indices: list[int]  # of the checkpoints that count, from 0
    coefficients: np.ndarray  # one per checkpoint given
    losses: dict[str, float] = field(default_factory=dict)  # "result", "last" and "uniform"
    settings: dict[str, Any] = field(default_factory=dict)


def average(
    checkpoints: Sequence[Input] | str | Path,
    method: str | Method = "sewa",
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
    **settings: Any,
) -> Result:
    """Average the last `k` of `checkpoints`: state dicts or paths, oldest first, or a folder.

    `loss(model, batch)` on `batches` is the objective that selectors fit. `validation` is held
    out from it. BatchNorm statistics are recomputed on up to `max_batches` if there is a model,
    and averaged if not. `ema` reads the EMA weights that a trainer stored beside the raw ones.
    Further keywords go to the method. Neither the model nor the checkpoints are changed.
    """
    series = Series(checkpoints, ema, k)
    chosen = build_method(method, len(series), settings if K is None else settings | {"K": K})
    if batchnorm not in (None, *get_args(Policy)):
        raise ValueError(f"batchnorm must be recompute, average or last, but is {batchnorm!r}")
    given = {"model": model, "batches": batches, "loss": loss}
    missing = [name for name, value in given.items() if value is None]
    needed = getattr(chosen, "needs_objective", False) or batchnorm == "recompute"
    if missing and (needed or len(missing) < len(given)):
        user = (
            "recomputing BatchNorm" if batchnorm == "recompute" else chosen.label or "this method"
        )
        raise ValueError(f"{user} needs an objective, but got no {' and no '.join(missing)}")

    judge = None
    if model is not None and batches is not None and loss is not None:
        judge = Judge(Binding(model, series), loss, batches, validation, max_batches)
    selection = _select(chosen, series, judge, np.random.default_rng(seed))
    policy = batchnorm or ("recompute" if judge else "average")

    def build(selection: Selection) -> State:
        uniform = np.full(len(series), 1 / len(series))
        state = weighted_mean(
            series, selection.coefficients if selection.weights is None else uniform
        )
        if selection.weights is not None:
            if judge is None:
                raise ValueError("a method that returns weights needs an objective")
            judge.binding.store_parameters(selection.weights, state)
        if policy == "last":
            newest = series.tensors(-1)
            for key in (key for key in state if key.endswith(STATISTICS)):
                state[key].copy_(newest[bare_name(key)])
        if judge and policy == "recompute":
            judge.recompute_statistics(state)
        return state

    state, losses = build(selection), {}
    if judge:
        losses["result"] = judge.held_out_loss(state)
        for name, indices in {"last": [len(series) - 1], "uniform": range(len(series))}.items():
            losses[name] = judge.held_out_loss(build(Selection.mean_of(indices, len(series))))
        if not losses["result"] <= losses["last"]:
            worse = f"{losses['result']:.5g} against {losses['last']:.5g}"
            warnings.warn(
                f"the average has a higher loss than the last checkpoint: {worse}", stacklevel=2
            )
    elif batchnorm is None and any(key.endswith(STATISTICS) for key in state):
        warnings.warn(
            "BatchNorm statistics were averaged; with an objective they are recomputed",
            stacklevel=2,
        )

    coefficients = np.concatenate([np.zeros(series.skipped), selection.coefficients])
    used = dataclasses.asdict(chosen) | {"batchnorm": policy, "seed": seed}
    return Result(state, np.flatnonzero(coefficients).tolist(), coefficients, losses, used)


def build_method(method: str | Method, k: int, settings: dict[str, Any]) -> Method:
    kind = find_method(method) if isinstance(method, str) else type(method)
    name = method if isinstance(method, str) else kind.__name__
    if not issubclass(kind, Selector | Averager | SGD):
        raise ValueError(f"{name} acts during training, so it can't be applied to checkpoints")
    defaults = {one.name: one.default for one in dataclasses.fields(kind)}
    if unknown := settings.keys() - defaults.keys():
        raise ValueError(f"{name} has no setting {min(unknown)!r}; it has {list(defaults)}")
    if not isinstance(method, str):
        chosen = dataclasses.replace(method, **settings)
    elif isinstance(default := defaults.get("K"), int):
        # For an averager K is a period, and saved checkpoints are spaced out already.
        chosen = kind(**{"K": min(default, k) if issubclass(kind, Selector) else 1} | settings)
    else:
        chosen = kind(**settings)
    if isinstance(chosen, SubsetSelector) and k < chosen.K:
        raise ValueError(f"K = {chosen.K} is more than the k = {k} checkpoints given")
    return chosen


def _select(
    method: Method, series: Series, judge: Judge | None, rng: np.random.Generator
) -> Selection:
    k = len(series)
    if isinstance(method, Selector):
        pool = DeferredPool(series, judge.binding.parameter_keys if judge else None)
        objective = judge.objective(series) if judge else None
        return method.select(cast(Pool, pool), cast(Objective, objective), rng)
    if isinstance(method, Averager):
        collected = np.array(every(getattr(method, "K", 1), 0, k)) - 1
        coefficients = np.zeros(k)
        coefficients[collected] = method.coefficients(len(collected))
        return Selection(coefficients)
    return Selection.mean_of([k - 1], k)
