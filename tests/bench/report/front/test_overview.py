import re
from dataclasses import replace
from pathlib import Path

import pytest

from sewa.bench.experiments import EXPERIMENTS
from sewa.bench.records.loading import load_views
from sewa.bench.report.front.overview import POSTER_RESULTS, SEWA_RESULTS, overview

RESULTS = Path(__file__).parents[4] / "results"


@pytest.mark.parametrize("result", [*SEWA_RESULTS, *POSTER_RESULTS], ids=lambda one: one.name)
def test_a_result_names_a_claim_of_its_experiment(result):
    experiment = EXPERIMENTS[result.experiment]
    claims = [*experiment.claims, *experiment.at("medium").claims]
    assert any(claim.text.startswith(result.claim) for claim in claims)


def test_a_registered_study_that_lacks_seeds_has_a_row_with_no_verdict():
    arm = load_views(RESULTS / "trial-builtin")[0]
    longer = replace(arm, experiment=replace(arm.experiment, name="confirm", seeds=40))
    default, tuned = overview("SeWA", SEWA_RESULTS, [longer], lambda view: "page.md").rows
    assert default[2].text == tuned[2].text == "none yet: 30 of its 40 seeds are in"


def test_the_committed_readme_is_short_and_has_every_table_and_figure():
    text = (RESULTS / "README.md").read_text()
    names = [f"Table {i}" for i in range(1, 13)] + [f"Figure {i}" for i in range(1, 8)]
    assert set(names) <= set(re.findall(r"^\| \[(.*?)\]", text, re.MULTILINE))
    assert len(text.encode()) <= 10_000


@pytest.mark.parametrize("page", ["README.md", "appendix.md"])
def test_the_committed_links_lead_somewhere(page):
    for name in re.findall(r"\]\(([^)]*)\)", (RESULTS / page).read_text()):
        assert (RESULTS / name).exists(), name
