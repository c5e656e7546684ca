"""Decides claims from records. docs/statistics.md states the rule."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ..spec.claims import Beats, Claim, Comparison, Pairs
from ..spec.experiment import FIRST_RULE, SECOND_RULE
from ..spec.intervals import ALPHA, TAIL, Interval, critical_value, mean_interval
from ..spec.metrics import TIMES, Metric
from .answers import Answers, PublishedLead, answer, is_equivalent
from .views import View

# Only the first rule says "contradicted" and "not replicated".
Status = Literal["supported", "fails", "contradicted", "not replicated", "inconclusive", "not run"]
Standing = Literal["verdict", "indication", "ours"]  # only verdicts count for or against a paper
WORST_FIRST: tuple[Status, ...] = ("fails", "contradicted", "not replicated")


@dataclass(frozen=True)
class Reason:
    """Why a comparison has its status."""

    text: str
    kind: Literal["small", "equivalent", "behind", "other"] = "other"  # what the tests showed


@dataclass(frozen=True)
class Finding:
    """What the records say of one comparison of a claim."""

    comparison: Comparison
    status: Status  # its part in the claim's verdict
    paper: float | None  # the paper's value of its statistic
    interval: Interval | None = None
    seeds: int = 0  # those that both of its cells have
    reasons: tuple[Reason, ...] = ()
    answers: Answers | None = None  # for a difference, those that it gives by itself

    @property
    def reason(self) -> str:
        """Its reasons as one text."""
        return "; ".join(reason.text for reason in self.reasons)

    def shows(self, kind: str) -> bool:
        """Whether it has a reason of that kind."""
        return any(reason.kind == kind for reason in self.reasons)

    @property
    def slack(self) -> float:
        """How far the estimate lies inside the claimed region, in widths of the interval."""
        if self.interval is None:
            return -math.inf
        low, high = self.comparison.region
        inside = min(self.interval.estimate - low, high - self.interval.estimate)
        return inside / max(self.interval.high - self.interval.low, 1e-12)


@dataclass(frozen=True)
class Verdict:
    """What the records say of a claim."""

    claim: Claim
    status: Status
    findings: tuple[Finding, ...]  # one for each of its comparisons
    indication: str = ""  # why this run can only give an indication, if that is so

    @property
    def standing(self) -> Standing:
        """Whether it counts for or against a paper."""
        if self.claim.source == "ours":
            return "ours"
        return "indication" if self.indication else "verdict"

    @property
    def deciding(self) -> Finding:
        """Of the comparisons that set the status, the one that the verdict rests on."""
        alike = [finding for finding in self.findings if finding.status == self.status]
        if self.claim.needs_all:
            return min(alike, key=lambda finding: finding.slack)
        return max(alike, key=lambda finding: finding.slack)


@dataclass(frozen=True)
class Sample:
    """The paired values behind a comparison, from enough seeds to test it."""

    comparison: Comparison
    a: np.ndarray
    b: np.ndarray
    metric: Metric
    baseline: float  # the mean of the cell b, over the paired seeds
    margin: float
    paper: PublishedLead | None

    @property
    def leads(self) -> np.ndarray:
        """The paired differences, positive where a is better."""
        return self.comparison.sign * (self.a - self.b)

    def interval(self, tail: float = TAIL) -> Interval:
        """The comparison's statistic, with its interval."""
        return self.comparison.interval(self.a, self.b, tail)


Outcome = tuple[Status, list[Reason], Interval]  # the last is the interval to show
VerdictRule = Callable[[Sample, Claim], Outcome]


def one_sided_tests(sample: Sample, claim: Claim) -> Outcome:
    """The rule in force: a paper's negligible lead fails only if it is below the published one."""
    status, reasons, shown = tests_against_the_margin(sample, claim)
    if not any(reason.kind == "equivalent" for reason in reasons) or claim.source == "ours":
        return status, reasons, shown
    ways_to_fail = len(claim.comparisons) if claim.needs_all else 1
    largest = mean_interval(sample.leads, ALPHA / ways_to_fail).high
    if sample.paper and largest < sample.paper.value:
        return status, reasons, shown
    return "inconclusive", [*reasons, _largest_lead(sample)], shown


def tests_against_the_margin(sample: Sample, claim: Claim) -> Outcome:
    """The second rule. An outcome that any one comparison can cause is corrected for them."""
    count = len(claim.comparisons)
    ways_to_hold, ways_to_fail = (1, count) if claim.needs_all else (count, 1)
    region = sample.comparison.region
    shown = sample.interval()
    is_difference = isinstance(sample.comparison, Beats)
    bound = sample.margin * sample.baseline

    if sample.interval(ALPHA / ways_to_hold).inside(*region):
        reasons = []
        if is_difference and is_equivalent(sample.leads, bound, ALPHA):
            reasons.append(Reason(f"small: within {margin_text(sample.margin)}", "small"))
        if not shown.inside(*region):
            reasons.append(Reason("by one-sided tests, though not by the 95% interval"))
        return "supported", reasons, shown
    if sample.interval(TAIL / ways_to_fail).outside(*region):
        reason = (
            Reason("behind", "behind") if is_difference else Reason("outside the claimed range")
        )
        return "fails", [reason], shown
    if is_difference and is_equivalent(sample.leads, bound, ALPHA / ways_to_fail):
        within = Reason(f"equivalent within {margin_text(sample.margin)}", "equivalent")
        return "fails", [within], shown
    return "inconclusive", [_largest_lead(sample)] if is_difference else [], shown


def _largest_lead(sample: Sample) -> Reason:
    interval = sample.interval()
    comparison = sample.comparison
    largest = interval.high if comparison.sign > 0 else interval.low
    if largest * comparison.sign <= 0:
        return Reason("behind by itself, but not when corrected for the number of comparisons")
    return Reason(f"a lead of up to {sample.metric.format_size(largest)} is possible")


def widened_intervals(sample: Sample, claim: Claim) -> Outcome:
    """The first rule, which widens each interval for the number of comparisons."""
    tail = TAIL / len(claim.comparisons)
    region = sample.comparison.region
    interval = sample.interval(tail)
    if interval.inside(*region):
        return "supported", [], interval
    if interval.outside(*region):
        return "contradicted", [], interval
    if sample.paper and _falls_short(sample.leads, sample.paper, tail):
        reason = Reason("no gain is detected, and the paper's is beyond noise")
        return "not replicated", [reason], interval
    return "inconclusive", [], interval


def _falls_short(leads: np.ndarray, paper: PublishedLead, tail: float) -> bool:
    """Whether the mean lead is below the paper's by more than the noise of both."""
    n = len(leads)
    variance = float(np.var(leads, ddof=1))
    ours = variance / n
    theirs = variance / paper.seeds if paper.error is None else paper.error**2
    freedom = n - 1
    if paper.error and paper.seeds > 1:  # Welch and Satterthwaite; that error is from two cells
        freedom = (ours + theirs) ** 2 / (ours**2 / (n - 1) + theirs**2 / (2 * (paper.seeds - 1)))
    shortfall = paper.value - float(leads.mean())
    return shortfall > critical_value(freedom, tail) * math.sqrt(ours + theirs)


# The studies that were registered under one of these keep its verdicts.
EARLIER_RULES: dict[int, VerdictRule] = {
    FIRST_RULE: widened_intervals,
    SECOND_RULE: tests_against_the_margin,
}


def margin_text(margin: float) -> str:
    """A margin of 0.01 as ±1%."""
    return f"±{100 * margin:g}%"


def judge(claim: Claim, view: View, rule: VerdictRule = one_sided_tests) -> Verdict:
    """Decide a claim. `rule` gives each comparison its status."""
    findings = tuple(_find(comparison, claim, view, rule) for comparison in claim.comparisons)
    # The claim takes the first status in this order that any of its comparisons has.
    order: Sequence[Status] = (*WORST_FIRST, "not run", "inconclusive", "supported")
    if not claim.needs_all:
        order = ("supported", "not run", "inconclusive", *reversed(WORST_FIRST))
    if view.experiment.registered:  # no comparison decides until all of them have their seeds
        order = ("not run", *order)
    status = min(findings, key=lambda finding: order.index(finding.status)).status
    return Verdict(claim, status, findings, _why_an_indication(claim, view))


def _why_an_indication(claim: Claim, view: View) -> str:
    if claim.indication:
        return claim.indication
    if any(comparison.metric in TIMES for comparison in claim.comparisons):
        return "a time on other hardware"
    if view.headers and not view.as_published:
        return "below the paper's scale" if view.scale != "paper" else "with changed settings"
    return ""


def _find(comparison: Comparison, claim: Claim, view: View, rule: VerdictRule) -> Finding:
    experiment = view.experiment
    comparison = replace(comparison, better=comparison.better or view.better.get(comparison.metric))
    paper = comparison.paper_value(view)

    def not_run(reason: str) -> Finding:
        return Finding(comparison, "not run", paper, reasons=(Reason(reason),) if reason else ())

    if comparison.directed and not comparison.sign:
        reason = f"the task's `better` doesn't say which way {comparison.metric} improves"
        return not_run(reason)

    pairs = comparison.pairs(view)
    failed_seeds = view.failed_seeds(*comparison.cells)
    if experiment.registered:
        pairs = {seed: runs for seed, runs in pairs.items() if seed in experiment.seed_range}
        failed_seeds &= set(experiment.seed_range)
    seeds = len(pairs)
    failed = len(failed_seeds)
    if not seeds:
        return not_run(f"{failed} failed" if failed else "")
    if "task" not in comparison.a and not set(experiment.tasks) <= set(view.tasks):
        return not_run("it needs all the tasks")
    if experiment.registered and seeds < experiment.seeds:
        reason = f"{seeds} of its {experiment.seeds} seeds are in"
        if failed:
            reason += f", and {failed} failed"
        return not_run(reason)

    sample = _sample(comparison, pairs, view)
    if failed or seeds == 1:
        reason = "one seed gives no interval"
        if failed:
            reason = f"{failed} more failed, and the survivors may mislead"
        return Finding(
            comparison,
            "inconclusive",
            paper,
            interval=sample.interval(),
            seeds=seeds,
            reasons=(Reason(reason),),
        )

    status, reasons, interval = rule(sample, claim)
    answers = None
    if isinstance(comparison, Beats):
        answers = answer(sample.leads, sample.baseline, sample.margin, sample.paper)
    return Finding(comparison, status, paper, interval, seeds, tuple(reasons), answers)


def _sample(comparison: Comparison, pairs: Pairs, view: View) -> Sample:
    a, b = np.array([pair for runs in pairs.values() for pair in runs]).T
    baselines = view.by_seed(comparison.b, comparison.b_metric)
    return Sample(
        comparison=comparison,
        a=a,
        b=b,
        metric=view.metric(comparison.metric),
        baseline=float(np.mean([baselines[seed] for seed in pairs])),
        margin=view.experiment.margin,
        paper=_published_lead(comparison, view),
    )


def _published_lead(comparison: Comparison, view: View) -> PublishedLead | None:
    """The paper's lead is only expected of the paper's protocol."""
    if not (isinstance(comparison, Beats) and view.as_published):
        return None
    lead = comparison.sign * (comparison.paper_value(view) or 0)
    if lead <= 0:
        return None
    return PublishedLead(lead, view.experiment.published_seeds, comparison.paper_error(view))
