"""The three questions that are asked of a difference between two cells."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..spec.intervals import ALPHA, critical_value, mean_interval

Lead = Literal["ahead", "behind", "no clear lead"]
Size = Literal["consistent", "smaller than published"]


@dataclass(frozen=True)
class PublishedLead:
    """A paper's difference between two cells, with a lead being positive."""

    value: float
    seeds: int  # behind each of the paper's numbers
    error: float | None = None  # its standard error, if the paper gives the cells' spreads

    def is_noise(self, leads: np.ndarray) -> bool:
        """Whether its own 95% interval holds zero. Without a printed spread, it gets ours."""
        if self.error is not None and self.seeds > 1:
            return abs(self.value) < critical_value(2 * (self.seeds - 1)) * self.error
        error = float(np.std(leads, ddof=1)) / math.sqrt(self.seeds)
        return abs(self.value) < critical_value(len(leads) - 1) * error


@dataclass(frozen=True)
class Answers:
    """What a paired difference says by itself, with no correction for other comparisons.

    Attributes:
        lead: Which side of zero the 95% interval lies on.
        size: Whether that interval reaches the paper's lead. None if the paper has none.
        paper_is_noise: Whether the paper's lead is within the noise of its own seeds.
        equivalent_within: The margin, or else twice the margin, if two one-sided tests at 5% put
            the difference within it. It is a fraction of the baseline's mean.
    """

    lead: Lead
    size: Size | None
    paper_is_noise: bool
    equivalent_within: float | None


def answer(
    leads: np.ndarray, baseline: float, margin: float, paper: PublishedLead | None = None
) -> Answers:
    """Ask whether there is a lead, whether it is as large as published, and if it is negligible.

    Args:
        leads: One paired difference for each of two or more seeds, with a lead being positive.
        baseline: The mean of the cell that was subtracted.
        margin: The fraction of `baseline` below which a difference is negligible.
        paper: The paper's lead, where this run follows its protocol.
    """
    interval = mean_interval(leads)
    lead: Lead = "no clear lead"
    if interval.low > 0:
        lead = "ahead"
    elif interval.high < 0:
        lead = "behind"

    size: Size | None = None
    if paper:
        size = "smaller than published" if interval.high < paper.value else "consistent"

    margins = (margin, 2 * margin)
    met = [fraction for fraction in margins if is_equivalent(leads, fraction * baseline, ALPHA)]
    paper_is_noise = paper is not None and paper.is_noise(leads)
    return Answers(lead, size, paper_is_noise, equivalent_within=min(met, default=None))


def is_equivalent(leads: np.ndarray, bound: float, level: float) -> bool:
    """Whether two one-sided tests at `level` put the mean of `leads` within ±`bound`."""
    return mean_interval(leads, level).inside(-abs(bound), abs(bound))
