"""`compare`: tries the methods on one part of the data, and reports on another."""

import dataclasses
import math
import os
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..core.kinds import Method, Selection
from .averaging import build_method, name_of, require_order
from .batches import paired_interval
from .candidates import TRIED, Plan, fixed_rules, learned, only
from .cautions import not_one_run
from .comparison import Candidate, Comparison, Verdict
from .mean import Mean
from .meter import GRADIENT, OverBudget
from .progress import progress
from .results import Recipe
from .saved_run import SavedRun
from .series import Input, Series

BUDGET = 64
MEMORY_SHARE = 0.25  # of the machine's, for the pool; a selector may need as much again
LAST, RECOMPUTED = "last", "last+batchnorm"


def compare(
    checkpoints: Sequence[Input] | str | Path,
    methods: Sequence[str | Method] | None = None,
    *,
    budget: float = BUDGET,
    k: int | None = None,
    ema: bool = False,
    at_steps: Sequence[float] | None = None,
    **objective: Any,
) -> Comparison:
    """Which average of `checkpoints` is best, and whether it beats the last of them.

    The other keywords are those of `average`. Methods are fitted on `batches`, chosen on
    `validation` and reported on `held_out`. Without that, the validation batches are split in two,
    and without those, `batches` are. `budget` counts passes over the batches that choose.
    """
    run = SavedRun(Series(checkpoints, ema, k, at_steps=at_steps), **objective)
    return Contest(run, methods, budget).run()


class Contest:
    def __init__(
        self, run: SavedRun, methods: Sequence[str | Method] | None, budget: float
    ) -> None:
        self.saved, self.series, self.judge = run, run.series, run.require_judge("comparing")
        self.k, self.budget = len(run.series), budget
        if self.k < 2:
            raise ValueError(
                f"comparing needs several checkpoints, and there is only {run.series.name(0)}"
            )
        if not 2 <= budget < math.inf:
            raise ValueError(f"the budget must be at least 2 passes, but is {budget}")
        require_order(run.series)
        self.judge.hold_out_half()
        methods = [methods] if isinstance(methods, str | Method) else methods or TRIED
        self.names = [name for name in TRIED if name in methods]
        self.others = [(one, build_method(one, self.k, {})) for one in methods if one not in TRIED]
        self.candidates: list[Candidate] = []
        self.leaders: dict[str, tuple[Candidate, Mean]] = {}  # each method's best so far
        self.spent = 0.0

    def run(self) -> Comparison:
        started, judge = time.perf_counter(), self.judge
        self._read_once()
        with progress("comparing, passes", self.budget) as self.advance:
            self._try_all()
        with judge.meter.showing("held-out batches", len(self.leaders) * len(judge.held_out)):
            self._report()
        # The earliest wins a tie: that is the last checkpoint, or else the simplest.
        chosen, mean = min(self.leaders.values(), key=lambda leader: self._badness(leader[0]))
        verdict = self._verdict(chosen)
        return Comparison(
            measure=judge.measure,
            higher_is_better=judge.sign < 0,
            checkpoints=[self.series.name(index) for index in range(self.k)],
            steps=self.series.steps.tolist(),
            batches={"choosing": len(judge.validation), "held_out": len(judge.held_out)},
            budget=self.budget,
            spent=round(self.spent, 2),
            seconds={"all": time.perf_counter() - started, "model": judge.meter.seconds},
            candidates=self.candidates,
            chosen=chosen,
            verdict=verdict,
            recipe=None if verdict == "none" else self._recipe(chosen, mean),
            binding=judge.binding,
        )

    def _read_once(self) -> None:
        if hasattr(os, "sysconf"):
            memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
            self.saved.pool_budget = max(self.saved.pool_budget, MEMORY_SHARE * memory)
        self.saved.pool.filled  # noqa: B018
        self.series.hold_in_memory(self.saved.space.changing)  # buffers and adapters
        for caution in not_one_run(self.series, list(range(self.k))):
            warnings.warn(caution, stacklevel=4)

    def _try_all(self) -> None:
        last = Selection.mean_of([-1], self.k)
        self._measure(Candidate(LAST), last, "last")
        if not self.leaders:
            raise ValueError(f"the {self.judge.measure} of {self.series.name(-1)} is not finite")
        changing = self.saved.space.changing
        if self.saved.policy == "recompute" and self.judge.binding.batchnorm_layers(changing):
            self._measure(Candidate(RECOMPUTED), last, None)
        for plan in only(fixed_rules(self.series.steps), self.names):
            self._try(plan, build_method(plan.method, self.k, plan.settings))
        K = self.leaders["latest"][0].settings["K"] if "latest" in self.leaders else self.k // 2
        for plan in only(learned(self.k, K, len(self.judge.validation)), self.names):
            self._try(plan, build_method(plan.method, self.k, plan.settings))
        for given, method in self.others:
            plain = type(method).__dataclass_fields__
            own = {k: v for k, v in dataclasses.asdict(method).items() if v != plain[k].default}
            passes = GRADIENT * getattr(method, "max_iteration", 0) / len(self.judge.validation)
            name = given if isinstance(given, str) else name_of(method)
            self._try(Plan(name, own, passes), method)

    def _try(self, plan: Plan, method: Method) -> None:
        candidate, meter = Candidate(plan.method, plan.settings), self.judge.meter
        batches, left = len(self.judge.validation), self.budget - self.spent - 1
        if plan.needs_gradient and self.judge.loss is None:
            return self._skip(candidate, "it needs a loss with a gradient")
        if plan.passes > left:
            needed = f": it needs {math.ceil(plan.passes + 1)} passes" if plan.passes else ""
            return self._skip(candidate, f"over budget{needed}")
        before = meter.batches
        meter.limit = before + left * batches
        try:
            with meter.showing(f"{plan.method}, batches", plan.passes * batches or None):
                selection = self.saved.select(method)
        except OverBudget:
            return self._skip(candidate, "over budget: it was stopped")
        except (FloatingPointError, RuntimeError) as error:  # the model may have no gradient
            return self._skip(candidate, f"it failed: {str(error).splitlines()[0]}")
        finally:
            meter.limit = math.inf
            self._spend((meter.batches - before) / batches)
        self._measure(candidate, selection, method.batchnorm)

    def _skip(self, candidate: Candidate, reason: str) -> None:
        candidate.skipped = reason
        self.candidates.append(candidate)

    def _spend(self, passes: float) -> None:
        self.spent += passes
        self.advance(passes)

    def _measure(self, candidate: Candidate, selection: Selection, policy: str | None) -> None:
        judge, c = self.judge, np.asarray(selection.coefficients, float)
        candidate.coefficients = c.tolist()
        candidate.window = round(float(1 + 2 * c @ np.arange(self.k)[::-1]), 3)
        mean = self.saved.mean(selection, policy)
        with judge.meter.showing(f"{candidate.method}, batches", len(judge.validation)):
            value = judge.mean(self.saved.values(mean, judge.validation), judge.validation)
        self._spend(1)
        if not math.isfinite(value):
            return self._skip(candidate, f"its {judge.measure} is not finite")
        candidate.choosing = value
        self.candidates.append(candidate)
        leader = self.leaders.get(candidate.method)
        if leader is None or self._badness(candidate) < self._badness(leader[0]):
            self.leaders[candidate.method] = candidate, mean

    def _badness(self, candidate: Candidate) -> float:
        return math.inf if candidate.choosing is None else self.judge.sign * candidate.choosing

    def _report(self) -> None:
        batches, last = self.judge.held_out, None
        for candidate, mean in self.leaders.values():
            values = self.saved.values(mean, batches)
            if not np.isfinite(values).all():
                raise ValueError(
                    f"the held-out {self.judge.measure} of {candidate.label} is not finite"
                )
            candidate.held_out = self.judge.mean(values, batches)
            if last is None:
                last = values
                continue
            difference, low, high = paired_interval(values - last, self.judge.shares(batches))
            candidate.difference, candidate.interval = difference, (low, high)

    def _verdict(self, chosen: Candidate) -> Verdict:
        sign = self.judge.sign
        if chosen.difference is None or chosen.interval is None or sign * chosen.difference >= 0:
            return "none"
        return "better" if all(sign * end < 0 for end in chosen.interval) else "unclear"

    def _recipe(self, chosen: Candidate, mean: Mean) -> Recipe:
        pair = {"result": chosen, "last": self.candidates[0]}
        losses = {name: one.held_out for name, one in pair.items() if one.held_out is not None}
        settings = chosen.settings | {"batchnorm": self.saved.policy, "seed": self.saved.seed}
        measured = f"held-out {self.judge.measure}"
        return Recipe(
            mean, np.array(chosen.coefficients), chosen.method, settings, losses, measured
        )
