"""The main question: does SeWA beat the paper's five baselines on Table 2?"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ...experiments import confirm, d4rl, trial
from ...records.verdicts import Finding
from ...records.views import View
from ..conclusions import conclusion, is_complete
from ..labels import counted, data_text, describe, listed
from ..scorecard import verdicts

QUESTION = "Does SeWA beat the simple averages?"
# Every experiment but the confirmation that runs Table 2's protocol with our recipe.
EARLIER = (d4rl.table2.name, trial.policies.name, trial.builtin.name)


@dataclass(frozen=True)
class Headline:
    """What a report's views say of Table 2.

    The confirmation answers once it is complete. Until then its seeds are not looked at, and the
    earlier runs on each source of data are pooled in its place.
    """

    views: Sequence[View]

    @cached_property
    def confirmation(self) -> list[View]:
        """The arms of the confirmation, complete or not."""
        return self._views_of((confirm.confirm.name,))

    @cached_property
    def is_confirmed(self) -> bool:
        """Whether the confirmation has all of its seeds."""
        return bool(self.confirmation) and all(is_complete(arm) for arm in self.confirmation)

    @cached_property
    def arms(self) -> list[View]:
        """The views that the answer is read from, one for each source of data."""
        if self.is_confirmed:
            return self.confirmation
        by_data = defaultdict(list)
        for view in self._views_of(EARLIER):
            by_data[tuple(view.data)].append(view)
        pooled = [_pooled(views) for _, views in sorted(by_data.items())]
        return [arm for arm in pooled if is_complete(arm)]

    def _views_of(self, names: Sequence[str]) -> list[View]:
        return [
            view
            for view in self.views
            if view.experiment.name in names and view.as_published and not view.overrides
        ]

    @cached_property
    def rows(self) -> dict[str, list[Finding]]:
        """By baseline, SeWA's difference from it on each arm."""
        rows = defaultdict(list)
        for arm in self.arms:
            for finding in verdicts(arm)[0].findings:
                rows[describe(arm, finding.comparison.b)].append(finding)
        return dict(rows)

    def arm_text(self, arm: View) -> str:
        """An arm's seeds and data."""
        return f"{counted(verdicts(arm)[0].findings[0].seeds, 'seed')} on {data_text(arm)}"

    @property
    def footer(self) -> str:
        """The line under the figure, which says where its numbers are from."""
        source = "All earlier runs of Table 2's protocol, pooled after the fact"
        if self.is_confirmed:
            source = "The registered confirmation of Table 2"
        return f"{source}. Scale: paper, with our recipe."

    def answer(self) -> str:
        """The answer in a few sentences, or nothing if no view bears on it."""
        if self.is_confirmed:
            return conclusion(self.confirmation)
        sentences = self._pooled_sentences() if self.arms else []
        if self.confirmation:
            sentences.append(f"The deciding test is registered. {conclusion(self.confirmation)}")
        return " ".join(sentences)

    def _pooled_sentences(self) -> list[str]:
        """Only what every arm shows counts as shown."""
        by_lead = defaultdict(list)
        smaller = []
        for rival, findings in self.rows.items():
            answers = [finding.answers for finding in findings if finding.answers]
            leads = {answer.lead for answer in answers}
            by_lead[leads.pop() if len(leads) == 1 else "mixed"].append(rival)
            if all(answer.size == "smaller than published" for answer in answers):
                smaller.append(rival)

        wordings = {
            "ahead": "is ahead of {}",
            "no clear lead": "can't be told from {}",
            "behind": "is behind {}",
            "mixed": "has a clear difference from {} that another source doesn't repeat",
        }
        parts = [
            wording.format(listed(by_lead[lead]))
            for lead, wording in wordings.items()
            if by_lead[lead]
        ]
        arms = listed(self.arm_text(arm) for arm in self.arms)
        sentences = [f"In return on Table 2's tasks, SeWA {listed(parts, ', and ')}."]
        if smaller:
            sentences.append(f"Any lead over {listed(smaller)} is smaller than published.")
        sentences.append(f"That is from {arms}, pooled after the fact.")
        return sentences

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


def _pooled(views: Sequence[View]) -> View:
    """Views of one source of data as one of Table 2. A seed that two of them have counts once."""
    records = {}
    failures = []
    for view in views:
        for record in view.records:
            if record["method"] in d4rl.METHODS:
                records.setdefault((record["task"], record["method"], record["seed"]), record)
        failures += [failure for failure in view.failures if failure["method"] in d4rl.METHODS]
    experiment = replace(d4rl.table2, labels=views[0].experiment.labels)
    return View(experiment, list(records.values()), failures=failures)
