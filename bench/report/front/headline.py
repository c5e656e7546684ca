"""The main question: does SeWA beat the paper's five baselines on Table 2?"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from ...experiments import confirm, d4rl
from ...records.verdicts import Finding
from ...records.views import View, without_superseded
from ..conclusions import conclusion, is_complete, what_a_run_can_tell
from ..labels import counted, data_text, describe
from ..scorecard import verdicts

QUESTION = "Does SeWA beat the simple averages?"


@dataclass(frozen=True)
class Headline:
    """What a report's views say of Table 2.

    The confirmation answers once it is complete. Until then its seeds are not looked at, and any
    runs of Table 2 itself stand in its place.
    """

    views: Sequence[View]

    @cached_property
    def confirmation(self) -> list[View]:
        """The arms of the confirmation, complete or not."""
        return self._views_of(confirm.confirm.name)

    @cached_property
    def is_confirmed(self) -> bool:
        """Whether the confirmation has all of its seeds."""
        return bool(self.confirmation) and all(is_complete(arm) for arm in self.confirmation)

    @cached_property
    def arms(self) -> list[View]:
        """The views that the answer is read from, one for each source of data."""
        if self.is_confirmed:
            return self.confirmation
        return [view for view in self._views_of(d4rl.table2.name) if is_complete(view)]

    def _views_of(self, experiment: str) -> list[View]:
        return [
            view
            for view in without_superseded(self.views)
            if view.experiment.name == experiment and view.as_published and not view.overrides
        ]

    @cached_property
    def rows(self) -> dict[str, list[Finding]]:
        """By the name of each difference between SeWA and a baseline, its finding on each arm."""
        rows = defaultdict(list)
        for arm in self.arms:
            for verdict in verdicts(arm)[: arm.experiment.main_claims]:
                for finding in verdict.findings if verdict.status != "not run" else ():
                    cells = finding.comparison.a, finding.comparison.b
                    rows[" minus ".join(describe(arm, cell) for cell in cells)].append(finding)
        return dict(rows)

    def arm_text(self, arm: View) -> str:
        """An arm's seeds and data."""
        return f"{counted(verdicts(arm)[0].findings[0].seeds, 'seed')} on {data_text(arm)}"

    @property
    def footer(self) -> str:
        """The line under the figure, which says where its numbers are from."""
        source = "The registered confirmation of Table 2" if self.is_confirmed else "Table 2"
        return f"{source}. Scale: paper, with our recipe."

    def answer(self) -> str:
        """The answer in a few sentences, or nothing if no view bears on it."""
        if self.is_confirmed:
            return conclusion(self.confirmation)
        sentences = [
            f"Table 2 on {data_text(arm)}: {what_a_run_can_tell(arm)}" for arm in self.arms
        ]
        if self.confirmation:
            sentences.append(conclusion(self.confirmation))
        return " ".join(sentences)

    def numbers(self) -> list[object]:
        """All that the figure shows, for its stamp."""
        return [[self.arm_text(arm) for arm in self.arms], str(self.rows), self.margins]

    @property
    def margins(self) -> list[float]:
        """For each row, the negligible difference in return: the least of any arm's."""
        margins = []
        for findings in self.rows.values():
            bounds = []
            for arm, finding in zip(self.arms, findings, strict=True):
                comparison = finding.comparison
                _, baselines = arm.paired(comparison.a, comparison.b, comparison.metric)
                bounds.append(arm.experiment.margin * abs(float(baselines.mean())))
            margins.append(min(bounds))
        return margins
