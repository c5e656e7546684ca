"""Claims and their verdicts, as tables."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from ..records.answers import Answers
from ..records.gains import FEWEST_FOR_EMPHASIS
from ..records.verdicts import EARLIER_RULES, Finding, Standing, Verdict, judge, margin_text
from ..records.views import View
from ..spec.claims import Claim
from ..spec.experiment import FIRST_RULE, RULE
from .labels import data_text, describe, scale_text
from .sheet import Entry, Sheet

HEADER = ["claim", "deciding comparison", "paper", "ours [95% interval]", "verdict"]
CAPTION = (
    "The comparison shown is the one that decides the claim, with its plain 95% interval. A signed "
    "number is a difference, and × marks a ratio."
)
REGISTERED_CAPTION = "These are the verdicts of the rule that was fixed with the study."
WIDENED = " Its intervals are widened for the number of a claim's comparisons."
CHECKS_CAPTION = (
    "The claim is judged again without each task in turn, and in D4RL's normalised score, which "
    "weighs the tasks otherwise. These checks don't change its verdict. Each entry is the first "
    "method's difference from the column's, with its plain 95% interval."
)
AFTER_THE_FACT = "after the fact"
QUESTIONS = ["is there a lead?", "is it as large as published?", "is it negligible?"]
STANDINGS: dict[Standing, str] = {
    "verdict": "Verdicts",
    "indication": "Indications only",
    "ours": "Our own claims",
}
SEWA_PAPER = "the SeWA paper"
OTHERS = "other papers"
# By a claim's source. Any other source is a section of the SeWA paper.
PAPERS = {"poster": "the Lookahead poster", "WSM": OTHERS}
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
    """The verdict on each of a view's claims. They are worked out once."""
    if "verdicts" not in view.memo:
        view.memo["verdicts"] = [judge(claim, view) for claim in view.experiment.claims]
    return view.memo["verdicts"]


def claim_sheets(view: View) -> list[Sheet]:
    """A page's verdicts, any that were registered under an earlier rule, and each comparison."""
    if not view.experiment.claims:
        return []
    sheets = []
    title = "Claims"
    caption = CAPTION
    if view.rule < RULE:
        title = f"Claims, {AFTER_THE_FACT}"
        caption += " The rule that gives these verdicts was adopted after the runs began."
    if view.rule < RULE and view.experiment.registered:
        rule = EARLIER_RULES[view.rule]
        rows = [verdict_row(view, judge(claim, view, rule)) for claim in view.experiment.claims]
        text = REGISTERED_CAPTION + (WIDENED if view.rule == FIRST_RULE else "")
        sheets.append(_sheet("registered", "Claims, as registered", HEADER, rows, text))
    rows = [verdict_row(view, verdict) for verdict in verdicts(view)]
    sheets.append(_sheet("claims", title, HEADER, rows, caption))
    if view.experiment.registered and isinstance(view.experiment.data, tuple):
        for verdict in verdicts(view)[: view.experiment.main_claims]:
            if verdict.status != "not run":
                sheets.append(_checks_sheet(view, verdict.claim))
    sheets.append(_comparisons_sheet(view))
    return [sheet for sheet in sheets if sheet.rows]


def _checks_sheet(view: View, claim: Claim) -> Sheet:
    """Whether a verdict rests on one task, or on how the tasks are weighed."""
    checks = {}
    if len(view.tasks) > 1:
        checks = {f"without {task}": judge(claim, view.without(task)) for task in view.tasks}
    if "score" in view.records[0]["metrics"]:
        in_score = tuple(replace(comparison, metric="score") for comparison in claim.comparisons)
        checks["in normalised score"] = judge(replace(claim, comparisons=in_score), view)
    rows = []
    for name, verdict in checks.items():
        texts = [estimate_text(view, finding) for finding in verdict.findings]
        rows.append([Entry(text) for text in (name, status_text(verdict), *texts)])
    header = ["check", "outcome", *(describe(view, one.b) for one in claim.comparisons)]
    return _sheet("checks", f"Checks: {claim.text}", header, rows, CHECKS_CAPTION)


def _comparisons_sheet(view: View) -> Sheet:
    rows = {}
    for verdict in verdicts(view):
        for finding in verdict.findings:
            if finding.answers:
                name = _comparison(view, finding)
                texts = [name, _paper(view, finding), estimate_text(view, finding)]
                texts += _answer_texts(view, finding.answers)
                rows[name] = [Entry(text) for text in texts]
    caption = (
        "Each difference is paired by seed and answers for itself, with no correction for the "
        "others. A margin is a percentage of the second cell's mean."
    )
    header = ["comparison", "paper", "ours [95% interval]", *QUESTIONS]
    return _sheet("comparisons", "Each comparison", header, list(rows.values()), caption)


def _answer_texts(view: View, answers: Answers) -> list[str]:
    """The entries under `QUESTIONS`."""
    size = answers.size or ""
    if answers.paper_is_noise:
        size += f"; the paper's is within the noise of {view.experiment.published_seeds} seeds"
    negligible = "not shown"
    if answers.equivalent_within:
        negligible = f"equivalent within {margin_text(answers.equivalent_within)}"
    return [answers.lead, size, negligible]


def tally(views: Sequence[View]) -> str:
    """How many verdicts on the papers' claims have each status, such as "2 fails, 5 supported"."""
    counts = Counter()
    for view in views:
        counts.update(verdict.status for verdict in verdicts(view) if verdict.standing == "verdict")
    return ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))


def scorecards(views: Sequence[View], link: Callable[[View], str]) -> list[Sheet]:
    """Tables of the papers' verdicts, then of their indications, and then of our own claims."""
    rows = defaultdict(list)
    for view in views:
        for verdict in verdicts(view):
            paper = "" if verdict.standing == "ours" else _paper_of(view, verdict)
            rows[verdict.standing, paper].append(_scorecard_row(view, verdict, link))

    header = ["experiment", *HEADER, "scale", "data"]
    cards = []
    for standing, heading in STANDINGS.items():
        for paper in dict.fromkeys(["", SEWA_PAPER, *PAPERS.values()]):
            if (standing, paper) in rows:
                title = f"{heading}: {paper}" if paper else heading
                cards.append(_sheet("scorecard", title, header, rows[standing, paper], CAPTION))
    return cards


def _scorecard_row(view: View, verdict: Verdict, link: Callable[[View], str]) -> list[Entry]:
    remarks = [AFTER_THE_FACT] if view.rule < RULE else []
    entries = verdict_row(view, verdict, remarks)
    if not view.cells:
        return [Entry(view.experiment.name), *entries, Entry(""), Entry("")]
    name = Entry(view.experiment.name, link=link(view))
    return [name, *entries, Entry(scale_text(view)), Entry(data_text(view))]


def _paper_of(view: View, verdict: Verdict) -> str:
    if view.experiment.declared_in:
        return OTHERS
    return PAPERS.get(verdict.claim.source, SEWA_PAPER)


def _sheet(
    name: str, title: str, header: list[str], rows: list[list[Entry]], caption: str
) -> Sheet:
    """A table that holds only text."""
    numbers = []
    for row in rows:
        texts = [entry.text + entry.suffix for entry in row]
        numbers.append(dict(zip(header, texts, strict=True)))
    return Sheet(name, title, caption, header, rows, text_columns=len(header), numbers=numbers)


def status_text(verdict: Verdict) -> str:
    """A verdict's status, in the words of an indication if it is only that."""
    if verdict.standing == "indication" and verdict.status != "not run":
        return INDICATED[verdict.status]
    return verdict.status


def verdict_row(view: View, verdict: Verdict, more: Sequence[str] = ()) -> list[Entry]:
    """The entries under `HEADER`. `more` is added to the remarks beside the verdict."""
    finding = verdict.deciding
    status = status_text(verdict)
    decided = verdict.standing != "indication" and status not in ("inconclusive", "not run")
    remarks = "; ".join([*_remarks(view, verdict), *more])
    return [
        Entry(verdict.claim.text, aside=verdict.claim.source),
        Entry(_comparison(view, finding)),
        Entry(_paper(view, finding)),
        Entry(estimate_text(view, finding)),
        Entry(status, aside=remarks, strong=decided and finding.seeds >= FEWEST_FOR_EMPHASIS),
    ]


def _remarks(view: View, verdict: Verdict) -> list[str]:
    remarks = []
    if verdict.deciding.seeds > 1:
        remarks.append(f"{verdict.deciding.seeds} seeds")
    remarks += _reasons(verdict)
    if verdict.status == "not run":
        return remarks
    if len(verdict.findings) > 1:
        holding = sum(finding.status == "supported" for finding in verdict.findings)
        remarks.append(f"{holding} of {len(verdict.findings)} comparisons hold")
    if verdict.standing == "indication":
        remarks.append(f"an indication: {verdict.indication}")
    elif verdict.standing == "verdict":
        remarks += _differences_from_the_paper(view)
    return remarks


def _reasons(verdict: Verdict) -> list[str]:
    """A claim that needs every lead is as small as the least of them, whichever is shown."""
    findings = [verdict.deciding]
    if verdict.status == "supported" and verdict.claim.needs_all:
        findings = verdict.findings
    return list(dict.fromkeys(reason.text for finding in findings for reason in finding.reasons))


def _paper(view: View, finding: Finding) -> str:
    return "" if finding.paper is None else _number(view, finding, finding.paper)


def _number(view: View, finding: Finding, value: float) -> str:
    return finding.comparison.format(value, view.metric(finding.comparison.metric))


def _differences_from_the_paper(view: View) -> list[str]:
    differences = []
    if not all(name.endswith(PAPERS_DATA) for name in view.data):
        differences.append("not the paper's data")
    recipe = view.overrides.get("recipe") or view.experiment.settings.get("recipe", "ours")
    if recipe != "ours":
        differences.append(f"recipe: {recipe}")
    elif view.experiment.recipe_assumed:
        differences.append("recipe assumed")
    return differences


def _comparison(view: View, finding: Finding) -> str:
    """Such as "SeWA vs LAWA; K = 10; return": what differs, what doesn't, and in which metric."""
    comparison = finding.comparison
    common = {
        axis: value for axis, value in comparison.a.items() if comparison.b.get(axis) == value
    }
    a = {axis: value for axis, value in comparison.a.items() if axis not in common}
    b = {axis: value for axis, value in comparison.b.items() if axis not in common}
    sides = f"{describe(view, a)} vs {describe(view, b)}" if a or b else ""
    metric = comparison.metric
    if comparison.b_metric != metric:
        metric += f" / {comparison.b_metric}"
    parts = [sides, describe(view, common), metric.replace("_", " "), comparison.statistic]
    return "; ".join(part for part in parts if part)


def estimate_text(view: View, finding: Finding) -> str:
    """Our value of a comparison with its interval, or nothing if it has none."""
    interval = finding.interval
    if interval is None:
        return ""
    text = _number(view, finding, interval.estimate)
    if interval.bounded:
        text += (
            f" [{_number(view, finding, interval.low)}, {_number(view, finding, interval.high)}]"
        )
    return text
