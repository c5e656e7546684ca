"""Claims and their verdicts, as tables."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from ..records.gains import FEWEST_FOR_EMPHASIS
from ..records.verdicts import Finding, Standing, Verdict, judge, margin_text, widened_intervals
from ..records.views import View
from ..spec.experiment import FIRST_RULE
from .labels import data_text, describe, scale_text
from .sheet import Entry, Sheet

HEADER = ["claim", "deciding comparison", "paper", "ours [95% interval]", "verdict"]
CAPTION = (
    "The comparison shown is the one that decides the claim, with its plain 95% interval. A signed "
    "number is a difference, and × marks a ratio."
)
REGISTERED_CAPTION = (
    "These are the verdicts of the rule that was fixed with the study. Its intervals are widened "
    "for the number of a claim's comparisons."
)
AFTER_THE_FACT = "after the fact"
QUESTIONS = ["is there a lead?", "is it as large as published?", "is it negligible?"]
STANDINGS: dict[Standing, str] = {
    "verdict": "Verdicts",
    "indication": "Indications only",
    "ours": "Our own claims",
}
SEWA_PAPER, OTHERS = "the SeWA paper", "other papers"
PAPERS = {
    "poster": "the Lookahead poster",
    "WSM": OTHERS,
}  # by source; the rest are SeWA's sections
# As an indication, a status gets words that can't be taken for a verdict.
INDICATED = {
    "supported": "points for",
    "fails": "points against",
    "contradicted": "points against",
    "not replicated": "unclear",
    "inconclusive": "unclear",
}
PAPERS_DATA = ("d4rl-v2", "-hub", "synthetic-sphere")  # the endings of those names


def verdicts(view: View) -> list[Verdict]:
    if "verdicts" not in view.memo:
        view.memo["verdicts"] = [judge(claim, view) for claim in view.experiment.claims]
    return view.memo["verdicts"]


def claim_sheets(view: View) -> list[Sheet]:
    """A page's verdicts, any that were registered under the first rule, and each comparison."""
    if not view.experiment.claims:
        return []
    sheets, title, caption = [], "Claims", CAPTION
    if view.rule == FIRST_RULE:
        title = f"Claims, {AFTER_THE_FACT}"
        caption += " The rule that gives these verdicts was adopted after the runs began."
    if view.rule == FIRST_RULE and view.experiment.registered:
        registered = [judge(claim, view, widened_intervals) for claim in view.experiment.claims]
        rows = [verdict_row(view, verdict) for verdict in registered]
        sheets.append(
            _sheet("registered", "Claims, as registered", HEADER, rows, REGISTERED_CAPTION)
        )
    rows = [verdict_row(view, verdict) for verdict in verdicts(view)]
    sheets += [_sheet("claims", title, HEADER, rows, caption), _comparisons_sheet(view)]
    return [sheet for sheet in sheets if sheet.rows]


def _comparisons_sheet(view: View) -> Sheet:
    rows = {}
    for finding in (finding for verdict in verdicts(view) for finding in verdict.findings):
        if not (answers := finding.answers):
            continue
        size = answers.size or ""
        if answers.paper_is_noise:
            size += f"; the paper's is within the noise of {view.experiment.published_seeds} seeds"
        negligible = "not shown"
        if answers.equivalent_within:
            negligible = f"equivalent within {margin_text(answers.equivalent_within)}"
        name = _comparison(view, finding)
        texts = (
            name,
            _paper(view, finding),
            _estimate(view, finding),
            answers.lead,
            size,
            negligible,
        )
        rows[name] = [Entry(text) for text in texts]
    caption = (
        "Each difference is paired by seed and answers for itself, with no correction for the "
        "others. A margin is a percentage of the second cell's mean."
    )
    header = ["comparison", "paper", "ours [95% interval]", *QUESTIONS]
    return _sheet("comparisons", "Each comparison", header, list(rows.values()), caption)


def tally(views: Sequence[View]) -> str:
    counts = Counter(v.status for view in views for v in verdicts(view) if v.standing == "verdict")
    return ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))


def scorecards(views: Sequence[View], link: Callable[[View], str]) -> list[Sheet]:
    """The papers' verdicts, then their indications, and then our own claims."""
    cards = [
        replace(card, title=f"{card.title}: {paper}" if paper else card.title)
        for standing in STANDINGS
        for paper in (dict.fromkeys([SEWA_PAPER, *PAPERS.values()]) if standing != "ours" else [""])
        for card in [scorecard(views, link, standing, paper)]
    ]
    return [card for card in cards if card.rows]


def scorecard(
    views: Sequence[View],
    link: Callable[[View], str],
    standing: Standing = "verdict",
    paper: str = "",
) -> Sheet:
    rows = []
    for view in views:
        for verdict in verdicts(view):
            if verdict.standing == standing and paper in ("", _paper_of(view, verdict)):
                setting = [scale_text(view), data_text(view)] if view.cells else ["", ""]
                name = Entry(view.experiment.name, link=link(view) if view.cells else "")
                remarks = [AFTER_THE_FACT] if view.rule == FIRST_RULE else []
                rows.append([name, *verdict_row(view, verdict, remarks), *map(Entry, setting)])
    return _sheet("scorecard", STANDINGS[standing], ["experiment", *HEADER, "scale", "data"], rows)


def _paper_of(view: View, verdict: Verdict) -> str:
    if view.experiment.declared_in:
        return OTHERS
    return PAPERS.get(verdict.claim.source, SEWA_PAPER)


def _sheet(
    name: str, title: str, header: list[str], rows: list[list[Entry]], caption: str = CAPTION
) -> Sheet:
    numbers = [{h: e.text + e.suffix for h, e in zip(header, row, strict=True)} for row in rows]
    return Sheet(name, title, caption, header, rows, len(header), numbers)


def verdict_row(view: View, verdict: Verdict, more: Sequence[str] = ()) -> list[Entry]:
    """The entries under `HEADER`. `more` is added to the remarks beside the verdict."""
    finding, remarks = verdict.deciding, []
    if finding.seeds > 1:
        remarks.append(f"{finding.seeds} seeds")
    remarks += _reasons(verdict)
    if len(verdict.findings) > 1 and verdict.status != "not run":
        holding = sum(finding.status == "supported" for finding in verdict.findings)
        remarks.append(f"{holding} of {len(verdict.findings)} comparisons hold")
    status, decided = verdict.status, verdict.status not in ("inconclusive", "not run")
    if verdict.standing == "indication" and status != "not run":
        status, decided = INDICATED[status], False
        remarks.append(f"an indication: {verdict.indication}")
    elif verdict.standing == "verdict" and status != "not run":
        remarks += differences_from_the_paper(view)
    remarks += more
    return [
        Entry(verdict.claim.text, verdict.claim.source),
        Entry(_comparison(view, finding)),
        Entry(_paper(view, finding)),
        Entry(_estimate(view, finding)),
        Entry(status, "; ".join(remarks), decided and finding.seeds >= FEWEST_FOR_EMPHASIS),
    ]


def _reasons(verdict: Verdict) -> list[str]:
    """A claim that needs every lead is as small as the least of them, whichever is shown."""
    findings = [verdict.deciding]
    if verdict.status == "supported" and verdict.claim.needs_all:
        findings = verdict.findings
    reasons = [part for finding in findings for part in finding.reason.split("; ") if part]
    return list(dict.fromkeys(reasons))


def _paper(view: View, finding: Finding) -> str:
    return "" if finding.paper is None else _number(view, finding, finding.paper)


def _number(view: View, finding: Finding, value: float) -> str:
    return finding.comparison.format(value, view.metric(finding.comparison.metric))


def differences_from_the_paper(view: View) -> list[str]:
    recipe = view.overrides.get("recipe") or view.experiment.settings.get("recipe", "ours")
    assumed = ["recipe assumed"] if view.experiment.recipe_assumed else []
    other_data = not all(name.endswith(PAPERS_DATA) for name in view.data)
    return ["not the paper's data"] * other_data + (
        assumed if recipe == "ours" else [f"recipe: {recipe}"]
    )


def _comparison(view: View, finding: Finding) -> str:
    one = finding.comparison
    shared = {axis: value for axis, value in one.a.items() if one.b.get(axis) == value}
    a, b = ({k: v for k, v in side.items() if k not in shared} for side in (one.a, one.b))
    pair = f"{describe(view, a)} vs {describe(view, b)}" if a or b else ""
    metric = one.metric if one.metric == one.b_metric else f"{one.metric} / {one.b_metric}"
    return "; ".join(
        filter(None, [pair, describe(view, shared), metric.replace("_", " "), one.statistic])
    )


def _estimate(view: View, finding: Finding) -> str:
    if (interval := finding.interval) is None:
        return ""
    values = interval.estimate, interval.low, interval.high
    estimate, low, high = (_number(view, finding, value) for value in values)
    return f"{estimate} [{low}, {high}]" if interval.bounded else estimate
