import re
from dataclasses import replace
from pathlib import Path

import pytest

from sewa.bench.experiments import EXPERIMENTS
from sewa.bench.records.loading import load_views
from sewa.bench.report.front.overview import overview
from sewa.bench.spec.experiment import SEWA_PAPER

RESULTS = Path(__file__).parents[4] / "results"


@pytest.mark.parametrize("experiment", EXPERIMENTS.values(), ids=EXPERIMENTS)
def test_a_result_names_a_claim_of_its_experiment(experiment):
    ids = {claim.id for claim in [*experiment.claims, *experiment.at("medium").claims]}
    assert {result.claim for result in experiment.results} <= ids


def test_a_folder_from_before_claims_had_ids_keeps_its_row():
    arm = load_views(RESULTS / "confirm-first")[0]
    assert '"id"' not in (RESULTS / "confirm-first/experiment.json").read_text()
    (row,) = overview(SEWA_PAPER, [arm], lambda view: "page.md").rows
    assert [entry.text for entry in row[1:3]] == ["SeWA beats every baseline", "fails"]

    longer = replace(arm, experiment=replace(arm.experiment, seeds=300))
    (row,) = overview(SEWA_PAPER, [longer], lambda view: "page.md").rows
    assert [entry.text for entry in row[2:4]] == ["not run", "200 of its 300 seeds are in"]


def test_the_committed_readme_is_short_and_has_every_table_and_figure():
    text = (RESULTS / "README.md").read_text()
    names = [f"Table {i}" for i in range(1, 13)] + [f"Figure {i}" for i in range(1, 8)]
    assert set(names) <= set(re.findall(r"^\| \[(.*?)\]", text, re.MULTILINE))
    assert len(text.encode()) <= 10_000


@pytest.mark.parametrize("page", ["README.md", "appendix.md"])
def test_the_committed_links_lead_somewhere(page):
    for name in re.findall(r"\]\(([^)]*)\)", (RESULTS / page).read_text()):
        assert (RESULTS / name).exists(), name
