"""The groups in which a report lists its pages."""

from collections import defaultdict
from collections.abc import Sequence

from ...experiments import EXPERIMENTS
from ...records.views import View
from ...spec.experiment import POSTER, SEWA_PAPER
from ..labels import data_text, scale_text
from ..pages import Page
from .overview import place_in_paper

REGISTERED = "Registered tests of Table 2"
OURS = "Our own studies"
TUNING = "Tuning"
OTHERS = "Other runs and studies"
ORDER = (SEWA_PAPER, POSTER, REGISTERED, OURS, TUNING, OTHERS)


def grouped(pages: Sequence[Page]) -> dict[str, list[Page]]:
    """The pages under each heading that has any. A paper's are in its own order."""
    groups = defaultdict(list)
    for page in sorted(pages, key=_place_in_paper):
        groups[_group_of(page.view)].append(page)
    return {heading: groups[heading] for heading in ORDER if heading in groups}


def _place_in_paper(page: Page) -> list[tuple[bool, int]]:
    return [place_in_paper(result) for result in page.view.experiment.results]


def _group_of(view: View) -> str:
    name = view.experiment.name
    if name not in EXPERIMENTS or view.experiment.declared_in:
        return OTHERS
    if name.startswith(("confirm", "trial")):
        return REGISTERED
    if view.experiment.results:
        return view.experiment.results[0].paper
    return TUNING if name.startswith("tuning") else OURS


def distinction(page: Page, pages: Sequence[Page]) -> str:
    """What tells a page from the others of its experiment, in brackets. Nothing if it is alone."""
    siblings = [other.view for other in pages if other.folder == page.folder]
    if len(siblings) == 1:
        return ""
    scales = [scale_text(view) for view in siblings]
    if len(set(scales)) == len(scales):
        return f" ({scale_text(page.view)})"
    if len(set(scales)) == 1:
        return f" ({data_text(page.view)})"
    return f" ({scale_text(page.view)}; {data_text(page.view)})"
