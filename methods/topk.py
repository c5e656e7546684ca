"""Selectors that rank checkpoints one by one, by their validation loss."""

from dataclasses import dataclass

import numpy as np

from .core.kinds import Selection, Selector, SubsetSelector
from .core.objective import Objective
from .core.pool import Pool


def ranking(pool: Pool, objective: Objective) -> list[int]:
    """The positions of the checkpoints, from the lowest validation loss to the highest."""
    losses = [objective.validation_loss(pool.row(index)) for index in range(len(pool))]
    return np.argsort(losses, kind="stable").tolist()


@dataclass(frozen=True)
class TopK(SubsetSelector):
    """The K checkpoints with the lowest validation loss."""

    label = "Top K"

    def select(self, pool: Pool, objective: Objective, rng: np.random.Generator) -> Selection:
        return Selection.mean_of(ranking(pool, objective)[: self.K], len(pool))


@dataclass(frozen=True)
class Best(Selector):
    """The one checkpoint with the lowest validation loss."""

    label = "Best by loss"

    def select(self, pool: Pool, objective: Objective, rng: np.random.Generator) -> Selection:
        return Selection.mean_of(ranking(pool, objective)[:1], len(pool))


@dataclass(frozen=True)
class GreedySoup(SubsetSelector):
    """Goes down the ranking, and keeps a checkpoint if it lowers the mean's validation loss."""

    label = "Greedy soup"

    def select(self, pool: Pool, objective: Objective, rng: np.random.Generator) -> Selection:
        first, *others = ranking(pool, objective)
        kept = [first]
        soup = pool.row(first)
        loss = objective.validation_loss(soup)
        for index in others:
            if len(kept) == self.K:
                break
            candidate = soup.lerp(pool.row(index), 1 / (len(kept) + 1))
            candidate_loss = objective.validation_loss(candidate)
            if candidate_loss < loss:
                kept.append(index)
                soup = candidate
                loss = candidate_loss
        return Selection.mean_of(kept, len(pool))
