"""One row for each table and figure of the two papers, with its claim and our verdict."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...records.verdicts import Verdict
from ...records.views import View
from ..commands import rebuild_command
from ..labels import describe, listed, scale_text
from ..scorecard import estimate_text, status_text, verdicts
from ..sheet import Entry, Sheet

HEADER = ["result", "claim", "our verdict", "scale", "command"]
IN_LOSS = ", in held-out loss"  # ends the text of a claim that repeats the one before it


@dataclass(frozen=True)
class Result:
    """A table or figure of a paper.

    Attributes:
        name: What the paper calls it.
        experiment: The experiment whose page rebuilds it.
        claim: The start of the text of its main claim. Several claims may share it.
    """

    name: str
    experiment: str
    claim: str

    def verdicts(self, view: View) -> list[Verdict]:
        """The verdicts on its claim in a view. Those on tasks that were not run are left out."""
        if view.experiment.name != self.experiment or not view.cells:
            return []
        found = [verdict for verdict in verdicts(view) if verdict.claim.text.startswith(self.claim)]
        return [verdict for verdict in found if verdict.status != "not run"] or found[:1]


SEWA_RESULTS = (
    Result("Table 1", "table1", "SeWA is more stable than SGD and LAWA"),
    Result("Table 2, confirmation", "confirm", "SeWA beats every baseline"),
    Result("Table 2, confirmation", "confirm", "SeWA (tuned) beats every baseline"),
    Result("Table 2", "table2", "SeWA beats every baseline"),
    Result("Table 3", "table3", "SeWA beats every baseline at every K"),
    Result("Table 4", "table4", "SeWA beats SGD, SWA, LAWA and EMA"),
    Result("Table 5", "table5", "SeWA lowers SGD's validation loss"),
    Result("Table 6", "table6", "SeWA is robust to t"),
    Result("Table 7", "table7", "M = 20 beats M = 1"),
    Result("Table 8", "table8", "1,000 iterations beat 100"),
    Result("Table 9", "table9", "k = 1,000 beats k = 100"),
    Result("Table 10", "table10", "SeWA beats all-k and top-K"),
    Result("Table 11", "table11", "SeWA beats SGD with extra steps"),
    Result("Table 12", "table12", "SeWA beats TWA"),
    Result("Figure 1", "figure1", "SeWA has the lowest top eigenvalue"),
    Result("Figure 2", "table3", "Every method gains from K = 10 to K = 100"),
    Result("Figure 2", "figure2", "Every method gains from K = 10 to K = 100"),
    Result("Figure 3", "figure3", "SeWA beats SGD, LAWA and Random"),
    Result("Figure 4", "figure4", "SeWA beats SGD, LAWA and Random"),
    Result("Figure 5", "figure5", "SeWA beats SGD, LAWA and Random"),
    Result("Figure 6", "figure6", "SeWA beats SGD, LAWA and Random"),
    Result("Figure 7", "figure7", "SeWA beats SGD, LAWA and Random"),
)
POSTER_RESULTS = (
    Result("ResNet18", "lookahead", "Lookahead beats the others"),
    Result("Step size", "lookahead", "The best alpha is below 1"),
    Result("LSTM", "ptb", "Lookahead improves"),
    Result("Table 3", "slrla", "Lookahead beats SGD"),
    Result("Table 3", "slrla", "SLRLA beats SGD and Lookahead"),
    Result("Table 3", "slrla", "SLRLA beats the seven others"),
)


def overview(
    title: str,
    results: Sequence[Result],
    views: Sequence[View],
    link: Callable[[View], str],
) -> Sheet:
    """Make the table of one paper's results.

    Args:
        title: The table's heading.
        results: The paper's tables and figures.
        views: All the views of the report.
        link: Gives the address of a view's page.

    Returns:
        A table with a row for each page of each result. It may have no rows.
    """
    rows = []
    for result in results:
        for view in views:
            found = result.verdicts(view)
            if found:
                name = Entry(result.name, link=link(view))
                claim = Entry(_claim_text(result, found))
                verdict = Entry(_verdict_text(view, found))
                command = Entry(rebuild_command(view), code=True)
                rows.append([name, claim, verdict, Entry(scale_text(view)), command])
    return Sheet("overview", title, "", HEADER, rows, text_columns=len(HEADER))


def _claim_text(result: Result, found: Sequence[Verdict]) -> str:
    """A start that names no rival, such as "Lookahead improves", gets each claim's last word."""
    endings = [verdict.claim.text.removeprefix(result.claim) for verdict in found]
    if all(len(ending.split()) == 1 for ending in endings):
        return f"{result.claim} {listed(ending.strip() for ending in endings)}"
    return result.claim


def _verdict_text(view: View, found: Sequence[Verdict]) -> str:
    if len(found) == 1:
        return _with_reason(view, found[0])
    if len(found) == 2 and found[1].claim.text.endswith(IN_LOSS):
        return f"{status_text(found[0])}; in loss, {status_text(found[1])}"
    counts = Counter(status_text(verdict) for verdict in found)
    if len(counts) == 1:
        return f"{status_text(found[0])} in {'both' if len(found) == 2 else f'all {len(found)}'}"
    return ", ".join(
        f"{status} in {count} of {len(found)}" for status, count in counts.most_common()
    )


def _with_reason(view: View, verdict: Verdict) -> str:
    """The status, and for a difference between two methods the one that decides it."""
    status = status_text(verdict)
    finding = verdict.deciding
    comparison = finding.comparison
    if verdict.status == "not run" and view.experiment.registered and finding.reason:
        return f"none yet: {finding.reason}"
    if not finding.answers or comparison.a.get("method") == comparison.b.get("method"):
        return status
    rival = describe(view, {"method": comparison.b["method"]})
    if verdict.status == "fails":
        return f"{status}: {'behind' if finding.is_behind else 'equivalent to'} {rival}"
    metric = comparison.metric.replace("_", " ")
    text = f"{status}: {estimate_text(view, finding)} in {metric} against {rival}"
    if verdict.status == "inconclusive" and finding.answers.lead == "behind":
        return f"{text}, which isn't clear once corrected for the number of comparisons"
    return text


def poster_summary(views: Sequence[View]) -> str:
    """How the poster's claims came out, with those that the records speak against by name."""
    counts = Counter()
    against = []
    for view in views:
        for verdict in verdicts(view):
            if verdict.claim.source == "poster" and verdict.status != "not run":
                counts[status_text(verdict)] += 1
                if verdict.status == "fails":
                    against.append(f'"{verdict.claim.text}"')
    if not counts:
        return ""
    tally = listed(f'{count} "{status}"' for status, count in counts.most_common())
    text = f"Its claims, counted once for each task and run, come to {tally}."
    if against:
        text += f" The runs speak against {listed(against)}."
        text += " Each page's notes give the limits of our recipes and tuning."
    return text
