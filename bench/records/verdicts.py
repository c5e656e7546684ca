"""Decides claims from records."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ..spec.claims import Claim, Comparison
from ..spec.intervals import Interval
from ..spec.metrics import TIMES
from .views import View

Status = Literal["supported", "contradicted", "not replicated", "inconclusive", "not run"]
Standing = Literal["verdict", "indication", "ours"]  # only verdicts count for or against a paper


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
    indication: str = ""  # why this run can't give the claim a verdict, if it can't

    @property
    def standing(self) -> Standing:
        if self.claim.source == "ours":
            return "ours"
        return "indication" if self.indication else "verdict"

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
    order: list[Status] = ["contradicted", "not replicated", "not run", "inconclusive", "supported"]
    if not claim.needs_all:
        order = ["supported", "not run", "inconclusive", "not replicated", "contradicted"]
    status: Status = next(status for status in order if status in statuses)
    return Verdict(claim, status, findings, _why_an_indication(claim, view))


def _why_an_indication(claim: Claim, view: View) -> str:
    if claim.indication:
        return claim.indication
    if any(one.metric in TIMES for one in claim.comparisons):
        return "a time on other hardware"
    if view.headers and not view.as_published:
        return "below the paper's scale" if view.scale != "paper" else "with changed settings"
    return ""


def _find(comparison: Comparison, view: View, comparisons: int) -> Finding:
    experiment = view.experiment
    comparison = replace(comparison, better=comparison.better or view.better.get(comparison.metric))
    paper = comparison.paper_value(view)
    if comparison.directed and not comparison.sign:
        reason = f"the task's `better` doesn't say which way {comparison.metric} improves"
        return Finding(comparison, "not run", paper, reason=reason)
    pairs, failed = comparison.pairs(view), len(view.failed_seeds(*comparison.cells))
    if experiment.registered:
        pairs = {seed: own for seed, own in pairs.items() if seed in experiment.seed_range}
    seeds = len(pairs)
    if not seeds:
        return Finding(comparison, "not run", paper, reason=f"{failed} failed" * bool(failed))
    if "task" not in comparison.a and not set(experiment.tasks) <= set(view.tasks):
        return Finding(comparison, "not run", paper, reason="it needs all the tasks")
    if experiment.registered and seeds + failed < experiment.seeds:
        reason = f"{seeds} of its {experiment.seeds} seeds are in"
        return Finding(comparison, "not run", paper, reason=reason)

    a, b = np.array([pair for own in pairs.values() for pair in own]).T
    interval, (low, high) = comparison.interval(a, b, comparisons), comparison.region
    inside = min(interval.estimate - low, high - interval.estimate)
    slack = inside / max(interval.high - interval.low, 1e-12)
    # The paper's value is only expected of the paper's protocol.
    claimed = paper if paper and low < paper < high and view.as_published else None
    status: Status = "inconclusive"
    reason, needed = "", None
    if failed:
        reason = f"{failed} more failed, and the survivors may mislead"
    elif seeds == 1:
        reason = "one seed gives no interval"
    elif low < interval.low and interval.high < high:
        status = "supported"
    elif interval.high < low or interval.low > high:
        status = "contradicted"
    elif claimed and comparison.falls_short(a, b, view, experiment.published_seeds, comparisons):
        status, reason = "not replicated", "no gain is detected, and the paper's is beyond noise"
    elif interval.bounded:
        # If these seeds were enough for the paper's gap, the measured one is left to resolve.
        gaps = [gap for gap in (claimed, interval.estimate) if gap]
        counts = (comparison.seeds_needed(a, b, gap, comparisons) for gap in gaps)
        needed = next((count for count in counts if count and count > seeds), None)
    return Finding(comparison, status, paper, interval, seeds, reason, needed, slack)
