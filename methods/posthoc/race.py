"""The race: candidates are scored on more and more of one half, and the winner tested on the other.

The winner is fixed before the held-out half is read, so its test is one-sided and valid.
"""

import math
import time
from collections.abc import Sequence
from typing import Literal

import numpy as np

from ..checkpoints.mean import Mean
from ..core.progress import say
from .candidates import Candidate, describe
from .saved_run import RECOMPUTED, SavedRun

Verdict = Literal["better", "untested", "unclear", "none"]

TAIL = 0.025  # of a 95% interval; a lead is confirmed if that lies above zero
FIRST_PART = 16  # the first round sees a sixteenth of the choosing batches
QUICK_BN_BATCHES = 8  # for BatchNorm, until a candidate is reported on


class Race:
    """Scores candidates on one half of a run's data, and counts what that costs.

    Attributes:
        candidates: All of them. The baselines come first, and the last checkpoint leads those.
        spent: The batches that were scored or used for selecting. BatchNorm's don't count.
        size: The number of choosing batches.
    """

    def __init__(self, run: SavedRun) -> None:
        assert run.evaluator is not None
        self.started = time.perf_counter()
        self.run = run
        self.evaluator = run.evaluator
        self.candidates: list[Candidate] = []
        self._choosing: dict[Candidate, list[float]] = {}
        self._held_out: dict[Candidate, np.ndarray] = {}
        self._means: dict[tuple[Candidate, bool], Mean] = {}
        for baseline in run.baselines():
            self.enter(baseline)
        self.evaluator.hold_out(self.mean(self.candidates[0]))
        self.spent = self.evaluator.meter.batches
        self.size = len(self.evaluator.validation)

    @property
    def baselines(self) -> list[Candidate]:
        """The candidates that the user has without averaging."""
        return [one for one in self.candidates if one.is_baseline and not one.skipped]

    @property
    def challengers(self) -> list[Candidate]:
        """The others, as far as they have been scored and gave numbers."""
        return [c for c in self.candidates if c.batches and not (c.is_baseline or c.skipped)]

    def enter(self, candidate: Candidate) -> Candidate:
        """Add a candidate, without scoring it."""
        c = candidate.selection.coefficients
        candidate.description = candidate.description or describe(c, candidate.series)
        if candidate.series.sources != self.run.series.sources:
            c = np.zeros(len(self.run.series))
        candidate.coefficients = c.tolist()
        candidate.window = round(float(1 + 2 * c @ np.arange(len(c))[::-1]), 3)
        self.candidates.append(candidate)
        self._choosing[candidate] = []
        return candidate

    def has(self, candidate: Candidate) -> bool:
        """Whether an earlier candidate is this model already."""
        for other in self._choosing:
            is_plain = other.selection.weights is None and candidate.selection.weights is None
            if is_plain and other.series.weight_set == candidate.series.weight_set:
                difference = np.array(other.coefficients) - candidate.selection.coefficients
                if np.abs(difference).sum() < 1e-4:
                    return True
        return False

    def skip(self, candidate: Candidate, reason: str) -> None:
        """Note a candidate that couldn't be tried."""
        candidate.skipped = reason
        if candidate not in self.candidates:
            self.candidates.append(candidate)

    def mean(self, candidate: Candidate, final: bool = False) -> Mean:
        """The candidate's weights: a draft for the race, or the model that would be written."""
        is_adapter = bool(self.run.series.newest.lora_layers)
        final = final or candidate.is_baseline or not self.run.in_model
        mean = self._means.get((candidate, final))
        if mean is None:
            mean = self.run.mean(candidate, None if final else QUICK_BN_BATCHES)
            mean.fills_versions = True  # whichever set a library loads, it gets what was measured
            if final or not is_adapter:  # stacked adapters are large
                self._means[candidate, final] = mean
        return mean

    def score(self, candidate: Candidate, count: int | None = None) -> None:
        """Score a candidate on the first `count` choosing batches, or on all of them."""
        values = self._choosing[candidate]
        batches = self.evaluator.validation[len(values) : count]
        if not batches:
            return
        values += self.evaluator.values(self.mean(candidate), batches).tolist()
        self.spent += len(batches)
        seen = len(values)
        candidate.batches = seen
        if not self._are_finite(candidate, values, self.evaluator.measure):
            candidate.choosing = None
            return
        candidate.choosing = self._value(candidate, seen)
        known = [other for other in self.baselines if other.batches > seen]
        if known:  # these batches may be easier or harder than all, as a baseline shows
            control = min(known, key=self.badness)
            candidate.choosing += self._value(control, control.batches) - self._value(control, seen)

    def _are_finite(self, candidate: Candidate, values: Sequence[float], measure: str) -> bool:
        if np.isfinite(values).all():
            return True
        if candidate is self.candidates[0]:
            raise ValueError(f"the {measure} of {self.run.series.name(-1)} is not finite")
        self.skip(candidate, f"its {measure} is not finite")
        return False

    def _value(self, candidate: Candidate, count: int) -> float:
        values = np.array(self._choosing[candidate][:count])
        return self.evaluator.mean(values, self.evaluator.validation[:count])

    def badness(self, candidate: Candidate) -> tuple[int, float]:
        """Sort candidates from the best. Those that left the race early come last."""
        if candidate.choosing is None:
            return 0, math.inf
        return -candidate.batches, self.evaluator.sign * candidate.choosing

    def halve(self, candidates: list[Candidate], allowance: float) -> None:
        """Successive halving: each round doubles the batches, and keeps the scores so far."""
        rounds = plan_rounds(len(candidates), self.size, allowance)
        for candidate in candidates[rounds[0][1] if rounds else 0 :]:
            self.skip(candidate, "over budget")
        for count, staying in rounds:
            candidates = candidates[:staying]
            for candidate in candidates:
                self.score(candidate, count)
            candidates = sorted((c for c in candidates if not c.skipped), key=self.badness)

    def search(self, candidates: list[Candidate], coarse: list[Candidate], runs: int) -> None:
        """For a measure that can't be split: score `coarse`, and then what is nearest the best."""
        waiting = list(candidates)
        for _ in range(min(runs, len(candidates))):
            scored = self.baselines + self.challengers
            best = min((one for one in scored if any(one.coefficients or ())), key=self.badness)
            coarse_left = [candidate for candidate in coarse if candidate in waiting]
            if coarse_left:
                candidate = coarse_left[0]
            else:
                candidate = min(waiting, key=lambda c: _distance(c, best))
            waiting.remove(candidate)
            self.score(candidate)
            say(f"{candidate.description}: {self._value(candidate, self.size):.6g}")
        self.candidates = [candidate for candidate in self.candidates if candidate not in waiting]

    def decide(self, reported: Sequence[Candidate] = ()) -> tuple[Candidate, Candidate, Verdict]:
        """Measure the leader, the baselines and `reported` on the held-out batches.

        Returns:
            The best challenger on the choosing batches, the best baseline, and the verdict.
        """
        self._require_a_difference()
        leader = min(self.challengers, key=self.badness)
        measured = list(dict.fromkeys([*self.baselines, leader, *reported]))
        for candidate in measured:
            self._hold_out(candidate)

        # Recomputing BatchNorm makes a new model, so that has to earn its place too.
        saved = [one for one in self.baselines if one.method != RECOMPUTED]
        baselines = [one for one in self.baselines if one in saved or self._is_ahead(one, saved)]
        baseline = min(baselines, key=self._badness_on_all)
        for candidate in measured:
            if not candidate.skipped:
                self._compare(candidate, baseline)

        # It has to beat each baseline, so that no luck in choosing among those can help it.
        if leader.skipped or not self._is_ahead(leader, baselines):
            return leader, baseline, "none"
        if len(self.evaluator.held_out) < 2:
            return leader, baseline, "untested"
        gains = [self._gain(leader, other) for other in baselines]
        return leader, baseline, "better" if all(mean > half for mean, half in gains) else "unclear"

    def _require_a_difference(self) -> None:
        """Raise ValueError if nothing could be compared, or if the measure ignores the weights."""
        if not self.challengers:
            reasons = {f"{c.method}: {c.skipped}": None for c in self.candidates if c.skipped}
            raise ValueError(f"no candidate could be tried ({'; '.join(reasons)})")
        first = self._choosing[self.candidates[0]]
        if all(self._choosing[c] == first[: c.batches] for c in self.challengers):
            self.evaluator.require_sensitive(self.mean(self.candidates[0]))

    def _hold_out(self, candidate: Candidate) -> None:
        batches = self.evaluator.held_out
        values = self.evaluator.values(self.mean(candidate, final=True), batches)
        self.spent += self.size
        if self._are_finite(candidate, values.tolist(), f"held-out {self.evaluator.measure}"):
            self._held_out[candidate] = values
            candidate.held_out = self.evaluator.mean(values, batches)

    def _is_ahead(self, candidate: Candidate, others: list[Candidate]) -> bool:
        """Whether it is better than each of the others on both halves."""
        seen = candidate.batches
        for other in others:
            lead = self.evaluator.sign * (self._value(other, seen) - self._value(candidate, seen))
            if lead <= 0 or self._gain(candidate, other)[0] <= 0:
                return False
        return True

    def _badness_on_all(self, candidate: Candidate) -> float:
        batches = self.evaluator.validation + self.evaluator.held_out
        values = np.append(self._choosing[candidate], self._held_out[candidate])
        return self.evaluator.sign * self.evaluator.mean(values, batches)

    def _gain(self, candidate: Candidate, other: Candidate) -> tuple[float, float]:
        """How much better a candidate is on the held-out blocks, and its interval's half-width."""
        evaluator = self.evaluator
        gains = evaluator.sign * (self._held_out[other] - self._held_out[candidate])
        sizes = evaluator.sizes(evaluator.held_out)
        block_sizes = np.bincount(evaluator.blocks, sizes)
        block_gains = np.bincount(evaluator.blocks, sizes * gains) / block_sizes
        return paired_interval(block_gains, block_sizes, TAIL)

    def _compare(self, candidate: Candidate, baseline: Candidate) -> None:
        if candidate is not self.candidates[0]:
            gain, half = self._gain(candidate, self.candidates[0])
            candidate.difference = -self.evaluator.sign * gain
            if math.isfinite(half):
                candidate.interval = candidate.difference - half, candidate.difference + half
        if candidate is not baseline:
            candidate.gain, half = self._gain(candidate, baseline)
            if math.isfinite(half):
                candidate.gain_interval = candidate.gain - half, candidate.gain + half


def plan_rounds(candidates: int, size: int, allowance: float) -> list[tuple[int, int]]:
    """The batches and the candidates of each round, as many as `allowance` batches pay for."""
    counts = sorted({math.ceil(size / 2**i) for i in range(FIRST_PART.bit_length())})

    def rounds(starting: int, kept: float) -> list[tuple[int, int]]:
        return [(count, math.ceil(starting * kept**i)) for i, count in enumerate(counts)]

    def cost(planned: list[tuple[int, int]]) -> int:
        added = np.diff([count for count, _ in planned], prepend=0)
        return int(added @ [staying for _, staying in planned])

    for starting in range(candidates, 0, -1):
        for kept in np.linspace(1, 0.3, 71).tolist():
            if cost(rounds(starting, kept)) <= allowance:
                return rounds(starting, kept)
    return []


def _distance(candidate: Candidate, other: Candidate) -> float:
    """How far weight has to move along the run to turn one mix into the other."""
    difference = candidate.selection.coefficients - other.selection.coefficients
    only_one_is_of_emas = candidate.series.weight_set != other.series.weight_set
    return float(np.abs(difference.cumsum()).sum()) + only_one_is_of_emas


def paired_interval(differences: np.ndarray, sizes: np.ndarray, tail: float) -> tuple[float, float]:
    """Their mean by size, and the half-width of Student's interval. The unit is the block."""
    n = len(differences)
    shares = sizes / sizes.sum()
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
