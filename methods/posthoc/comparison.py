"""What a race found: the numbers, the model to use, and one sentence that says why."""

import dataclasses
import time
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..checkpoints.outputs import MARK
from ..checkpoints.writing import relative_path
from .candidates import Candidate
from .race import Race, Verdict
from .result import Result
from .saved_run import RECOMPUTED


@dataclass
class Comparison:
    """What `compare` or `soup` found.

    Attributes:
        measure: What the numbers are, such as "loss".
        higher_is_better: Their direction.
        checkpoints: The inputs' names.
        steps: When each was saved.
        unit: What `steps` count: "step", "epoch", "checkpoint", or in a soup "model".
        batches: How many there were for "choosing", and how many "held_out".
        budget: The passes over the choosing batches that were allowed. A soup has no limit.
        spent: Those that were taken, reporting included.
        seconds: The time in "all", and the part of it in the "model".
        candidates: All that were considered. The first is the last checkpoint, as it was saved.
        baseline: The best of the models that the user had.
        leader: The best of the others on the choosing batches.
        chosen: The best of all on the choosing batches.
        verdict: "none" unless the leader is ahead of every baseline on both halves. Otherwise it is
            "better" if the 95% interval of each held-out gain lies above zero, "unclear" if not,
            and "untested" if a command gives one number, which allows no test.
        accepts_unclear: Whether the leader is recommended if its lead is unclear.
        are_means: Whether the inputs before the last are means of intervals.
        trainers_measure: What the trainer chose its best by, if a loss was measured in its place.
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
    are_means: bool
    trainers_measure: str
    _race: Race = field(repr=False)

    @property
    def table(self) -> list[Candidate]:
        """The candidates that were measured on the held-out batches."""
        return [candidate for candidate in self.candidates if candidate.held_out is not None]

    @property
    def recommended(self) -> Candidate:
        """The leader if it is most likely the best, and otherwise the baseline."""
        is_accepted = self.verdict == "unclear" and self.accepts_unclear
        return (
            self.leader if self.verdict in ("better", "untested") or is_accepted else self.baseline
        )

    @cached_property
    def result(self) -> Result:
        """The recommended model, whether it is an average or the baseline."""
        candidate = self.recommended
        result = Result(self._race.run, candidate, self._race.mean(candidate, final=True))
        result.losses = {"result": _held_out(candidate), "last": _held_out(self.candidates[0])}
        result.measured = f"held-out {self.measure}"
        result.baseline = self.baseline.description, _held_out(self.baseline)
        result.comparison = self
        return result

    @property
    def best(self) -> Result | None:
        """The recommended model, or None if that is the baseline."""
        return None if self.recommended is self.baseline else self.result

    @property
    def summary(self) -> str:
        """One sentence: what to use, how much it gains, and how sure that is."""
        sentence = self._recommendation()
        saved = _held_out(self.candidates[0])
        recomputed = _held_out(self.baseline)
        if self.baseline.method == RECOMPUTED:
            change = f"from {plain(saved, 5)} to {plain(recomputed, 5)}"
            sentence += f"; recomputing BatchNorm alone takes it {change}"
        if self.trainers_measure:
            sentence += (
                f"; this goes by the loss, whereas your trainer went by {self.trainers_measure}"
            )
        return sentence + "."

    def _recommendation(self) -> str:
        baseline = self.baseline.description
        winner = self.leader.description
        winner = winner if winner.startswith("the ") else f"the {winner}"
        keep = "Keep" if self.baseline is self.candidates[0] else "Use"
        value = _held_out(self.leader)
        before = _held_out(self.baseline)
        numbers = f"{plain(value, 5)} against {plain(before, 5)}"
        if self.verdict == "none":
            reason = "nothing else that was tried is better on both halves of the data"
            if self.chosen is self.leader and (value < before) == self.higher_is_better:
                reason = f"{winner} led in the race, but not on the held-out data ({numbers})"
            return f"{keep} {baseline}: {reason}"
        if self.recommended is self.baseline:
            return f"{keep} {baseline}: {winner} is likely better ({numbers}), but not confirmed"
        sureness = {
            "better": "is confirmed, since it is too large to be noise",
            "unclear": "is likely, since both halves of the data show it, but it could be noise",
            "untested": "is untested, since a single score allows no test",
        }[self.verdict]
        return (
            f"Use {winner}: its held-out {self.measure} is {numbers} for {baseline}, and the gain "
            f"of {plain(abs(value - before), 3)} {sureness}"
        )

    def as_json(self, relative_to: Path | None = None) -> dict[str, Any]:
        """Return what `--json` writes, with the checkpoints' paths `relative_to` a folder."""
        content: dict[str, Any] = {"format": 1, "about": MARK}
        for name in (entry.name for entry in dataclasses.fields(self) if entry.repr):
            content[name] = getattr(self, name)
        content["candidates"] = [candidate.as_json() for candidate in self.candidates]
        for name in ("baseline", "leader", "chosen", "recommended"):
            content[name] = getattr(self, name).label
        if relative_to is not None:
            content["checkpoints"] = [
                relative_path(source.path, relative_to) if source.path else source.name
                for source in self._race.run.series.sources
            ]
        return content

    def save(self, path: str | Path, *, force: bool = False, hashes: bool = True) -> dict[str, Any]:
        """Write the recommended model as `Result.save` does, with the table in its manifest."""
        return self.result.save(path, force=force, hashes=hashes)


def _held_out(candidate: Candidate) -> float:
    return np.nan if candidate.held_out is None else candidate.held_out


def plain(number: float, digits: int) -> str:
    """Write a number to so many significant digits, with an exponent only if it is extreme."""
    if not 1e-6 <= abs(number) < 1e12:
        return f"{number:.{digits}g}"
    return np.format_float_positional(number, digits, fractional=False, trim="-")


def conclude(race: Race, reported: list[Candidate], budget: float | None) -> Comparison:
    """Test a race's winner, and gather all that was found."""
    leader, baseline, verdict = race.decide(reported)
    evaluator = race.evaluator
    series = race.run.series
    trainers_measure = series.newest.facts.measure
    if evaluator.measure != "loss" or "loss" in trainers_measure.lower():
        trainers_measure = ""
    return Comparison(
        measure=evaluator.measure,
        higher_is_better=evaluator.sign < 0,
        checkpoints=[source.name for source in series.sources],
        steps=series.steps.tolist(),
        unit=series.unit,
        batches={"choosing": len(evaluator.validation), "held_out": len(evaluator.held_out)},
        budget=budget,
        spent=round(evaluator.passes(race.spent), 2),
        seconds={"all": time.perf_counter() - race.started, "model": evaluator.meter.seconds},
        candidates=race.candidates,
        baseline=baseline,
        leader=leader,
        chosen=min([*race.baselines, leader], key=race.badness),  # a baseline wins a tie
        verdict=verdict,
        accepts_unclear=race.run.options.accept_unclear,
        are_means=series.first_steps is not None,
        trainers_measure=trainers_measure,
        _race=race,
    )
