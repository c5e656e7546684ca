"""Claims and their verdicts, as tables."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from ..records.gains import FEWEST_FOR_EMPHASIS
from ..records.verdicts import Finding, Standing, Verdict, judge
from ..records.views import View
from .labels import data_text, describe, scale_text
from .sheet import Entry, Sheet

HEADER = ["claim", "deciding comparison", "paper", "ours [95% interval]", "verdict"]
CAPTION = (
    "A claim's intervals are widened for the number of its comparisons, and the one shown is the "
    "one that decides it. A signed number is a difference, and × marks a ratio."
)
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
    "contradicted": "points against",
    "not replicated": "unclear",
    "inconclusive": "unclear",
}
PAPERS_DATA = ("d4rl-v2", "-hub", "synthetic-sphere")  # the endings of those names


def verdicts(view: View) -> list[Verdict]:
    if "verdicts" not in view.memo:
        view.memo["verdicts"] = [judge(claim, view) for claim in view.experiment.claims]
    return view.memo["verdicts"]


def claims_sheet(view: View) -> Sheet:
    rows = [verdict_row(view, verdict) for verdict in verdicts(view)]
    return _sheet("claims", "Claims", HEADER, rows)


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
                rows.append([name, *verdict_row(view, verdict), *map(Entry, setting)])
    return _sheet("scorecard", STANDINGS[standing], ["experiment", *HEADER, "scale", "data"], rows)


def _paper_of(view: View, verdict: Verdict) -> str:
    if view.experiment.declared_in:
        return OTHERS
    return PAPERS.get(verdict.claim.source, SEWA_PAPER)


def _sheet(name: str, title: str, header: list[str], rows: list[list[Entry]]) -> Sheet:
    numbers = [{h: e.text + e.suffix for h, e in zip(header, row, strict=True)} for row in rows]
    return Sheet(name, title, CAPTION, header, rows, len(header), numbers)


def verdict_row(view: View, verdict: Verdict) -> list[Entry]:
    finding, remarks = verdict.deciding, verdict.remarks
    if finding.seeds > 1:
        remarks.insert(0, f"{finding.seeds} seeds")
    status, decided = verdict.status, verdict.status not in ("inconclusive", "not run")
    if verdict.standing == "indication" and status != "not run":
        status, decided = INDICATED[status], False
        remarks.append(f"an indication: {verdict.indication}")
    elif verdict.standing == "verdict" and status != "not run":
        remarks += differences_from_the_paper(view)
    paper = "" if finding.paper is None else finding.comparison.format(finding.paper)
    return [
        Entry(verdict.claim.text, verdict.claim.source),
        Entry(_comparison(view, finding)),
        Entry(paper),
        Entry(_estimate(finding)),
        Entry(status, "; ".join(remarks), decided and finding.seeds >= FEWEST_FOR_EMPHASIS),
    ]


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


def _estimate(finding: Finding) -> str:
    interval, show = finding.interval, finding.comparison.format
    if interval is None:
        return ""
    bounds = f" [{show(interval.low)}, {show(interval.high)}]" if interval.bounded else ""
    return show(interval.estimate) + bounds
