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
        self.pool = pool
        self.objective = objective
        self.rng = rng

    def centred_scores(self, subsets: Sequence[np.ndarray], repeats: int = 1) -> np.ndarray:
        """Each subset's mean score on `repeats` new trials, minus the mean of all of them."""
        trials = self.rng.integers(2**31, size=repeats).tolist()
        pairs = [(subset, trial) for subset in subsets for trial in trials]
        by_pair = np.concatenate(list(self._scores(pairs)))
        scores = by_pair.reshape(len(subsets), repeats).mean(axis=1)
        if not np.isfinite(scores).all():
            raise FloatingPointError("a candidate's score is not finite")
        return scores - scores.mean()

    def _scores(self, pairs: list[tuple[np.ndarray, int]]) -> Iterator[np.ndarray]:
        for start in range(0, len(pairs), GENERATION):
            subsets, trials = zip(*pairs[start : start + GENERATION], strict=True)
            means = [Selection.mean_of(subset, len(self.pool)).coefficients for subset in subsets]
            candidates = torch.stack([self.pool.exact_mix(mean) for mean in means])
            yield self.objective.scores(candidates, trials)

    def winner(self, subsets: Sequence[np.ndarray], budget: int) -> np.ndarray:
        """Successive halving: the worse half drops out, and the rest split a round's trials."""
        distinct = {tuple(np.sort(subset)): subset for subset in subsets}
        alive = list(distinct.values())[: max(1, budget // 2)]
        totals = np.zeros(len(alive))
        while 1 < len(alive) <= budget:
            rounds_left = math.ceil(math.log2(len(alive)))
            repeats = max(1, budget // rounds_left // len(alive))
            totals += repeats * self.centred_scores(alive, repeats)
            budget -= repeats * len(alive)
            kept = np.argsort(-totals, kind="stable")[: math.ceil(len(alive) / 2)]
            alive = [alive[i] for i in kept]
            totals = totals[kept]
        return alive[0]


class Surrogate:
    """A Bayesian linear model of a subset's score, in the mean of its checkpoints' coordinates."""

    def __init__(self, coordinates: np.ndarray, K: int, rng: np.random.Generator) -> None:
        k, self.rank = coordinates.shape
        self.points = coordinates * np.sqrt(k / self.rank)  # a typical checkpoint has length 1
        self.K = K
        self.rng = rng
        self.features = np.zeros((0, self.rank))
        self.scores = np.zeros(0)

    def observe(self, subsets: Sequence[np.ndarray], centred_scores: np.ndarray) -> None:
        """Take in the scores of subsets that met the same trial."""
        means = np.array([self.points[subset].mean(axis=0) for subset in subsets])
        self.features = np.vstack([self.features, means - means.mean(axis=0)])
        self.scores = np.append(self.scores, centred_scores)

    def proposals(self, count: int, boldness: float) -> list[np.ndarray]:
        """The best K checkpoints under `count` slopes from the posterior, its spread scaled."""
        precision = self.features.T @ self.features + np.eye(self.rank) / SIGNAL_TO_NOISE
        covariance = np.linalg.inv(precision)
        spread = self.scores.std() if self.scores.any() else 1
        slope = covariance @ self.features.T @ self.scores / spread
        doubt = self.rng.standard_normal((count, self.rank)) @ np.linalg.cholesky(covariance).T
        return list(np.argsort((slope + boldness * doubt) @ self.points.T)[:, -self.K :])


def _check_budget(budget: int) -> None:
    if budget < FEWEST_TRIALS:
        raise ValueError(f"budget must be at least {FEWEST_TRIALS} trials, but is {budget}")


def _entrants(budget: int) -> int:
    """As many as successive halving can try once each in its first round."""
    return max(n for n in range(2, budget) if n * math.ceil(math.log2(n)) <= budget)


@dataclass(frozen=True)
class Search(SubsetSelector):
    """Thompson sampling on a linear model of the score; on D4RL it runs the simulator.

    Attributes:
        budget: The number of trials: validation episodes, or batches.
        rank: The number of the pool's directions that the model is linear in.
    """

    label = "Search (ours)"
    budget: int = 160
    rank: int = 32

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "rank")
        _check_budget(self.budget)

    def select(self, pool: Pool, objective: Objective, rng: np.random.Generator) -> Selection:
        trials = Trials(pool, objective, rng)
        coordinates = leading_directions(pool, self.rank).coordinates[:, 1:]
        surrogate = Surrogate(coordinates, self.K, rng)
        exploring_budget = round(EXPLORING * self.budget)
        spent = 0
        while exploring_budget - spent > 1:  # one candidate alone has nothing to be compared with
            subsets = surrogate.proposals(min(GENERATION, exploring_budget - spent), boldness=1)
            surrogate.observe(subsets, trials.centred_scores(subsets))
            spent += len(subsets)
        finalists = surrogate.proposals(1, boldness=0)
        finalists += surrogate.proposals(FINALISTS - 1, boldness=0.7)
        return Selection.mean_of(trials.winner(finalists, self.budget - spent), len(pool))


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
        indices = np.linspace(k - 1, 0, _entrants(self.budget)).round().astype(int)
        singles = list(indices[:, None])
        return Selection.mean_of(Trials(pool, objective, rng).winner(singles, self.budget), k)
