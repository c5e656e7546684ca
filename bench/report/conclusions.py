"""An experiment's main claims, answered in plain sentences."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from ..records.repeats import is_exact, numbers_digest
from ..records.verdicts import Finding, Verdict, margin_text
from ..records.views import View
from ..spec.intervals import TAIL, mean_interval
from .labels import counted, data_text, describe, label, listed
from .scorecard import verdicts

# By experiment, what its committed records say. `scripts/check_results.py` keeps it current, and
# it is in the package so that an install can quote it.
COMMITTED = Path(__file__).with_name("conclusions.json")
# The same for the numbers of the committed Table 2: a digest of each record's, by its key.
COMMITTED_NUMBERS = Path(__file__).with_name("table2_numbers.json")
OUTCOMES = {"supported": "is supported", "fails": "fails", "inconclusive": "is inconclusive"}
SMALLER = "smaller than published"
UNDECIDED = "neither shown to lead nor to match"


def what_a_run_can_tell(view: View) -> str:
    """What one run shows of its first claim, and how large a lead its seeds can see."""
    verdict = verdicts(view)[0]
    findings = [finding for finding in verdict.findings if finding.answers]
    if not findings:
        reason = verdict.deciding.reason or "it lacks some of the methods"
        return f"This run can't test whether {verdict.claim.text}: {reason}."

    first = findings[0]
    margin = view.experiment.margin
    relations = {}
    for finding in findings:  # a claim needs all its leads, but one by itself could be luck
        is_luck = finding.status == "supported" and not _is_ahead_corrected(view, finding, findings)
        relations[_rival(view, finding)] = (
            UNDECIDED if is_luck else _tested_relation(finding, margin)
        )
    text = f"With {counted(first.seeds, 'seed')}, {_sentence(_subject(view, first), relations)}."
    metric = view.metric(first.comparison.metric)
    intervals = [finding.interval for finding in findings if finding.interval]
    half_width = median(interval.high - interval.estimate for interval in intervals)
    text += f" This run measures a lead to about ±{metric.format(half_width)} in {metric.title}"
    leads = [finding.comparison.sign * finding.paper for finding in findings if finding.paper]
    if leads:
        least = metric.format(min(leads), signed=True)
        most = metric.format(max(leads), signed=True)
        text += f", and the paper's leads are {least} to {most}"
    return f"{text}."


def _is_ahead_corrected(view: View, finding: Finding, among: Sequence[Finding]) -> bool:
    comparison = finding.comparison
    a, b = view.paired(comparison.a, comparison.b, comparison.metric)
    return mean_interval(comparison.sign * (a - b), TAIL / len(among)).low > 0


def is_complete(arm: View) -> bool:
    """Whether every comparison of a registered experiment's first claim has all of its seeds."""
    return all(finding.answers for finding in verdicts(arm)[0].findings)


def conclusion(arms: Sequence[View]) -> str:
    """State a registered experiment's verdicts and what all arms show, or how many seeds are in."""
    experiment = arms[0].experiment
    name = f"`make {experiment.name}`"
    by_claim = list(zip(*(verdicts(arm)[: experiment.main_claims] for arm in arms), strict=True))
    if not all(is_complete(arm) for arm in arms):
        return f"{name} has no answer yet: {_progress(arms, by_claim[0])}."

    data = data_text(arms[0]) if len(arms) == 1 else f"each of {len(arms)} sources of data"
    sentences = [f"{name} has {experiment.seeds} seeds on {data}."]
    for decided in by_claim:
        if all(verdict.status != "not run" for verdict in decided):
            sentences += _claim_sentences(arms, decided)
    return " ".join(sentences)


def _claim_sentences(arms: Sequence[View], decided: Sequence[Verdict]) -> list[str]:
    """`decided` has one claim's verdict on each arm."""
    shared = {}
    smaller = []
    for findings in zip(*(verdict.findings for verdict in decided), strict=True):
        rival = _rival(arms[0], findings[0])
        relations = {_tested_relation(finding, arms[0].experiment.margin) for finding in findings}
        if len(relations) == 1:
            shared[rival] = relations.pop()
        elif all(finding.status == "supported" for finding in findings):  # on some, by little
            shared[rival] = "ahead of"
        if all(finding.answers and finding.answers.size == SMALLER for finding in findings):
            smaller.append(rival)

    subject = _subject(arms[0], decided[0].findings[0])
    text = f"The claim that {decided[0].claim.text} {_outcome(arms, decided)}"
    sentences = [f"{text}: {_sentence(subject, shared)}." if shared else f"{text}."]
    if smaller:
        sentences.append(f"Any lead over {listed(smaller)} is {SMALLER}.")
    if _disagree(decided):
        sentences.append("The sources disagree.")
    return sentences


def committed_conclusion(experiment: str) -> str:
    """The `conclusion` of that experiment's committed records."""
    return json.loads(COMMITTED.read_text("utf-8"))[experiment]


def agreement(view: View) -> str:
    """Whether a view's numbers equal those of the committed records with the same keys."""
    committed = json.loads(COMMITTED_NUMBERS.read_bytes())
    known = [record for record in view.records if is_exact(record) and record["key"] in committed]
    if not known:
        return "No committed record has the scale, data, seeds and settings of any of these."
    same = sum(numbers_digest(record) == committed[record["key"]] for record in known)
    count = f"All {same:,}" if same == len(known) else f"Only {same:,} of {len(known):,}"
    text = f"{count} records equal the committed ones, in metrics, episodes and selections."
    if len(known) < len(view.records):
        text += f" The other {len(view.records) - len(known):,} have no committed counterpart."
    return text


def _progress(arms: Sequence[View], decided: Sequence[Verdict]) -> str:
    states = []
    for arm, verdict in zip(arms, decided, strict=True):
        if is_complete(arm):
            states.append(f"all {arm.experiment.seeds} seeds are in")
        else:
            states.append(verdict.deciding.reason or "records are missing")
    if len(arms) > 1 and len(set(states)) == 1:
        return f"on each of {len(arms)} sources of data, {states[0]}"
    places = [f"on {data_text(arm)}, {state}" for arm, state in zip(arms, states, strict=True)]
    return "; ".join(places)


def _disagree(decided: Sequence[Verdict]) -> bool:
    """Whether the arms show opposite things. One that shows less than another doesn't disagree."""
    if {"supported", "fails"} <= {verdict.status for verdict in decided}:
        return True
    for findings in zip(*(verdict.findings for verdict in decided), strict=True):
        is_ahead = any(finding.status == "supported" for finding in findings)
        if is_ahead and any(finding.shows("behind") for finding in findings):
            return True
    return False


def _outcome(arms: Sequence[View], decided: Sequence[Verdict]) -> str:
    outcomes = []
    for verdict in decided:
        outcome = OUTCOMES[verdict.status]
        if verdict.status == "supported" and any(one.shows("small") for one in verdict.findings):
            outcome += ", with a small lead"
        outcomes.append(outcome)
    if len(set(outcomes)) == 1:
        return outcomes[0]
    sides = [f"{outcome} on {data_text(arm)}" for arm, outcome in zip(arms, outcomes, strict=True)]
    return ", but ".join(sides)


def _tested_relation(finding: Finding, margin: float) -> str:
    """What the verdict's own tests show. The rival's name is to follow."""
    if finding.status == "supported":
        return f"less than {100 * margin:g}% ahead of" if finding.shows("small") else "ahead of"
    if finding.shows("behind"):
        return "behind"
    if finding.shows("equivalent"):
        return f"equivalent (within {margin_text(margin)}) to"
    return UNDECIDED


def _subject(view: View, finding: Finding) -> str:
    return label(view, "method", finding.comparison.a["method"])


def _rival(view: View, finding: Finding) -> str:
    return describe(view, finding.comparison.b)


def _sentence(subject: str, relations: dict[str, str]) -> str:
    rivals = defaultdict(list)
    for rival, relation in relations.items():
        rivals[relation].append(rival)
    parts = [f"{relation} {listed(names)}" for relation, names in rivals.items()]
    return f"{subject} is {listed(parts, ', and ')}"
