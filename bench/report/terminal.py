"""What a run ends on: the table that was asked for, and its verdicts."""

from rich.console import Console
from rich.text import Text

from .conclusions import committed_conclusion, what_a_run_can_tell
from .pages import Page
from .scorecard import verdict_row, verdicts
from .sheet import terminal_width


def show_text(text: str) -> None:
    """Print a paragraph, wrapped to the terminal."""
    Console(markup=False, highlight=False, width=terminal_width()).print(f"\n{text}")


def show_page(page: Page) -> None:
    view, console = page.view, Console(markup=False, highlight=False, width=terminal_width())
    for note in page.warnings:
        console.print(f"\n{note}", soft_wrap=True)  # it may hold a command to copy
    console.print(f"\n{view.experiment.title}", style="bold")
    every = verdicts(view)
    of_a_paper = [verdict for verdict in every if verdict.standing != "ours"]
    first = page.tables[0].name if page.tables else ""
    with_it = [f"{first}-recovered"]
    if not of_a_paper or view.experiment.tables[0].recovers:
        with_it.append(f"{first}-paired")
    headlines = [one.name for one in page.tables if not every and one.name.endswith("-paired")]
    for sheet in page.tables:
        if sheet.name in (
            first,
            *with_it,
            *headlines,
            *(n.removesuffix("-paired") for n in headlines),
        ):
            sheet.show()
    if larger := view.experiment.confirmed_by:
        show_text(f"{what_a_run_can_tell(view)} {committed_conclusion(larger)}")
        return
    for verdict in of_a_paper or every:
        claim, comparison, paper, ours, status = verdict_row(view, verdict)
        numbers = f" {comparison.text}: {ours.text}" if ours.text else ""
        numbers += f", against the paper's {paper.text}" if paper.text and ours.text else ""
        rest = f": {claim.text}.{numbers}{status.suffix}"
        console.print(Text.assemble("\n", (status.text.capitalize(), "bold"), rest))
