import numpy as np
import pytest
from scipy import stats

from sewa.bench.records.answers import PublishedLead, answer

NOISE = np.array([0, 1, -1, 0.5, -0.5])


def test_the_answers_are_those_of_scipys_tests():
    for leads in np.random.default_rng(0).normal(0.3, 1, (200, 12)):
        answers = answer(leads, baseline=100, margin=0.01)
        assert (answers.lead != "no clear lead") == (stats.ttest_1samp(leads, 0).pvalue < 0.05)
        above = stats.ttest_1samp(leads, -1, alternative="greater").pvalue
        below = stats.ttest_1samp(leads, 1, alternative="less").pvalue
        assert (answers.equivalent_within == 0.01) == (max(above, below) < 0.05)


@pytest.mark.parametrize(
    ("paper", "size", "is_noise"),
    [
        (PublishedLead(0.5, seeds=3), "consistent", True),
        (PublishedLead(1.1, seeds=3), "smaller than published", True),
        (PublishedLead(9, seeds=3), "smaller than published", False),
        (PublishedLead(9, seeds=3, error=10), "smaller than published", True),
    ],
)
def test_a_lead_is_held_against_the_papers_and_that_against_its_own_noise(paper, size, is_noise):
    answers = answer(NOISE, 10, 0.01, paper)
    assert (answers.size, answers.paper_is_noise) == (size, is_noise)
