"""What stands at the top of a folder of results, whatever the form that it is written in."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from ...experiments import EXPERIMENTS
from ...records.views import View
from ...spec.experiment import RULE
from ..figures import drawing, front
from ..figures.style import Canvas
from ..pages import Page
from ..scorecard import tally
from ..sheet import Sheet
from . import groups, overview
from .findings import Findings
from .headline import QUESTION, Headline

TERMS = (
    "SGD is a run's last checkpoint. SWA, EMA, LAWA and Random are simple averages of its "
    "checkpoints, and SeWA learns which K of the last k to average. It has our default "
    "settings, unless it is called tuned. A return is a robot's total reward in an episode. "
    "Brackets hold 95% intervals, paired by seed."
)
HOW_TO_READ = (
    "Each row has the result's main claim, and its page has the others. Only a run at `paper` "
    'scale gives a verdict. A smaller run, or another measure, only "points for" or "against", or '
    'is "unclear". "Equivalent" means within ±1%. Each page names its data, and the command needs '
    "the same data to give the same page."
)


@dataclass(frozen=True)
class Picture:
    """A figure at the front of a report.

    Attributes:
        path: Its PNG file.
        title: What it shows, in a few words.
        caption: How to read it.
        footer: The line that is drawn under it.
        paint: Draws it.
        stamp: A digest of all that it is drawn from.
    """

    path: Path
    title: str
    caption: str
    footer: str
    paint: Callable[[], Canvas]
    stamp: str

    def draw(self) -> None:
        """Save the figure, unless it is up to date."""
        drawing.save(self.paint, self.footer, self.path, self.stamp)


@dataclass(frozen=True)
class Answer:
    """A reader's question, with its answer and any figure that follows it."""

    question: str
    text: str
    picture: Picture | None = None


@dataclass(frozen=True)
class Section:
    """A paper's table of results, after a paragraph about it."""

    lead: str
    sheet: Sheet


@dataclass(frozen=True)
class Index:
    """The answers and the overview that sum up the pages of a folder."""

    root: Path
    pages: list[Page]

    @cached_property
    def views(self) -> list[View]:
        """The view of each page."""
        return [page.view for page in self.pages]

    def page_of(self, view: View) -> Page:
        """The page that shows a view."""
        return next(page for page in self.pages if page.view is view)

    @cached_property
    def answers(self) -> list[Answer]:
        """The questions that these records can answer, with the main one first."""
        answers = []
        headline = Headline(self.views)
        if headline.answer():
            answers.append(Answer(QUESTION, headline.answer(), self._headline_picture(headline)))
        findings = Findings(self.views)
        for question, text in findings.answers().items():
            is_drawn = question == findings.DRAWN_AFTER
            answers.append(
                Answer(question, text, self._gains_picture(findings) if is_drawn else None)
            )
        return answers

    @property
    def pictures(self) -> list[Picture]:
        """The figures among the answers."""
        return [answer.picture for answer in self.answers if answer.picture]

    def _headline_picture(self, headline: Headline) -> Picture | None:
        if not headline.arms:
            return None
        return Picture(
            path=self.root / "headline.png",
            title="SeWA minus each baseline",
            caption="",
            footer=headline.footer,
            paint=partial(front.leads, headline),
            stamp=drawing.stamp_of(front.leads, headline.numbers(), headline.footer),
        )

    def _gains_picture(self, findings: Findings) -> Picture:
        return Picture(
            path=self.root / "findings.png",
            title="The gains on each task",
            caption=front.GAINS_CAPTION,
            footer=findings.footer,
            paint=partial(front.gains, findings),
            stamp=drawing.stamp_of(front.gains, findings.numbers(), findings.footer),
        )

    def sections(self, link: Callable[[View], str]) -> list[Section]:
        """A section for each paper that has results here. `link` gives a page's address."""
        sewa = overview.overview(groups.SEWA, overview.SEWA_RESULTS, self.views, link)
        poster = overview.overview(groups.POSTER, overview.POSTER_RESULTS, self.views, link)
        poster_lead = overview.poster_summary(self.views)
        if not sewa.rows:
            poster_lead = f"{poster_lead} {self._how_to_read}".strip()
        sections = [Section(self._how_to_read, sewa), Section(poster_lead, poster)]
        return [section for section in sections if section.sheet.rows]

    @property
    def _how_to_read(self) -> str:
        if any(view.rule < RULE for view in self.views):
            return (
                f'{HOW_TO_READ} A page says "after the fact" if its runs are older than the rule.'
            )
        return HOW_TO_READ

    @cached_property
    def summary(self) -> str:
        """A paragraph that counts the verdicts, and names the experiments that are missing."""
        parts = ["Every number is computed from the records in this folder by `sewa report`."]
        counts = tally(self.views)
        if counts:
            parts.append(
                f"The papers' claims, from runs at their scale: {counts}. A claim counts once for "
                "each run that tests it. Indications and our own claims stand apart, uncounted."
            )
        present = {view.experiment.name for view in self.views}
        absent = [
            name
            for name, experiment in EXPERIMENTS.items()
            if name not in present and experiment.part_of not in present
        ]
        if 0 < len(absent) < len(EXPERIMENTS) / 2:
            parts.append(f"No records are here of {', '.join(absent)}.")
        return " ".join(parts)
