"""Selection by a black-box score, this project's own, and its two controls on the same budget.

On D4RL a trial is an episode in the simulator, so none of these is offline learning.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from .core.directions import leading_directions
from .core.kinds import Selection, Selector, SubsetSelector, require_positive
from .core.objective import Objective
from .core.pool import Pool

GENERATION = 20  # candidates that are tried together
FINALISTS = 12
EXPLORING = 0.6  # the share of the budget that goes to the surrogate
SIGNAL_TO_NOISE = 1.0  # the prior's variance of the scores, over that of one trial
FEWEST_TRIALS = 10


class Trials:
    """Scores subsets. Those that are compared meet the same trial, and none is used again."""

    def __init__(self, pool: Pool, objective: Objective, rng: np.random.Generator) -> None:
        self.pool, self.objective, self.rng = pool, objective, rng

    def centred_scores(self, subsets: Sequence[np.ndarray], repeats: int = 1) -> np.ndarray:
        trials = self.rng.integers(2**31, size=repeats).tolist()
        pairs = [(subset, trial) for subset in subsets for trial in trials]
        scores = np.concatenate(list(self._scores(pairs))).reshape(len(subsets), repeats).mean(1)
        if not np.isfinite(scores).all():
            raise FloatingPointError("a candidate's score is not finite")
        return scores - scores.mean()

    def _scores(self, pairs: list[tuple[np.ndarray, int]]) -> Iterator[np.ndarray]:
        for start in range(0, len(pairs), GENERATION):
            subsets, trials = zip(*pairs[start : start + GENERATION], strict=True)
            means = [Selection.mean_of(subset, len(self.pool)).coefficients for subset in subsets]
            yield self.objective.scores(torch.stack(list(map(self.pool.exact_mix, means))), trials)

    def winner(self, subsets: Sequence[np.ndarray], budget: int) -> np.ndarray:
        """Successive halving: the worse half drops out, and the rest share a round's trials."""
        alive = list({tuple(np.sort(subset)): subset for subset in subsets}.values())
        alive = alive[: max(1, budget // 2)]
        totals = np.zeros(len(alive))
        while 1 < len(alive) <= budget:
            repeats = max(1, budget // math.ceil(math.log2(len(alive))) // len(alive))
            totals += repeats * self.centred_scores(alive, repeats)
            budget -= repeats * len(alive)
            kept = np.argsort(-totals, kind="stable")[: math.ceil(len(alive) / 2)]
            alive, totals = [alive[i] for i in kept], totals[kept]
        return alive[0]


def _check_budget(budget: int) -> None:
    if budget < FEWEST_TRIALS:
        raise ValueError(f"budget must be at least {FEWEST_TRIALS} trials, but is {budget}")


def _entrants(budget: int) -> int:
    """As many as successive halving can try once each in its first round."""
    return max(n for n in range(2, budget) if n * math.ceil(math.log2(n)) <= budget)


@dataclass(frozen=True)
class Search(SubsetSelector):
    """Thompson sampling on a linear model of the score; on D4RL it runs the simulator."""

    label = "Search (ours)"
    budget: int = 160  # validation episodes, or batches
    rank: int = 32

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "rank")
        _check_budget(self.budget)

    def select(self, pool: Pool, objective: Objective, rng: np.random.Generator) -> Selection:
        trials = Trials(pool, objective, rng)
        points = leading_directions(pool, self.rank).coordinates[:, 1:]
        rank = points.shape[1]
        points = points * np.sqrt(len(pool) / rank)  # a typical checkpoint has length 1
        features, scores = np.zeros((0, rank)), np.zeros(0)

        def proposals(count: int, boldness: float) -> list[np.ndarray]:
            """The best K checkpoints under slopes drawn from the surrogate's posterior."""
            covariance = np.linalg.inv(features.T @ features + np.eye(rank) / SIGNAL_TO_NOISE)
            spread = scores.std() if scores.any() else 1
            slope = covariance @ features.T @ scores / spread
            doubt = rng.standard_normal((count, rank)) @ np.linalg.cholesky(covariance).T
            return list(np.argsort((slope + boldness * doubt) @ points.T)[:, -self.K :])

        while (left := round(EXPLORING * self.budget) - len(scores)) > 1:
            subsets = proposals(min(GENERATION, left), boldness=1)
            means = np.array([points[subset].mean(axis=0) for subset in subsets])
            features = np.vstack([features, means - means.mean(axis=0)])
            scores = np.append(scores, trials.centred_scores(subsets))
        finalists = [*proposals(1, boldness=0), *proposals(FINALISTS - 1, boldness=0.7)]
        return Selection.mean_of(trials.winner(finalists, self.budget - len(scores)), len(pool))


@dataclass(frozen=True)
class BestRandomSubset(SubsetSelector):
    """The best of N random subsets, by successive halving on search's budget."""

    label = "Best of N"
    budget: int = 160

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_budget(self.budget)

    def select(self, pool: Pool, objective: Objective, rng: np.random.Generator) -> Selection:
        k = len(pool)
        subsets = [rng.choice(k, self.K, replace=False) for _ in range(_entrants(self.budget))]
        return Selection.mean_of(Trials(pool, objective, rng).winner(subsets, self.budget), k)


@dataclass(frozen=True)
class BestSingle(Selector):
    """The best of N evenly spaced checkpoints, by successive halving on search's budget."""

    label = "Best single"
    budget: int = 160

    def __post_init__(self) -> None:
        _check_budget(self.budget)

    def select(self, pool: Pool, objective: Objective, rng: np.random.Generator) -> Selection:
        k = len(pool)
        singles = list(np.linspace(k - 1, 0, _entrants(self.budget)).round().astype(int)[:, None])
        return Selection.mean_of(Trials(pool, objective, rng).winner(singles, self.budget), k)
