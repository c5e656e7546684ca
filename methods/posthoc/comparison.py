"""What a race found: the numbers, the model to use, and one sentence that says why."""

import dataclasses
import time
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from ..checkpoints.outputs import MARK
from ..checkpoints.writing import relative_path
from .candidates import Candidate
from .race import Entrant, Race, Verdict
from .result import Result
from .saved_run import RECOMPUTED, SavedRun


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
