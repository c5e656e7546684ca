"""An experiment's first claim, answered in plain sentences."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import median

from ..records.answers import Answers
from ..records.verdicts import Finding, Verdict, margin_text
from ..records.views import View
from .labels import counted, data_text, describe, label
from .scorecard import verdicts

# By experiment, what its committed records say. `scripts/check_results.py` keeps it current, and
# it is in the package so that an install can quote it.
COMMITTED = Path(__file__).with_name("conclusions.json")
OUTCOMES = {"supported": "is supported", "fails": "fails", "inconclusive": "is inconclusive"}


def what_a_run_can_tell(view: View) -> str:
    """What one run shows of its first claim, and how large a lead its seeds can see."""
    verdict = verdicts(view)[0]
    findings = [finding for finding in verdict.findings if finding.answers]
    if not findings:
        reason = verdict.deciding.reason or "it lacks some of the methods"
        return f"This run can't test whether {verdict.claim.text}: {reason}."

    first = findings[0]
    relations = {_rival(view, finding): _relation([finding]) for finding in findings}
    text = f"With {counted(first.seeds, 'seed')}, {_sentence(_subject(view, first), relations)}."
    metric = view.metric(first.comparison.metric)
    intervals = [finding.interval for finding in findings if finding.interval]
    half_width = median(interval.high - interval.estimate for interval in intervals)
    text += f" This run measures a lead to about ±{metric.format(half_width)} in {metric.title}"
    published = [abs(finding.paper) for finding in findings if finding.paper]
    if published:
        least = metric.format(min(published))
        most = metric.format(max(published))
        text += f", and the paper's leads are {least} to {most}"
    return f"{text}."


def conclusion(arms: Sequence[View]) -> str:
    """What a registered experiment found, from one view for each source of data that it ran on."""
    experiment = arms[0].experiment
    decided = [verdicts(arm)[0] for arm in arms]
    claim = decided[0].claim.text
    if not all(finding.answers for verdict in decided for finding in verdict.findings):
        states = [
            f"on {data_text(arm)}, {verdict.deciding.reason or 'records are missing'}"
            for arm, verdict in zip(arms, decided, strict=True)
        ]
        return f"`make {experiment.name}` has no answer yet: {'; '.join(states)}."

    relations, disagreements = _compare_arms(arms, decided)
    data = data_text(arms[0]) if len(arms) == 1 else f"each of {len(arms)} sources of data"
    text = f"In `make {experiment.name}`, with {experiment.seeds} seeds on {data}, "
    text += f"the claim that {claim} {_outcome(arms, decided)}"
    if relations:
        text += f": {_sentence(_subject(arms[0], decided[0].findings[0]), relations)}"
    if disagreements:
        text += f". The sources disagree {'; and '.join(disagreements)}"
    return f"{text}."


def committed_conclusion(experiment: str) -> str:
    """The `conclusion` of that experiment's committed records."""
    return json.loads(COMMITTED.read_text("utf-8"))[experiment]


def _compare_arms(
    arms: Sequence[View], decided: Sequence[Verdict]
) -> tuple[dict[str, str], list[str]]:
    """The relation to each rival on which the arms agree, and a clause for each other rival."""
    relations = {}
    disagreements = []
    for findings in zip(*(verdict.findings for verdict in decided), strict=True):
        rival = _rival(arms[0], findings[0])
        if len({_answers(finding).lead for finding in findings}) == 1:
            relations[rival] = _relation(findings)
            continue
        sides = [
            f"{_relation([finding])} it on {data_text(arm)}"
            for arm, finding in zip(arms, findings, strict=True)
        ]
        disagreements.append(f"on {rival}, where it is {', and '.join(sides)}")
    return relations, disagreements


def _outcome(arms: Sequence[View], decided: Sequence[Verdict]) -> str:
    outcomes = []
    for verdict in decided:
        outcome = OUTCOMES[verdict.status]
        is_small = any("small" in finding.reason for finding in verdict.findings)
        if verdict.status == "supported" and is_small:
            outcome += ", with a small lead"
        outcomes.append(outcome)
    if len(set(outcomes)) == 1:
        return outcomes[0]
    sides = [f"{text} on {data_text(arm)}" for arm, text in zip(arms, outcomes, strict=True)]
    return ", but ".join(sides)


def _answers(finding: Finding) -> Answers:
    assert finding.answers is not None
    return finding.answers


def _relation(findings: Sequence[Finding]) -> str:
    """What all the findings show, which agree on the lead. The rival's name is to follow."""
    margins = [_answers(finding).equivalent_within for finding in findings]
    margin = max(filter(None, margins)) if all(margins) else None
    lead = _answers(findings[0]).lead
    if lead == "no clear lead":
        if margin:
            return f"equivalent (within {margin_text(margin)}) to"
        return "not clearly different from"
    relation = "ahead of" if lead == "ahead" else "behind"
    return f"less than {margin_text(margin)[1:]} {relation}" if margin else relation


def _subject(view: View, finding: Finding) -> str:
    return label(view, "method", finding.comparison.a["method"])


def _rival(view: View, finding: Finding) -> str:
    return describe(view, finding.comparison.b)


def _sentence(subject: str, relations: dict[str, str]) -> str:
    rivals = defaultdict(list)
    for rival, relation in relations.items():
        rivals[relation].append(rival)
    parts = [f"{relation} {_listed(names)}" for relation, names in rivals.items()]
    return f"{subject} is {_listed(parts, ', and ')}"


def _listed(items: Iterable[str], last_joint: str = " and ") -> str:
    *first, last = items
    return f"{', '.join(first)}{last_joint}{last}" if first else last
