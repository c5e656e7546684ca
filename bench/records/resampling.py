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
        """From study x method x task, with the method first and higher being better."""
        means = scores.mean(axis=2)
        won = scores[:, 0] > scores[:, 1:].max(axis=1)
        return cls(means[:, 0] - means[:, 1:].max(axis=1), won.sum(axis=1))


def resampled(view: View) -> tuple[Leads, Leads] | None:
    """Ours, for each choice of the paper's number of seeds, and the paper's own."""
    experiment = view.experiment
    if (asked := experiment.lookalike) is None:
        return None
    methods, size = (asked.method, *asked.rivals), experiment.published_seeds
    cells = [{"method": method, "task": task} for method in methods for task in experiment.tasks]
    samples = [view.by_seed(cell, asked.metric) for cell in cells]
    printed = [view.published(cell, asked.metric) for cell in cells]
    seeds = sorted(set.intersection(*map(set, samples)))
    if len(seeds) <= size or None in printed:
        return None
    if math.comb(len(seeds), size) <= MOST_STUDIES:
        studies = np.array(list(itertools.combinations(range(len(seeds)), size)))
    else:
        studies = np.random.default_rng(0).random((MOST_STUDIES, len(seeds))).argsort()[:, :size]
    scores = np.array([[sample[seed] for sample in samples] for seed in seeds])[studies].mean(
        axis=1
    )
    shape, sign = (-1, len(methods), len(experiment.tasks)), view.metric(asked.metric).sign
    ours, theirs = (Leads.of(sign * one.reshape(shape)) for one in (scores, np.array(printed)))
    return ours, theirs
