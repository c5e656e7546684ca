"""Decides claims from records."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..spec.claims import Beats, Claim, Comparison, Ratio, Steadier, Wins
from ..spec.intervals import Interval, log_ratios, seeds_to_resolve
from .views import View

Status = Literal["supported", "contradicted", "inconclusive", "not run"]


@dataclass(frozen=True)
class Finding:
    comparison: Comparison
    status: Status
    paper: float | None
    interval: Interval | None = None
    seeds: int = 0
    reason: str = ""
    seeds_needed: int | None = None
    slack: float = -math.inf  # how far inside the claimed region, in widths of the interval


@dataclass(frozen=True)
class Verdict:
    claim: Claim
    status: Status
    findings: tuple[Finding, ...]

    @property
    def deciding(self) -> Finding:
        """The comparison that is furthest from holding, among those that set the status."""
        alike = [finding for finding in self.findings if finding.status == self.status]
        return (min if self.claim.needs_all else max)(alike, key=lambda finding: finding.slack)

    @property
    def remarks(self) -> list[str]:
        remarks = [self.deciding.reason] if self.deciding.reason else []
        if len(self.findings) > 1 and self.status != "not run":
            holding = sum(finding.status == "supported" for finding in self.findings)
            remarks.append(f"{holding} of {len(self.findings)} comparisons hold")
        needed = [finding.seeds_needed for finding in self.findings if finding.seeds_needed]
        if self.status == "inconclusive" and needed:
            count = (max if self.claim.needs_all else min)(needed)
            remarks.append(f"about {count:,} seeds would resolve it")
        return remarks


def judge(claim: Claim, view: View) -> Verdict:
    findings = tuple(_find(one, view, len(claim.comparisons)) for one in claim.comparisons)
    statuses = {finding.status for finding in findings}
    order: list[Status] = ["contradicted", "not run", "inconclusive", "supported"]
    if not claim.needs_all:
        order = ["supported", "not run", "inconclusive", "contradicted"]
    return Verdict(claim, next(status for status in order if status in statuses), findings)


def _find(comparison: Comparison, view: View, comparisons: int) -> Finding:
    paper = _paper_value(comparison, view)
    a, b = view.paired(comparison.a, comparison.b, comparison.metric, comparison.b_metric)
    over_tasks = "task" not in comparison.a
    if not len(a):
        return Finding(comparison, "not run", paper)
    if over_tasks and not set(view.experiment.tasks) <= set(view.tasks):
        return Finding(comparison, "not run", paper, reason="it needs all the tasks")

    seeds = len(a)
    if isinstance(comparison, Wins) and over_tasks:
        places = [
            [{**side, "task": t} for side in (comparison.a, comparison.b)] for t in view.tasks
        ]
        a, b = np.hstack(
            [view.paired(first, second, comparison.metric) for first, second in places]
        )
    interval, (low, high) = comparison.interval(a, b, comparisons), comparison.region
    inside = min(interval.estimate - low, high - interval.estimate)
    slack = inside / max(interval.high - interval.low, 1e-12)
    status: Status = "inconclusive"
    reason, needed = "", None
    if seeds == 1:
        reason = "one seed gives no interval"
    elif low < interval.low and interval.high < high:
        status = "supported"
    elif interval.high < low or interval.low > high:
        status = "contradicted"
    elif isinstance(comparison, Beats):
        # The paper's gap is only expected of the paper's protocol.
        claimed = paper if paper and low < paper < high and view.as_published else None
        if claimed and not interval.low <= claimed <= interval.high:
            status, reason = "contradicted", "no gain is detected, and the paper's is ruled out"
        elif gap := claimed or interval.estimate:
            needed = seeds_to_resolve(abs(gap), float(np.std(a - b, ddof=1)), comparisons)
    elif isinstance(comparison, Ratio | Steadier) and interval.bounded:
        expected = (
            paper if paper and low < paper < high and view.as_published else interval.estimate
        )
        gap = min(abs(math.log(expected / bound)) for bound in (low, high) if 0 < bound < math.inf)
        if isinstance(comparison, Ratio):
            deviation = float(np.std(log_ratios(a, b), ddof=1))
        else:  # that of the logarithm of a ratio of spreads, in large unpaired samples
            deviation = 1.0
        needed = seeds_to_resolve(gap, deviation, comparisons)
    return Finding(comparison, status, paper, interval, seeds, reason, needed, slack)


def _paper_value(comparison: Comparison, view: View) -> float | None:
    suffix = "_sd" if isinstance(comparison, Steadier) else ""
    a = view.published(comparison.a, comparison.metric + suffix)
    b = view.published(comparison.b, comparison.b_metric + suffix)
    if a is None or b is None:
        return None
    return a - b if isinstance(comparison, Beats) else a / b
