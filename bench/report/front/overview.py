"""One row for each table and figure of the two papers, with its claim and our verdict."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

from ...records.verdicts import Verdict
from ...records.views import View, without_superseded
from ...spec.experiment import Result
from ..commands import rebuild_command
from ..labels import describe
from ..scorecard import estimate_text, status_text, verdicts
from ..sheet import Entry, Sheet

HEADER = ["result", "claim", "our verdict", "decided by", "command"]


def overview(paper: str, views: Sequence[View], link: Callable[[View], str]) -> Sheet:
    """Make a table with a row for each page of each of a paper's results. It may have no rows."""
    views = [view for view in without_superseded(views) if view.cells]
    shown = [(result, view) for view in views for result in view.experiment.results]
    rows = []
    for result, view in sorted(shown, key=lambda pair: place_in_paper(pair[0])):
        found = [verdict for verdict in verdicts(view) if verdict.claim.id == result.claim]
        found = [verdict for verdict in found if verdict.status != "not run"] or found[:1]
        if found and result.paper == paper:
            name = Entry(result.name, link=link(view))
            texts = [
                result.summary or found[0].claim.text,
                _statuses(found),
                _deciding(view, found),
            ]
            rows.append([name, *map(Entry, texts), Entry(rebuild_command(view), code=True)])
    return Sheet("overview", paper, "", HEADER, rows, text_columns=len(HEADER))


def place_in_paper(result: Result) -> tuple[bool, int]:
    """Sort the tables before the figures, each by its number."""
    number = re.search(r"\d+", result.name)
    return not result.name.startswith("Table"), int(number[0]) if number else 0


def _statuses(found: Sequence[Verdict]) -> str:
    counts = Counter(status_text(verdict) for verdict in found)
    if len(found) == 1:
        return status_text(found[0])
    return ", ".join(f"{status}: {count} of {len(found)}" for status, count in counts.most_common())


def _deciding(view: View, found: Sequence[Verdict]) -> str:
    """For a single claim, the difference that decides it, or why there is none."""
    finding = found[0].deciding
    if len(found) > 1 or not finding.interval:
        return finding.reason if len(found) == 1 else ""
    rival = finding.comparison.b.get("method")
    is_between_methods = rival and rival != finding.comparison.a.get("method")
    against = f" against {describe(view, {'method': rival})}" if is_between_methods else ""
    return estimate_text(view, finding) + against
