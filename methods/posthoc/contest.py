"""`compare`: which model to use, of the checkpoints and their averages."""

import dataclasses
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ..checkpoints.series import Inputs, Series, open_series
from ..core.kinds import Method
from ..core.progress import say
from ..objectives.spec import ObjectiveSpec, only_objective
from .candidates import (
    FIXED_RULES,
    LARGE_POOL,
    LEARNED,
    MOST_CANDIDATES,
    Candidate,
    Plan,
    fixed_rules,
    learned,
)
from .comparison import Comparison, conclude, start_race
from .evaluator import GRADIENT, OverBudget
from .fitting import NeedsGradient
from .race import Entrant
from .result import Output
from .saved_run import SavedRun, build_method, name_of, require_one_run, require_order

BUDGET, BUDGET_FOR_NAMED = 12, 64  # in passes over the choosing batches
COMMAND_RUNS = 8
LEARNING_SHARE = 0.25  # of the budget, for the selectors that nobody named
EMA_CANDIDATES = 6
BASELINES_IN_BUDGET = 3  # each further one adds its cost to a default budget


def compare(
    checkpoints: Inputs | Series,
    methods: Sequence[str | Method] | None = None,
    *,
    budget: float | None = None,
    k: int | None = None,
    ema: bool = False,
    at_steps: Sequence[float] | None = None,
    lora_rank: int | None = None,
    seed: int = 0,
    accept_unclear: bool = False,
    output: str | Path | None = None,
    force: bool = False,
    hashes: bool = True,
    **objective: Any,
) -> Comparison:
    """Find the best model that a run's checkpoints can make, and test it against what you have.

    Candidates race on one half of the data. The winner is recommended only if the other half shows
    it to be better than every baseline: the last checkpoint, the same with BatchNorm recomputed, a
    stored EMA, and the checkpoint that the trainer kept as its best.

    Args:
        checkpoints: A folder, a glob, `hf://ORG/NAME@GLOB`, or paths or state dicts, oldest first.
        methods: The only methods to try: names, `name:key=value` or objects. The best of each is
            then reported.
        budget: Passes over the choosing half, reporting included. By default it is 12, or 64 if
            `methods` are named. For a command, it is the number of runs, and 8 by default.
            Each baseline beyond the third adds its cost to those defaults.
        k: How many of the newest checkpoints to use. By default, all.
        ema: Whether to use only the EMA weights that the trainer stored.
        at_steps: When each checkpoint was saved, if the files don't say.
        lora_rank: The rank to give an averaged adapter. By default, it is exact.
        seed: Decides the sample of the data, its halves, and the selectors' random numbers.
        accept_unclear: Whether to recommend a winner whose lead is within the noise.
        output: Where to write the recommended model. Most formats are then streamed.
        force: Whether `output` may replace a file that is no earlier average.
        hashes: Whether the manifest gets the SHA-256 of the inputs and the output.
        **objective: What to measure on, as `model`, `batches`, `loss` and the other fields of
            `sewa.methods.objectives.ObjectiveSpec`.

    Returns:
        The comparison. Its `best` is None if a baseline is recommended.
    """
    spec, destination = only_objective(objective, "compare"), Output(output, force, hashes)
    series = open_series(checkpoints, k, ema, at_steps)
    destination.check(series, spec.sources)
    named = [methods] if isinstance(methods, str | Method) else list(methods or ())
    contest = contest_for(spec)(series, spec, named, budget, seed, lora_rank)
    comparison = contest.run(accept_unclear)
    if output is not None or comparison.best:
        destination.deliver(comparison.result)
    return comparison


def contest_for(spec: ObjectiveSpec) -> "type[Contest]":
    """The kind of contest that suits an objective."""
    return CommandContest if spec.command else ModelContest


class Contest(ABC):
    """One call of `compare`: it enters the candidates, and spends the budget on them."""

    def __init__(
        self,
        series: Series,
        spec: ObjectiveSpec,
        methods: Sequence[str | Method],
        budget: float | None,
        seed: int,
        lora_rank: int | None,
    ) -> None:
        self.started, self.series, self.k = time.perf_counter(), series, len(series)
        if self.k < 2:
            raise ValueError(
                f"comparing needs several checkpoints, and there is only {series.name(0)}"
            )
        if not spec.can_measure:
            raise ValueError(
                "comparing needs an objective: a model, batches and a loss, or a command"
            )
        self.is_named = bool(methods)
        if budget is not None and not 2 <= budget < math.inf:
            raise ValueError(f"the budget must be at least 2 passes, but is {budget}")
        if methods:
            require_order(series)
        else:
            require_one_run(series, [])

        self.families = [m for m in methods if isinstance(m, str) and m in FIXED_RULES + LEARNED]
        self.others = [(m, build_method(m, self.k, {})) for m in methods if m not in self.families]
        self.saved = SavedRun(series, spec, seed, lora_rank)
        self.race = start_race(self.saved)
        self.baselines = self.saved.baselines()
        further = max(0, len(self.baselines) - BASELINES_IN_BUDGET)
        self.budget = self._default_budget(further) if budget is None else budget

    def run(self, accept_unclear: bool) -> Comparison:
        """Race the candidates, and test the winner."""
        race, meter = self.race, self.race.evaluator.meter
        for name, choice in self.baselines.items():
            race.enter(Candidate(name, description=choice.description, is_baseline=True), choice)
        self._announce()
        with meter.showing(*self._work):
            for entrant in race.baselines:
                race.score(entrant)
            self._try_challengers()
            race.require_a_difference()
            reported = self._best_of_each_method() if self.is_named else []
            return conclude(race, reported, self.budget, self.started, accept_unclear)

    @abstractmethod
    def _default_budget(self, further_baselines: int) -> float: ...

    @property
    @abstractmethod
    def _allowance(self) -> float:
        """The batches that are left for choosing."""

    @property
    @abstractmethod
    def _work(self) -> tuple[str, float]:
        """What the progress bar counts, and how many there are."""

    @abstractmethod
    def _announce(self) -> None:
        """Tell the user what is about to be done."""

    @abstractmethod
    def _try_challengers(self) -> None:
        """Enter and score them, within the allowance."""

    def _best_of_each_method(self) -> list[Entrant]:
        best = {}
        for entrant in sorted(self.race.challengers, key=self.race.badness):
            best.setdefault(entrant.candidate.method, entrant)
        return list(best.values())

    def _enter_fixed(self) -> list[Entrant]:
        plans = [
            p
            for p in fixed_rules(self.series.steps)
            if not self.is_named or p.method in self.families
        ]
        has_ema = self.series.newest.has_ema and not self.series.ema
        has_ema = has_ema and all(self.series.checkpoint(i).has_ema for i in range(self.k))
        of_the_ema = [plan for plan in plans if plan.method == "latest"][:EMA_CANDIDATES]
        wanted = [(plan, False) for plan in plans]
        if has_ema:  # they go in early, where the limit doesn't cut them
            wanted[len(of_the_ema) : len(of_the_ema)] = [(plan, True) for plan in of_the_ema]

        entrants = []
        for plan, ema in wanted:
            choice = self.saved.choose(build_method(plan.method, self.k, plan.settings))
            if ema:
                choice = replace(choice, series=self.saved.ema_series)
            is_new = self.is_named or not self.race.has(choice)
            if is_new and len(entrants) < MOST_CANDIDATES:
                settings = plan.settings | {"ema": True} if ema else plan.settings
                entrants.append(self.race.enter(Candidate(plan.method, settings), choice))
        return entrants

    def _enter_named(self) -> list[Entrant]:
        entrants = []
        for given, method in self.others:
            defaults = {entry.name: entry.default for entry in dataclasses.fields(method)}
            settings = {key: v for key, v in asdict(method).items() if v != defaults[key]}
            batches = (
                GRADIENT * getattr(method, "max_iteration", 0) if method.needs_objective else 0
            )
            entrants += self._fit(Plan(name_of(given), settings, batches), method)
        return entrants

    def _fit(self, plan: Plan, method: Method) -> list[Entrant]:
        """Let a method select within the budget. It gives one entrant, or none if it is skipped."""
        race, meter = self.race, self.race.evaluator.meter
        candidate, left = Candidate(plan.method, plan.settings), self._allowance - race.size
        if method.needs_objective and self.saved.in_model is None:
            race.skip(candidate, "it needs a model and batches")
            return []
        if plan.batches and plan.batches > left:
            needed = math.ceil(self.budget + (plan.batches - left) / race.size)
            race.skip(candidate, f"over budget: it needs --budget {needed}")
            return []

        before = meter.batches
        meter.limit = before + left
        try:
            return [race.enter(candidate, self.saved.choose(method))]
        except OverBudget:
            race.skip(candidate, "over budget: it was stopped")
        except NeedsGradient:
            race.skip(candidate, "it needs a loss with a gradient")
        except (FloatingPointError, RuntimeError) as error:  # the model may have no gradient
            race.skip(candidate, f"it failed: {str(error).splitlines()[0]}")
        finally:
            meter.limit = math.inf
            race.spent += meter.batches - before
        return []


class ModelContest(Contest):
    """With a model and batches, candidates race on a part of the data. The budget is in passes."""

    def _default_budget(self, further_baselines: int) -> float:
        usual = BUDGET_FOR_NAMED if self.is_named else BUDGET
        return usual + 2 * further_baselines  # each is scored on both halves

    @property
    def _allowance(self) -> float:
        reported = len(self.race.baselines) + max(1, len(self.families) + len(self.others))
        return (self.budget - reported) * self.race.size - self.race.spent

    @property
    def _work(self) -> tuple[str, float]:
        return "comparing, batches", self.budget * self.race.size

    def _announce(self) -> None:
        """Look at the last checkpoint, and from that say how long the rest will take."""
        race, evaluator = self.race, self.race.evaluator
        assert self.saved.in_model is not None
        self.series.keep_in_memory(self.saved.in_model.changing)
        last = race.entrants[0]
        evaluator.inspect(race.mean(last), strict=True)
        race.spent += evaluator.meter.batches
        race.score(last, 1)  # the first batch also pays for warming up
        before = evaluator.meter.seconds
        race.score(last, 2)
        seconds = (evaluator.meter.seconds - before or before) * self.budget * race.size
        duration = f"{seconds:.0f} s" if seconds < 100 else f"{seconds / 60:.0f} min"
        say(
            f"{self.k} checkpoints. Choosing on {race.size} batches and testing on "
            f"{len(evaluator.held_out)} others, in up to {self.budget:g} passes: about {duration} "
            "in the model."
        )

    def _try_challengers(self) -> None:
        race = self.race
        entrants = self._enter_named() + self._enter_learned() + self._enter_fixed()
        if self.is_named:  # each method needs a best of its own
            methods = dict.fromkeys(entrant.candidate.method for entrant in entrants)
            groups = [[e for e in entrants if e.candidate.method == m] for m in methods]
        else:
            groups = [entrants]
        for position, group in enumerate(groups):
            share = len(group) / sum(len(later) for later in groups[position:])
            # However small the budget, one candidate is scored in full.
            race.halve(group, max(share * self._allowance, race.size))

    def _enter_learned(self) -> list[Entrant]:
        entrants, left = [], LEARNING_SHARE * self.budget * self.race.size
        for plan in learned(self.k, self.race.size):
            can_choose = self.k >= LARGE_POOL and self.saved.spec.loss is not None
            is_affordable = not self.is_named and can_choose and plan.batches <= left
            if plan.method in self.families or is_affordable:
                left -= plan.batches
                entrants += self._fit(plan, build_method(plan.method, self.k, plan.settings))
        return entrants


class CommandContest(Contest):
    """A command's score can't be split, so a few candidates are tried. The budget is in runs."""

    def _default_budget(self, further_baselines: int) -> float:
        return COMMAND_RUNS + further_baselines

    @property
    def _allowance(self) -> float:
        return self.budget - self.race.spent

    @property
    def _work(self) -> tuple[str, float]:
        # The baselines and the winner are held out beyond the budget.
        reporting = (len(self.race.baselines) + 1) * len(self.race.evaluator.held_out)
        return "comparing, runs", self.budget + reporting

    def _announce(self) -> None:
        way = "Higher" if self.race.evaluator.sign < 0 else "Lower"
        runs = f"up to {self.budget:g} runs to choose among them"
        say(f"{self.k} checkpoints, and {runs}. {way} scores are better.")

    def _try_challengers(self) -> None:
        named, fixed = self._enter_named(), self._enter_fixed()
        windows = [e for e in fixed if e.candidate.method == "latest"] or fixed
        blends = [e for e in fixed if e.candidate.method == "blend"]
        earlier = [
            e for e in fixed if e.candidate.method == "earlier" and e.candidate.settings["K"] > 1
        ]
        coarse = named + windows[:1] + windows[len(windows) // 2 :][:1] + blends[1:2] + earlier[1:2]
        self.race.search(named + fixed, coarse, max(1, int(self._allowance)))
