"""What a run ends on: the table that was asked for, and its verdicts."""

from rich.text import Text

from ..records.verdicts import Verdict
from ..records.views import View
from .conclusions import agreement, committed_conclusion, what_a_run_can_tell
from .pages import Page
from .scorecard import verdict_row, verdicts
from .sheet import Sheet, plain_console


def show_text(text: str) -> None:
    """Print a paragraph, wrapped to the terminal."""
    plain_console().print(f"\n{text}")


def show_page(page: Page) -> None:
    """Print a page's warnings, its main tables, and its verdicts or its conclusion."""
    view = page.view
    console = plain_console()
    for note in page.warnings:
        console.print(f"\n{note}", soft_wrap=True)  # it may hold a command to copy
    console.print(f"\n{view.experiment.title}", style="bold")
    for sheet in _main_tables(page):
        sheet.show()
    confirmation = view.experiment.confirmed_by
    if confirmation:
        show_text(what_a_run_can_tell(view))
    elif not view.experiment.ranked_by:
        for verdict in _verdicts_on_papers(view) or verdicts(view):
            console.print(_verdict_text(view, verdict))
    if view.scale == "smoke":
        show_text("Smoke scale only shows that everything runs, so these numbers mean nothing.")
    if confirmation:
        show_text(committed_conclusion(confirmation))
        show_text(agreement(view))


def _verdicts_on_papers(view: View) -> list[Verdict]:
    return [verdict for verdict in verdicts(view) if verdict.standing != "ours"]


def _main_tables(page: Page) -> list[Sheet]:
    """The first table, with those that go with it. Without claims, also each that has gains."""
    if not page.tables:
        return []
    view = page.view
    first = page.tables[0].name
    names = {first, f"{first}-recovered"}
    if first == "ranking":
        return page.tables[:1]
    experiment = view.experiment
    if not _verdicts_on_papers(view) or experiment.tables[0].recovers or experiment.confirmed_by:
        names.add(f"{first}-paired")
    if not verdicts(view):
        for sheet in page.tables:
            if sheet.name.endswith("-paired"):
                names |= {sheet.name, sheet.name.removesuffix("-paired")}
    return [sheet for sheet in page.tables if sheet.name in names]


def _verdict_text(view: View, verdict: Verdict) -> Text:
    claim, comparison, paper, ours, status = verdict_row(view, verdict)
    text = f": {claim.text}."
    if ours.text:
        text += f" {comparison.text}: {ours.text}"
        if paper.text:
            text += f", against the paper's {paper.text}"
    return Text.assemble("\n", (status.text.capitalize(), "bold"), text + status.suffix)
