"""The race: candidates are scored on more and more of one half, and the winner tested on the other.

The winner is fixed before the held-out half is read, so its test is one-sided and valid.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from ..checkpoints.mean import Mean
from ..core.progress import say
from .candidates import Candidate, describe
from .evaluator import Evaluator
from .saved_run import Choice, SavedRun

Verdict = Literal["better", "untested", "unclear", "none"]

ALPHA = 0.05
FIRST_PART = 16  # the first round sees a sixteenth of the choosing batches
QUICK_BN_BATCHES = 8  # for BatchNorm, until a candidate is reported on


@dataclass(eq=False)
class Entrant:
    """A candidate, with the model behind it and its value on each batch so far."""

    candidate: Candidate
    choice: Choice
    choosing: list[float] = field(default_factory=list)
    held_out: np.ndarray | None = None
    mean: Mean | None = None
    is_final: bool = False  # whether `mean` has its BatchNorm statistics from all the batches


class Race:
    """Keeps the entrants' scores, and counts what they cost.

    Attributes:
        entrants: All of them. The first is the last checkpoint, or a soup's last ingredient.
        candidates: Theirs, and any that were skipped.
        spent: The batches that were scored or used for selecting. BatchNorm's don't count.
    """

    def __init__(self, run: SavedRun, evaluator: Evaluator) -> None:
        self.run, self.evaluator = run, evaluator
        self.entrants: list[Entrant] = []
        self.candidates: list[Candidate] = []
        self.spent = 0
        self.size = len(evaluator.validation)

    @property
    def baselines(self) -> list[Entrant]:
        """The entrants that the user has without averaging."""
        return [entrant for entrant in self.entrants if entrant.candidate.is_baseline]

    @property
    def challengers(self) -> list[Entrant]:
        """The others, as far as they have been scored and gave numbers."""
        scored = [e for e in self.entrants if e.choosing and not e.candidate.skipped]
        return [entrant for entrant in scored if not entrant.candidate.is_baseline]

    def enter(self, candidate: Candidate, choice: Choice) -> Entrant:
        """Add an entrant, without scoring it."""
        c, series = self.run.coefficients_of(choice), self.run.series
        candidate.coefficients = c.tolist()
        candidate.window = round(float(1 + 2 * c @ np.arange(len(c))[::-1]), 3)
        if not candidate.description:
            candidate.description = describe(c, series, ema=choice.series is not series)
        self.entrants.append(Entrant(candidate, choice))
        self.candidates.append(candidate)
        return self.entrants[-1]

    def has(self, choice: Choice) -> bool:
        """Whether an entrant is this model already."""
        if choice.selection.weights is not None:
            return False
        for other in (entrant.choice for entrant in self.entrants):
            if other.series is choice.series and other.selection.weights is None:
                difference = other.selection.coefficients - choice.selection.coefficients
                if np.abs(difference).sum() < 1e-4:
                    return True
        return False

    def skip(self, candidate: Candidate, reason: str) -> None:
        """Note a candidate that couldn't be tried."""
        candidate.skipped = reason
        if not any(candidate is other for other in self.candidates):
            self.candidates.append(candidate)

    def withdraw(self, entrant: Entrant) -> None:
        """Forget an entrant."""
        self.entrants.remove(entrant)
        self.candidates = [other for other in self.candidates if other is not entrant.candidate]

    def mean(self, entrant: Entrant, final: bool = False) -> Mean:
        """The entrant's model."""
        final = final or entrant.candidate.is_baseline
        if entrant.mean is not None and (entrant.is_final or not final):
            return entrant.mean
        mean = self.run.mean(entrant.choice, None if final else QUICK_BN_BATCHES)
        mean.fills_both_sets = True  # whichever set a library loads, it gets what was measured
        if final or not self.run.series.newest.lora_layers:  # stacked adapters are large
            entrant.mean, entrant.is_final = mean, final
        return mean

    def score(self, entrant: Entrant, count: int | None = None) -> None:
        """Score an entrant on the first `count` choosing batches, or on all of them."""
        batches = self.evaluator.validation[len(entrant.choosing) : count]
        if not batches:
            return
        entrant.choosing += self.evaluator.values(self.mean(entrant), batches).tolist()
        self.spent += len(batches)
        candidate, first = entrant.candidate, self.entrants[0]
        seen = candidate.batches = len(entrant.choosing)
        if not np.isfinite(entrant.choosing).all():
            if entrant is first:
                name = self.run.series.name(-1)
                raise ValueError(f"the {self.evaluator.measure} of {name} is not finite")
            candidate.choosing = None
            self.skip(candidate, f"its {self.evaluator.measure} is not finite")
            return
        candidate.choosing = self._value(entrant, seen)
        known = [other for other in self.baselines if len(other.choosing) > seen]
        if known:  # these batches may be easier or harder than all, as a baseline shows
            control = min(known, key=self.badness)
            on_all = self._value(control, len(control.choosing))
            candidate.choosing += on_all - self._value(control, seen)

    def _value(self, entrant: Entrant, count: int) -> float:
        values = np.array(entrant.choosing[:count])
        return self.evaluator.mean(values, self.evaluator.validation[:count])

    def badness(self, entrant: Entrant) -> tuple[int, float]:
        """Sorts entrants from the best. Those that left the race early come last."""
        value = entrant.candidate.choosing
        if value is None:
            return 0, math.inf
        return -len(entrant.choosing), self.evaluator.sign * value

    def halve(self, entrants: list[Entrant], allowance: float) -> None:
        """Successive halving: each round doubles the batches, and keeps the scores so far."""
        rounds = plan_rounds(len(entrants), self.size, allowance)
        for entrant in entrants[rounds[0][1] if rounds else 0 :]:
            self.skip(entrant.candidate, "over budget")
        for count, staying in rounds:
            entrants = entrants[:staying]
            for entrant in entrants:
                self.score(entrant, count)
            entrants = sorted((e for e in entrants if not e.candidate.skipped), key=self.badness)

    def search(self, entrants: list[Entrant], coarse: list[Entrant], runs: int) -> None:
        """For a measure that can't be split: score `coarse`, and then what is nearest the best."""
        waiting = list(entrants)
        for _ in range(min(runs, len(entrants))):
            scored = self.baselines + self.challengers
            along_the_run = [e for e in scored if self.run.coefficients_of(e.choice).any()]
            best = min(along_the_run, key=self.badness)
            is_coarse = [entrant for entrant in coarse if entrant in waiting]
            entrant = is_coarse[0] if is_coarse else min(waiting, key=lambda e: _distance(e, best))
            waiting.remove(entrant)
            self.score(entrant)
            say(f"{entrant.candidate.description}: {entrant.choosing[0]:.6g}")
        for entrant in waiting:
            self.withdraw(entrant)

    def require_a_difference(self) -> None:
        """Raise ValueError if nothing could be compared, or if the measure ignores the weights."""
        first, challengers = self.entrants[0], self.challengers
        if not challengers:
            reasons = dict.fromkeys(
                f"{c.method}: {c.skipped}" for c in self.candidates if c.skipped
            )
            raise ValueError(f"no candidate could be tried ({'; '.join(reasons)})")
        if all(e.choosing == first.choosing[: len(e.choosing)] for e in challengers):
            self.evaluator.require_sensitive(self.mean(first))

    def decide(self, reported: Sequence[Entrant] = ()) -> tuple[Entrant, Entrant, Verdict]:
        """Measure the leader, the baselines and `reported` on the held-out batches.

        Returns:
            The best challenger on the choosing batches, the best baseline, and the verdict.
        """
        leader = min(self.challengers, key=self.badness)
        baselines = [entrant for entrant in self.baselines if not entrant.candidate.skipped]
        seen, sign = len(leader.choosing), self.evaluator.sign
        is_ahead = all(
            sign * (self._value(leader, seen) - self._value(b, seen)) < 0 for b in baselines
        )
        if not self.evaluator.held_out:
            return leader, min(baselines, key=self.badness), "untested" if is_ahead else "none"

        measured = list(dict.fromkeys([*baselines, leader, *reported]))
        for entrant in measured:
            self._hold_out(entrant)
        baseline = min(baselines, key=self._badness_on_all)
        for entrant in measured:
            self._compare(entrant, baseline)

        # It has to beat each baseline, so that no luck in choosing among those can help it.
        gains = [self._gain(leader, other, ALPHA) for other in baselines]
        if not is_ahead or not all(mean > 0 for mean, _ in gains):
            return leader, baseline, "none"
        if len(self.evaluator.held_out) < 2:
            return leader, baseline, "untested"
        return leader, baseline, "better" if all(mean > half for mean, half in gains) else "unclear"

    def _hold_out(self, entrant: Entrant) -> None:
        batches = self.evaluator.held_out
        entrant.held_out = self.evaluator.values(self.mean(entrant, final=True), batches)
        self.spent += self.size
        if np.isfinite(entrant.held_out).all():
            entrant.candidate.held_out = self.evaluator.mean(entrant.held_out, batches)
        elif entrant is self.entrants[0]:
            name = self.run.series.name(-1)
            raise ValueError(f"the held-out {self.evaluator.measure} of {name} is not finite")
        else:
            entrant.candidate.skipped = f"its held-out {self.evaluator.measure} is not finite"

    def _badness_on_all(self, entrant: Entrant) -> float:
        if entrant.held_out is None or entrant.candidate.skipped:
            return math.inf
        batches = self.evaluator.validation + self.evaluator.held_out
        values = np.append(entrant.choosing, entrant.held_out)
        return self.evaluator.sign * self.evaluator.mean(values, batches)

    def _gain(self, entrant: Entrant, other: Entrant, tail: float) -> tuple[float, float]:
        """How much better an entrant is on the held-out batches, and its interval's half-width."""
        assert entrant.held_out is not None and other.held_out is not None
        if other.candidate.skipped and not entrant.candidate.skipped:
            return math.inf, 0.0
        gains = self.evaluator.sign * (other.held_out - entrant.held_out)
        return paired_interval(gains, self.evaluator.sizes(self.evaluator.held_out), tail)

    def _compare(self, entrant: Entrant, baseline: Entrant) -> None:
        candidate, sign = entrant.candidate, self.evaluator.sign
        if candidate.skipped:
            return
        if entrant is not self.entrants[0]:
            gain, half = self._gain(entrant, self.entrants[0], ALPHA / 2)
            candidate.difference = -sign * gain
            if math.isfinite(half):
                candidate.interval = candidate.difference - half, candidate.difference + half
        if entrant is not baseline:
            candidate.gain, half = self._gain(entrant, baseline, ALPHA / 2)
            if math.isfinite(half):
                candidate.gain_interval = candidate.gain - half, candidate.gain + half


def plan_rounds(entrants: int, size: int, allowance: float) -> list[tuple[int, int]]:
    """The batches and the entrants of each round, as many as `allowance` batches pay for."""
    counts = sorted({math.ceil(size / 2**i) for i in range(FIRST_PART.bit_length())})

    def rounds(starting: int, kept: float) -> list[tuple[int, int]]:
        return [(count, math.ceil(starting * kept**i)) for i, count in enumerate(counts)]

    def cost(planned: list[tuple[int, int]]) -> int:
        added = np.diff([count for count, _ in planned], prepend=0)
        return int(added @ [staying for _, staying in planned])

    for starting in range(entrants, 0, -1):
        for kept in np.linspace(1, 0.3, 71).tolist():
            if cost(rounds(starting, kept)) <= allowance:
                return rounds(starting, kept)
    return []


def _distance(entrant: Entrant, other: Entrant) -> float:
    """How far weight has to move along the run to turn one mix into the other."""
    difference = entrant.choice.selection.coefficients - other.choice.selection.coefficients
    only_one_is_of_emas = entrant.choice.series is not other.choice.series
    return float(np.abs(difference.cumsum()).sum()) + only_one_is_of_emas


def paired_interval(differences: np.ndarray, sizes: np.ndarray, tail: float) -> tuple[float, float]:
    """Their mean by size, and the half-width of Student's interval. The unit is the batch."""
    n, shares = len(differences), sizes / sizes.sum()
    mean = float(shares @ differences)
    if n < 2:
        return mean, math.inf
    error = np.linalg.norm(shares * (differences - mean)) * np.sqrt(n / (n - 1))
    return mean, float(t_quantile(n - 1, tail) * error)


def t_quantile(freedom: int, tail: float) -> float:
    """The value that Student's t exceeds with that chance.

    With t = sqrt(freedom) tan(a), the density of a is cos(a)^(freedom - 1).
    """
    angles = np.linspace(0, np.pi / 2, 20_001)
    mass = np.append(0, np.cumsum(np.cos((angles[1:] + angles[:-1]) / 2) ** (freedom - 1)))
    return float(np.sqrt(freedom) * np.tan(np.interp(1 - 2 * tail, mass / mass[-1], angles)))
