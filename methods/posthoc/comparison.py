"""`compare`: which model to use, of the checkpoints and their averages."""

import dataclasses
import math
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ..checkpoints.outputs import MARK
from ..checkpoints.series import Inputs, Series, open_series
from ..checkpoints.writing import relative_path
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
from .evaluator import GRADIENT, OverBudget
from .fitting import NeedsGradient
from .race import Entrant, Race, Verdict
from .result import Output, Result
from .saved_run import (
    BASELINES,
    RECOMPUTED,
    SavedRun,
    build_method,
    name_of,
    require_one_run,
    require_order,
)

BUDGET, BUDGET_FOR_NAMED, COMMAND_RUNS = 12, 64, 8  # in passes over the choosing batches
LEARNING_SHARE = 0.25  # of the budget, for the selectors that nobody named
EMA_CANDIDATES = 6


@dataclass
class Comparison:
    """What `compare` or `soup` found.

    Attributes:
        measure: What the numbers are, such as "loss".
        higher_is_better: Their direction.
        checkpoints: The inputs' names.
        steps: When each was saved.
        unit: What `steps` count: "step", "epoch" or "checkpoint".
        batches: How many there were for "choosing", and how many "held_out".
        budget: The passes over the choosing batches that were allowed. A soup has no limit.
        spent: Those that were taken, reporting included.
        seconds: The time in "all", and the part of it in the "model".
        candidates: All that were considered. The first is the last checkpoint, as it was saved.
        baseline: The best of the models that the user had.
        leader: The best of the others on the choosing batches.
        chosen: The best of all on the choosing batches.
        verdict: "better" if the leader beats every baseline on the held-out batches, by a
            one-sided test at 5%. It is "unclear" if it is ahead within the noise, "none" if it is
            not ahead, and "untested" if a command scores it best, which allows no test.
        accepts_unclear: Whether the user asked for the leader even if its lead is unclear.
    """

    measure: str
    higher_is_better: bool
    checkpoints: list[str]
    steps: list[float]
    unit: str
    batches: dict[str, int]
    budget: float | None
    spent: float
    seconds: dict[str, float]
    candidates: list[Candidate]
    baseline: Candidate
    leader: Candidate
    chosen: Candidate
    verdict: Verdict
    accepts_unclear: bool
    _race: Race = field(repr=False)

    @property
    def table(self) -> list[Candidate]:
        """The candidates that were measured on the held-out batches."""
        return [candidate for candidate in self.candidates if candidate.held_out is not None]

    @property
    def recommended(self) -> Candidate:
        """The leader if it was shown to be better, and otherwise the baseline."""
        is_accepted = self.verdict == "unclear" and self.accepts_unclear
        return (
            self.leader if self.verdict in ("better", "untested") or is_accepted else self.baseline
        )

    @cached_property
    def result(self) -> Result:
        """The recommended model, whether it is an average or the baseline."""
        candidate, race = self.recommended, self._race
        entrant = next(entrant for entrant in race.entrants if entrant.candidate is candidate)
        mean, coefficients = race.mean(entrant, final=True), entrant.choice.selection.coefficients
        result = Result(race.run, mean, coefficients, candidate.method, dict(candidate.settings))
        kind = "held_out" if self.batches["held_out"] else "choosing"
        result.losses = {
            "result": getattr(candidate, kind),
            "last": getattr(self.candidates[0], kind),
        }
        result.measured = f"held-out {self.measure}" if self.batches["held_out"] else self.measure
        result.baseline = self.baseline.description, getattr(self.baseline, kind)
        result.comparison = self
        return result

    @property
    def best(self) -> Result | None:
        """The recommended model, or None if that is the baseline."""
        return None if self.recommended is self.baseline else self.result

    @property
    def summary(self) -> str:
        """One sentence: what to use, how much it gains, and how sure that is."""
        leader, baseline = self.leader, self.baseline.description
        winner = f"the {leader.description.removeprefix('the ')}"
        kind = "held_out" if self.batches["held_out"] else "choosing"
        value, before = getattr(leader, kind), getattr(self.baseline, kind)
        if self.verdict == "none":
            reason = "nothing else that was tried is better"
            is_behind = value is not None and (value < before) == self.higher_is_better
            if self.chosen is leader and is_behind:
                numbers = f"{value:.5g} against {before:.5g}"
                reason = f"{winner} led in the race, but not on the held-out data ({numbers})"
            return f"{self._keep} {baseline}: {reason}{self._part_of_batchnorm()}."

        measure = f"held-out {self.measure}" if self.batches["held_out"] else self.measure
        numbers = f"its {measure} is {value:.5g} against {before:.5g}"
        gain = f"a gain of {abs(value - before):.3g}"
        if leader.gain_interval:
            low, high = leader.gain_interval
            gain += f" (95% interval {low:.3g} to {high:.3g})"
        sureness = {
            "better": "that a one-sided test at 5% confirms",
            "unclear": "that is within the noise",
            "untested": "that is untested, since one number allows no test",
        }[self.verdict]
        if self.recommended is self.baseline:
            reason = f"{winner} is ahead, as {numbers}, but with {gain} {sureness}"
            return f"{self._keep} {baseline}: {reason}."
        sentence = f"Use {winner}: {numbers} for {baseline}, {gain} {sureness}"
        return sentence + self._part_of_batchnorm() + "."

    @property
    def _keep(self) -> str:
        return "Keep" if self.baseline is self.candidates[0] else "Use"

    def _part_of_batchnorm(self) -> str:
        saved, recomputed = self.candidates[0].held_out, self.baseline.held_out
        if self.baseline.method != RECOMPUTED or saved is None or recomputed is None:
            return ""
        return f"; recomputing BatchNorm alone takes it from {saved:.5g} to {recomputed:.5g}"

    def as_json(self, relative_to: Path | None = None) -> dict[str, Any]:
        """All of its numbers.

        Args:
            relative_to: A folder from which the checkpoints' paths are given.

        Returns:
            What `--json` writes.
        """
        content: dict[str, Any] = {"format": 1, "about": MARK}
        for name in (entry.name for entry in dataclasses.fields(self) if entry.repr):
            content[name] = getattr(self, name)
        content["candidates"] = [{"label": c.label, **asdict(c)} for c in self.candidates]
        for name in ("baseline", "leader", "chosen", "recommended"):
            content[name] = getattr(self, name).label
        if relative_to is not None:
            content["checkpoints"] = [
                relative_path(source.path, relative_to) if source.path else source.name
                for source in self._race.run.series.sources
            ]
        return content

    def save(self, path: str | Path, *, force: bool = False, hashes: bool = True) -> dict[str, Any]:
        """Write the recommended model in the inputs' format, with the table in its manifest.

        Args:
            path: A file, or a folder if the inputs are folders.
            force: Whether to replace a file that is no earlier average. An input never is.
            hashes: Whether the manifest gets the SHA-256 of the inputs and the output.

        Returns:
            The manifest.
        """
        return self.result.save(path, force=force, hashes=hashes)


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
    it to be better than the last checkpoint, the same with BatchNorm recomputed, and a stored EMA.

    Args:
        checkpoints: A folder, a glob, `hf://ORG/NAME@GLOB`, or paths or state dicts, oldest first.
        methods: The only methods to try: names, `name:key=value` or objects. The best of each is
            then reported.
        budget: Passes over the choosing half, reporting included. By default it is 12, or 64 if
            `methods` are named. For a command, it is the number of runs, and 8 by default.
        k: How many of the newest checkpoints to use. By default, all.
        ema: Whether to use only the EMA weights that the trainer stored.
        at_steps: When each checkpoint was saved, if the files don't say.
        lora_rank: The rank to give an averaged adapter. By default, it is exact.
        seed: Decides the sample of the data, its halves, and the selectors' random numbers.
        accept_unclear: Whether to recommend a winner whose lead is within the noise.
        output: Where to write the recommended model. It is then never in memory as a whole.
        force: Whether `output` may replace a file that is no earlier average.
        hashes: Whether the manifest gets the SHA-256 of the inputs and the output.
        **objective: What to measure on, as `model`, `batches`, `loss` and the other fields of
            `sewa.methods.objectives.ObjectiveSpec`.

    Returns:
        The comparison. Its `best` is None unless an average is recommended.
    """
    spec, destination = only_objective(objective, "compare"), Output(output, force, hashes)
    series = open_series(checkpoints, k, ema, at_steps)
    destination.check(series, spec.sources)
    named = [methods] if isinstance(methods, str | Method) else list(methods or ())
    contest = Contest(series, spec, named, budget, seed, lora_rank)
    comparison = contest.run(accept_unclear)
    if output is not None or comparison.best:
        destination.deliver(comparison.result)
    return comparison


class Contest:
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
        if budget is None:
            budget = BUDGET_FOR_NAMED if methods else BUDGET
            budget = COMMAND_RUNS if spec.command else budget
        if not 2 <= budget < math.inf:
            raise ValueError(f"the budget must be at least 2 passes, but is {budget}")
        if methods:
            require_order(series)
        else:
            require_one_run(series, [])

        self.budget, self.is_named = budget, bool(methods)
        self.families = [m for m in methods if isinstance(m, str) and m in FIXED_RULES + LEARNED]
        self.others = [(m, build_method(m, self.k, {})) for m in methods if m not in self.families]
        self.saved = SavedRun(series, spec, seed, lora_rank)
        self.race = start_race(self.saved)

    def run(self, accept_unclear: bool) -> Comparison:
        """Race the candidates, and test the winner."""
        race, meter = self.race, self.race.evaluator.meter
        for name, choice in self.saved.baselines().items():
            entrant = race.enter(Candidate(name, is_baseline=True), choice)
            if name == RECOMPUTED:
                entrant.candidate.description = BASELINES[name]
        self._announce()
        what, total = "comparing, batches", self.budget * race.size
        if self.saved.spec.command:  # the baselines and the winner are held out beyond the budget
            what = "comparing, runs"
            total += (len(race.baselines) + 1) * len(race.evaluator.held_out)
        with meter.showing(what, total):
            for entrant in race.baselines:
                race.score(entrant)
            if self.saved.spec.command:
                self._search()
            else:
                self._race()
            race.require_a_difference()
            reported = self._best_of_each_method() if self.is_named else []
            return conclude(race, reported, self.budget, self.started, accept_unclear)

    def _announce(self) -> None:
        """Look at the last checkpoint, and from that say how long the rest will take."""
        race, evaluator = self.race, self.race.evaluator
        if self.saved.in_model is None:
            way = "Higher" if evaluator.sign < 0 else "Lower"
            runs = f"up to {self.budget:g} runs to choose among them"
            say(f"{self.k} checkpoints, and {runs}. {way} scores are better.")
            return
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

    @property
    def _allowance(self) -> float:
        """The batches that are left, once the reporting is paid for."""
        reported = len(self.race.baselines) + max(1, len(self.families) + len(self.others))
        if not self.race.evaluator.held_out or self.saved.spec.command:
            reported = 0
        return (self.budget - reported) * self.race.size - self.race.spent

    def _race(self) -> None:
        race = self.race
        entrants = self._enter_named() + self._enter_learned() + self._enter_fixed()
        if self.is_named:  # each method needs a best of its own
            groups = [
                [e for e in entrants if e.candidate.method == m] for m in self._methods(entrants)
            ]
        else:
            groups = [entrants]
        for position, group in enumerate(groups):
            share = len(group) / sum(len(later) for later in groups[position:])
            # However small the budget, one candidate is scored in full.
            race.halve(group, max(share * self._allowance, race.size))

    def _search(self) -> None:
        named, fixed = self._enter_named(), self._enter_fixed()
        windows = [e for e in fixed if e.candidate.method == "latest"] or fixed
        blends = [e for e in fixed if e.candidate.method == "blend"]
        earlier = [
            e for e in fixed if e.candidate.method == "earlier" and e.candidate.settings["K"] > 1
        ]
        coarse = named + windows[:1] + windows[len(windows) // 2 :][:1] + blends[1:2] + earlier[1:2]
        self.race.search(named + fixed, coarse, max(1, int(self._allowance)))

    @staticmethod
    def _methods(entrants: list[Entrant]) -> list[str]:
        return list(dict.fromkeys(entrant.candidate.method for entrant in entrants))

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
            choice = replace(
                self.saved.choose(build_method(plan.method, self.k, plan.settings)), ema=ema
            )
            is_new = self.is_named or not self.race.has(choice)
            if is_new and len(entrants) < MOST_CANDIDATES:
                settings = plan.settings | {"ema": True} if ema else plan.settings
                entrants.append(self.race.enter(Candidate(plan.method, settings), choice))
        return entrants

    def _enter_learned(self) -> list[Entrant]:
        entrants, left = [], LEARNING_SHARE * self.budget * self.race.size
        for plan in learned(self.k, self.race.size):
            can_choose = self.k >= LARGE_POOL and self.saved.spec.loss is not None
            is_affordable = not self.is_named and can_choose and plan.batches <= left
            if plan.method in self.families or is_affordable:
                left -= plan.batches
                entrants += self._fit(plan, build_method(plan.method, self.k, plan.settings))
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


def start_race(run: SavedRun) -> Race:
    """A race on one half of a run's data, with the other held out."""
    assert run.evaluator is not None
    run.evaluator.hold_out()
    return Race(run, run.evaluator)


def conclude(
    race: Race, reported: list[Entrant], budget: float | None, started: float, accept_unclear: bool
) -> Comparison:
    """Test a race's winner, and gather all that was found. `started` is by `perf_counter`."""
    leader, baseline, verdict = race.decide(reported)
    evaluator, series = race.evaluator, race.run.series
    # The earliest wins a tie, which is a baseline.
    chosen = min([*race.baselines, leader], key=race.badness)
    return Comparison(
        measure=evaluator.measure,
        higher_is_better=evaluator.sign < 0,
        checkpoints=[source.name for source in series.sources],
        steps=series.steps.tolist(),
        unit=series.unit,
        batches={"choosing": len(evaluator.validation), "held_out": len(evaluator.held_out)},
        budget=budget,
        spent=round(race.spent / race.size, 2),
        seconds={"all": time.perf_counter() - started, "model": evaluator.meter.seconds},
        candidates=race.candidates,
        baseline=baseline.candidate,
        leader=leader.candidate,
        chosen=chosen.candidate,
        verdict=verdict,
        accepts_unclear=accept_unclear,
        _race=race,
    )
