"""A user's checkpoints with their objective: where a method selects, and its result is measured."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, cast, get_args

import numpy as np
import torch
from torch import nn

from ..core.batchnorm import Policy
from ..core.kinds import Averager, Method, Selection, Selector
from ..core.objective import Loss, Objective
from ..core.pool import MEMORY_BUDGET, Pool
from .batches import find_device
from .binding import Binding
from .fitting import Space, SpaceObjective
from .judge import Judge
from .mean import Mean, mean_of
from .pooling import DeferredPool
from .series import Series, all_finite
from .torch_state import STATISTICS


class SavedRun:
    def __init__(
        self,
        series: Series,
        *,
        model: nn.Module | None = None,
        batches: Iterable[Any] | None = None,
        loss: Loss | None = None,
        validation: Iterable[Any] | None = None,
        batchnorm: Policy | None = None,
        max_batches: int = 200,
        seed: int = 0,
        lora_rank: int | None = None,
        device: str | torch.device | None = None,
        **judging: Any,
    ) -> None:
        if batchnorm not in (None, *get_args(Policy)):
            raise ValueError(f"batchnorm must be recompute, average or last, but is {batchnorm!r}")
        self.series, self.batchnorm, self.seed, self.lora_rank = series, batchnorm, seed, lora_rank
        self.steps, self.pool_budget = series.steps, float(MEMORY_BUDGET)
        self.chose_on_validation = False
        self._loaded: Mean | None = None

        parts = {"model": model, "batches": batches, "loss": loss or judging.get("score")}
        self._missing = [name for name, part in parts.items() if part is None]
        self.judge = None
        if model is not None and batches is not None and not self._missing:
            place = find_device(device)
            binding = Binding(model, series, place)
            self.judge = Judge(
                binding, loss, batches, validation, max_batches, device=place, **judging
            )
            binding.load(series.tensors(-1))
        elif batchnorm == "recompute":
            self.require_judge("recomputing BatchNorm")
        self.policy = batchnorm or ("recompute" if self.judge else "average")

    def require_judge(self, user: str) -> Judge:
        if self.judge is None:
            missing = " and no ".join(self._missing)
            raise ValueError(f"{user} needs an objective, but got no {missing}")
        return self.judge

    @property
    def has_part_of_an_objective(self) -> bool:
        return len(self._missing) < 3

    @cached_property
    def space(self) -> Space:
        return Space(self.require_judge("a method that returns weights").binding, self.series)

    @cached_property
    def pool(self) -> DeferredPool:
        if self.judge is None:
            return DeferredPool(self.series, None, self.pool_budget)
        return DeferredPool(self.series, self.space.names, self.pool_budget, self.space.spans)

    def selection_by(self, selector: Selector) -> Selection:
        objective, self._loaded = self.judge and SpaceObjective(self.judge, self.space), None
        rng = np.random.default_rng(self.seed)
        pool = cast(Pool, self.pool)
        selection = selector.select_at(self.steps, pool, cast(Objective, objective), rng)
        self.chose_on_validation |= "validation" in getattr(objective, "__dict__", {})
        return selection

    def select(self, method: Method) -> Selection:
        selection = Selection.mean_of([-1], len(self.steps))
        if isinstance(method, Selector):
            selection = self.selection_by(method)
        elif isinstance(method, Averager):
            selection = Selection(method.coefficients_at(self.steps))
        c = np.asarray(selection.coefficients, float)
        finite = np.isfinite(c).all() and (
            selection.weights is None or all_finite(selection.weights)
        )
        if c.shape != (len(self.series),) or not (finite and c.any()):
            raise FloatingPointError(f"{method.label or 'the method'} gave no usable weights")
        return selection

    def mean(self, selection: Selection, policy: str | None = None) -> Mean:
        """The checkpoint that a selection stands for, with its BatchNorm statistics."""
        series, policy = self.series, policy or self.policy
        if selection.weights is None:
            mean = mean_of(series, np.asarray(selection.coefficients, float), self.lora_rank)
        else:  # free coefficients could make a variance negative, so the rest takes the plain mean
            uniform = np.full(len(series), 1 / len(series))
            mean = mean_of(series, uniform, self.lora_rank, *self.space.unpacked(selection.weights))
            mean.notes.append(
                "the method set the parameters itself, so the coefficients are a guide"
            )
        statistics = [name for name in series.shapes if name.endswith(STATISTICS)]
        if policy == "last":
            mean.give({name: series.source(-1, name).read().clone() for name in statistics})
        elif policy == "recompute" and self.judge and statistics:
            # Statistics that never moved were frozen, and the weights were trained against them.
            self._load(mean)
            self.judge.recompute(statistics if self.batchnorm else series.moved)
            mean.give(self.judge.binding.statistics())
        return mean

    def _load(self, mean: Mean) -> None:
        if self.judge and mean is not self._loaded:
            statistics = {name for name in self.series.shapes if name.endswith(STATISTICS)}
            binding = self.judge.binding
            binding.load(mean.tensors(self.space.changing | statistics, binding.tensors))
            self._loaded = mean

    def values(self, mean: Mean, batches: Sequence[Any]) -> np.ndarray:
        self._load(mean)
        return self.require_judge("measuring").values(batches)
