"""What stands at the top of a folder of results, whatever the form that it is written in."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from ...experiments import EXPERIMENTS
from ...records.views import View
from ...spec.experiment import POSTER, RULE, SEWA_PAPER
from ..figures import drawing, front
from ..figures.style import Canvas
from ..pages import Page
from ..scorecard import tally
from ..sheet import Sheet
from . import overview
from .findings import AVERAGING, SELECTING, Findings
from .headline import QUESTION, Headline

TERMS = (
    "SGD is a run's last checkpoint. SWA, EMA, LAWA and Random are simple averages of its "
    "checkpoints, and SeWA learns which K of the last k to average. It has our default "
    "settings, unless it is called tuned. A return is a robot's total reward in an episode. "
    "Brackets hold 95% intervals, paired by seed."
)
HOW_TO_READ = (
    "Each row has a main claim, and its page has the others, with its scale and data. Only a run "
    'at `paper` scale gives a verdict. Any other only "points for" or "against", or is "unclear". '
    "A verdict is corrected for its number of comparisons, and the interval beside it is not."
)
# By the name of its file: each figure's question, its pair of methods, and the title of its axis.
GAINS = {
    "averaging": ("Does averaging help?", AVERAGING, "LAWA's gain over the last checkpoint (%)"),
    "findings": ("Does SeWA beat a plain mean?", SELECTING, "SeWA's gain over LAWA (%)"),
}
GAINS_FOOTER = (
    "Each task's own metric, with 95% intervals. The appendix has the numbers and the data."
)


@dataclass(frozen=True)
class Picture:
    """A figure at the front of a report."""

    path: Path
    title: str
    footer: str  # the line that is drawn under it
    paint: Callable[[], Canvas]
    stamp: str  # a digest of all that it is drawn from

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
        for name, (question, _, _) in GAINS.items() if self.findings.cases else ():
            answers.append(Answer(question, "", self._gains_picture(name)))
        return answers

    @cached_property
    def findings(self) -> Findings:
        """The gains on each task."""
        return Findings(self.views)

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
            footer=headline.footer,
            paint=partial(front.leads, headline),
            stamp=drawing.stamp_of(front.leads, headline.numbers(), headline.footer),
        )

    def _gains_picture(self, name: str) -> Picture:
        _, pair, title = GAINS[name]
        shown = [(self.findings.row_label(one), str(one.gain(pair))) for one in self.findings.cases]
        return Picture(
            path=self.root / f"{name}.png",
            title=title,
            footer=GAINS_FOOTER,
            paint=partial(front.gains, self.findings, pair, title),
            stamp=drawing.stamp_of(front.gains, shown, title, GAINS_FOOTER),
        )

    def overviews(self, link: Callable[[View], str]) -> list[Sheet]:
        """A table for each paper that has results here. `link` gives a page's address."""
        sheets = [overview.overview(paper, self.views, link) for paper in (SEWA_PAPER, POSTER)]
        return [sheet for sheet in sheets if sheet.rows]

    @property
    def how_to_read(self) -> str:
        """The paragraph above the first of those."""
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
