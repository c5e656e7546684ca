"""What a dry run says that a plan will take."""

from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("scale", "download"),
    [("small", "imagenette2-160.tgz, about 0.1 GB"), ("paper", "about 170 GB")],
)
def test_a_dry_run_counts_the_downloads_of_its_scale(sewa, scale, download):
    out = sewa(f"reproduce figure6 --scale {scale} --dry-run").out
    assert download in " ".join(out.split())


def test_a_dry_run_plans_paper_scale_without_data(sewa):
    out = sewa("reproduce table4 --scale paper --dry-run").out
    assert "3 jobs" in out
    assert not Path("results").exists()


def test_a_dry_run_counts_a_huge_plan_without_listing_it(sewa):
    huge = "--set steps=2000000000 --set k=1000000000 --set stride=2 --seeds 100000"
    assert "100,000 jobs" in sewa("run hopper-medium --dry-run", huge).out
