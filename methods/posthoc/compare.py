"""`compare`: which model to use, of the checkpoints and their averages."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from ..checkpoints.series import Inputs, Series, open_series
from ..core.kinds import Method
from ..core.progress import say
from .candidates import FIXED_RULES, LEARNED, Candidate, fixed_rules, learned
from .comparison import Comparison, conclude
from .evaluator import GRADIENT, OverBudget
from .fitting import NeedsGradient
from .options import require_known, split_keywords
from .race import Race
from .saved_run import SavedRun, build_method, name_of, require_one_run

BUDGET = 12  # in passes over the choosing batches
BUDGET_FOR_NAMED = 64
COMMAND_RUNS = 8
LEARNING_SHARE = 0.25  # of the budget, for the selectors that nobody named
LARGE_POOL = 20  # with fewer checkpoints, a selector has little to choose
MOST_CANDIDATES = 40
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
    **keywords: Any,
) -> Comparison:
    """Find the best model that a run's checkpoints can make, and test it against what you have.

    Candidates race on one half of the data. The winner is recommended if it is ahead of every
    baseline on the other half too. The baselines are the last checkpoint, those that the trainer
    kept as its best, and every further set of weights in them, such as an EMA.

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
        **keywords: The fields of `Options`, such as `output`, and those of `ObjectiveSpec`, such as
            `model`, `batches` and `loss`.

    Returns:
        The comparison. Its `best` is None if a baseline is recommended.
    """
    options, spec, others = split_keywords(keywords)
    require_known(others, (), "compare")
    named = [methods] if isinstance(methods, str | Method) else list(methods or ())
    series = open_series(checkpoints, k, ema, at_steps)
    comparison = Search(SavedRun(series, spec, options), named, budget).run()
    if options.output is not None or comparison.best:
        comparison.result._deliver()
    return comparison


class Search:
    """One call of `compare`: it enters the candidates, and spends the budget on them.

    With a model, the budget is in passes, and candidates race on a part of the data. A command
    always scores all of its data, so its budget is in runs, and only a few candidates are tried.
    """

    def __init__(
        self, saved: SavedRun, methods: Sequence[str | Method] = (), budget: float | None = None
    ) -> None:
        self.saved = saved
        self.series = saved.series
        self.k = len(self.series)
        if self.k < 2:
            only = self.series.name(0)
            raise ValueError(f"comparing needs several checkpoints, and there is only {only}")
        if saved.evaluator is None:
            raise ValueError(
                "comparing needs an objective: a model, batches and a loss, or a command"
            )
        if budget is not None and not 2 <= budget < math.inf:
            raise ValueError(f"the budget must be at least 2 passes, but is {budget}")
        require_one_run(self.series, range(self.k) if self.series.template.is_remote else ())

        self.is_named = bool(methods)
        self.families = [m for m in methods if isinstance(m, str) and m in FIXED_RULES + LEARNED]
        self.others = [(m, build_method(m, self.k, {})) for m in methods if m not in self.families]
        self.race = Race(saved)
        further = max(0, len(self.race.baselines) - BASELINES_IN_BUDGET)
        if saved.in_model:  # each baseline is scored on both halves
            self.budget = budget or (BUDGET_FOR_NAMED if methods else BUDGET) + 2 * further
        else:
            self.budget = budget or COMMAND_RUNS + further

    def run(self) -> Comparison:
        """Race the candidates, and test the winner."""
        race = self.race
        if self.saved.in_model:
            self._look_at_the_last()
            work = "comparing, batches", self.budget * race.size
        else:
            say(f"{self.k} checkpoints, and up to {self.budget:g} runs to choose among them.")
            work = "comparing, runs", None
        with race.evaluator.meter.showing(*work):
            for baseline in race.baselines:
                race.score(baseline)
            if self.saved.in_model:
                self._race_on_parts()
            else:
                self._try_a_few()
            best_of_each = {}
            for candidate in sorted(race.challengers, key=race.badness):
                best_of_each.setdefault(candidate.method, candidate)
            reported = list(best_of_each.values()) if self.is_named else []
            return conclude(race, reported, self.budget)

    @property
    def _allowance(self) -> float:
        """The batches that are left for choosing."""
        reported = len(self.race.baselines) + max(1, len(self.families) + len(self.others))
        return (self.budget - reported) * self.race.size - self.race.spent

    def _look_at_the_last(self) -> None:
        """Check the data against the last checkpoint, and say how long the rest will take."""
        race = self.race
        evaluator = self.saved.in_model
        assert evaluator is not None
        self.series.keep_in_memory(evaluator.changing)
        last = race.candidates[0]
        evaluator.inspect(race.mean(last), strict=True)
        race.spent = evaluator.meter.batches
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

    def _race_on_parts(self) -> None:
        candidates = self._enter_named() + self._enter_learned() + self._enter_fixed()
        groups = [candidates]
        if self.is_named:  # each method needs a best of its own
            methods = dict.fromkeys(candidate.method for candidate in candidates)
            groups = [[c for c in candidates if c.method == method] for method in methods]
        for position, group in enumerate(groups):
            share = len(group) / sum(len(later) for later in groups[position:])
            # However small the budget, one candidate is scored in full.
            self.race.halve(group, max(share * self._allowance, self.race.size))

    def _try_a_few(self) -> None:
        named = self._enter_named()
        fixed = self._enter_fixed()
        windows = [c for c in fixed if c.method == "latest"] or fixed
        blends = [c for c in fixed if c.method == "blend"]
        earlier = [c for c in fixed if c.method == "earlier" and c.settings["K"] > 1]
        coarse = named + windows[:1] + windows[len(windows) // 2 :][:1] + blends[1:2] + earlier[1:2]
        runs = max(1, int(self.budget) - len(self.race.baselines))
        self.race.search(named + fixed, coarse, runs)

    def _enter_fixed(self) -> list[Candidate]:
        rules = list(fixed_rules(self.series.steps))
        rules = [rule for rule in rules if not self.is_named or rule.method in self.families]
        for rule in rules:
            self.saved.choose(rule, build_method(rule.method, self.k, rule.settings))

        ema = self.series.newest.ema
        if ema != self.series.weight_set and ema in self.series.shared_versions():
            of_the_ema = self.series.reading(ema)
            windows = [rule for rule in rules if rule.method == "latest"][:EMA_CANDIDATES]
            rules[len(windows) : len(windows)] = [  # early, where the limit doesn't cut them
                Candidate("latest", one.settings | {"ema": True}).made_of(of_the_ema, one.selection)
                for one in windows
            ]
        entered = []
        for rule in rules:
            if (self.is_named or not self.race.has(rule)) and len(entered) < MOST_CANDIDATES:
                entered.append(self.race.enter(rule))
        return entered

    def _enter_named(self) -> list[Candidate]:
        entered = []
        for given, method in self.others:
            defaults = {entry.name: entry.default for entry in dataclasses.fields(method)}
            settings = {k: v for k, v in dataclasses.asdict(method).items() if v != defaults[k]}
            iterations = getattr(method, "max_iteration", 0) if method.needs_objective else 0
            entered += self._fit(Candidate(name_of(given), settings), method, GRADIENT * iterations)
        return entered

    def _enter_learned(self) -> list[Candidate]:
        entered = []
        left = LEARNING_SHARE * self.budget * self.race.size
        can_choose = self.k >= LARGE_POOL and self.saved.spec.loss is not None
        for candidate, cost in learned(self.k, self.race.size):
            is_affordable = not self.is_named and can_choose and cost <= left
            if candidate.method in self.families or is_affordable:
                left -= cost
                method = build_method(candidate.method, self.k, candidate.settings)
                entered += self._fit(candidate, method, cost)
        return entered

    def _fit(self, candidate: Candidate, method: Method, cost: int) -> list[Candidate]:
        """Let a method select, if the budget has its `cost`. Return the candidate or none."""
        race = self.race
        meter = race.evaluator.meter
        left = self._allowance - race.size
        if method.needs_objective and self.saved.in_model is None:
            race.skip(candidate, "it needs a model and batches")
            return []
        if cost and cost > left:
            needed = math.ceil(self.budget + (cost - left) / race.size)
            race.skip(candidate, f"over budget: it needs --budget {needed}")
            return []

        before = meter.batches
        meter.limit = before + left
        try:
            return [race.enter(self.saved.choose(candidate, method))]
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
