"""Studies with few seeds, drawn from one with many."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from .views import View

MOST_STUDIES = 10_000


@dataclass(frozen=True)
class Leads:
    """A method's lead over the best of its rivals, in each study."""

    overall: np.ndarray  # in the mean over tasks
    tasks_won: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray) -> "Leads":
        """The leads in scores by study, method and task. The method is first, and higher wins."""
        means = scores.mean(axis=2)
        won = scores[:, 0] > scores[:, 1:].max(axis=1)
        return cls(means[:, 0] - means[:, 1:].max(axis=1), won.sum(axis=1))


def resampled(view: View) -> tuple[Leads, Leads] | None:
    """The leads in each study of the paper's size among our seeds, and in the paper's study."""
    experiment = view.experiment
    lookalike = experiment.lookalike
    if lookalike is None:
        return None
    methods = (lookalike.method, *lookalike.rivals)
    cells = [{"method": method, "task": task} for method in methods for task in experiment.tasks]
    samples = [view.by_seed(cell, lookalike.metric) for cell in cells]
    printed = [view.published(cell, lookalike.metric) for cell in cells]
    seeds = sorted(set.intersection(*map(set, samples)))
    if len(seeds) <= experiment.published_seeds or None in printed:
        return None

    scores = np.array([[sample[seed] for sample in samples] for seed in seeds])  # seed x cell
    study_means = scores[_studies(len(seeds), experiment.published_seeds)].mean(axis=1)
    shape = (-1, len(methods), len(experiment.tasks))
    sign = view.metric(lookalike.metric).sign
    ours = Leads.of(sign * study_means.reshape(shape))
    paper = Leads.of(sign * np.array(printed).reshape(shape))
    return ours, paper


def _studies(seeds: int, size: int) -> np.ndarray:
    """A row for each way to choose `size` of the seeds, or for a sample if there are too many."""
    if math.comb(seeds, size) <= MOST_STUDIES:
        return np.array(list(itertools.combinations(range(seeds), size)))
    return np.random.default_rng(0).random((MOST_STUDIES, seeds)).argsort()[:, :size]
