"""What a dry run says that a plan will take."""

from pathlib import Path

import pytest

from sewa.bench.experiments import EXPERIMENTS
from sewa.bench.plan import footprint
from sewa.bench.plan.cells import sketch
from sewa.bench.plan.demands import demand_of
from sewa.bench.plan.options import Options
from sewa.bench.plan.pace import Pace, Seconds, Timer
from sewa.methods.search import BestSingle
from sewa.methods.sewa import SeWA
from sewa.methods.topk import TopK


@pytest.fixture
def untimed(monkeypatch):
    monkeypatch.setattr(Timer, "seconds", lambda self, cells: None)


@pytest.mark.parametrize(
    ("scale", "download"),
    [
        ("small", "imagenette2-160.tgz, about 0.1 GB"),
        ("paper", "about 170 GB. Fetching and decoding takes up to 601.69 GB"),
    ],
)
def test_a_dry_run_counts_the_downloads_of_its_scale(sewa, untimed, scale, download):
    out = sewa(f"reproduce figure6 --scale {scale} --dry-run").out
    assert download in " ".join(out.split())


def test_a_dry_run_plans_paper_scale_without_data(sewa, untimed):
    out = sewa("reproduce table4 --scale paper --dry-run").out
    assert "3 jobs" in out
    assert not Path("results").exists()


def test_a_dry_run_counts_a_huge_plan_without_listing_it(sewa):
    huge = "--set steps=2000000000 --set k=1000000000 --set stride=2 --seeds 100000"
    assert "100,000 jobs" in sewa("run hopper-medium --dry-run", huge).out


@pytest.mark.parametrize(
    "task", ["cifar10-vgg", "imagenet-vit", "nyuv2", "ptb", "gpt", "twins-convex"]
)
def test_a_dry_run_times_every_kind_of_task_without_its_data(sewa, task, monkeypatch):
    monkeypatch.setattr("sewa.bench.plan.pace.MOST_REPEATS", 2)
    assert "On this machine it takes about" in sewa(f"run {task} --scale smoke --dry-run").out


@pytest.mark.parametrize(
    ("cores", "workers", "seeds", "minutes"),
    [(2, 2, 3, 20), (2, 3, 3, 15), (2, 3, 4, 25), (1, 4, 4, 40), (4, 3, 3, 10)],
)
def test_in_a_dry_run_workers_that_outnumber_the_cores_share_them(
    sewa, monkeypatch, cores, workers, seeds, minutes
):
    monkeypatch.setattr("sewa.bench.cli.dry_run.CORES", cores)
    monkeypatch.setattr(Timer, "seconds", lambda self, cells: Seconds(training=600))
    out = sewa(f"run hopper-medium --seeds {seeds} --workers {workers} --dry-run").out
    assert f"it takes about {minutes} min" in out


def test_a_dry_run_of_several_experiments_ends_in_their_total(sewa, monkeypatch):
    monkeypatch.setattr("sewa.bench.cli.dry_run.CORES", 2)
    monkeypatch.setattr(Timer, "seconds", lambda self, cells: Seconds(training=600))
    out = sewa("reproduce table2 table6 --tasks hopper-medium --seeds 3 --workers 2 --dry-run").out
    assert out.count("it takes about 20 min") == 2
    assert "Together they take about 40 min" in out


def figure4(scale, *settings):
    return sketch(Options(scale=scale, assignments=[*settings]).requests(EXPERIMENTS["figure4"])[0])


def test_figure_4_takes_under_10_gb_whatever_its_windows(monkeypatch):
    monkeypatch.setattr(footprint, "host_memory", lambda: 24 * 2**30)
    few, many = (footprint.footprints(figure4("paper", f"windows={n}")) * 3 for n in (2, 50))
    assert footprint.disk_needed(few, 2) == footprint.disk_needed(many, 2) < 10e9


def test_the_hours_count_training_selection_and_each_distinct_model(monkeypatch):
    for name, seconds in {"step": 1.0, "gradient": 1.0, "row": 0.0}.items():
        monkeypatch.setattr(Pace, name, seconds)
    monkeypatch.setattr(Pace, "evaluation", lambda self, bn_batches: 1.0)
    seconds = Timer().seconds(figure4("smoke", "max_iteration=100000", "steps=100", "spacing=40"))
    assert seconds.training == 100 + 25
    assert seconds.selection == pytest.approx(2 * 3 * 100_000)
    assert seconds.evaluation == 2 * (1 + 3 * 4) + 3  # SWA has started in only one window


def test_a_selectors_work_is_counted_by_running_it():
    assert demand_of(SeWA(M=5, max_iteration=700), 100, 4).gradients == pytest.approx(3500)
    assert demand_of(TopK(), 100, 4).losses == 400
    assert 140 < demand_of(BestSingle(), 100, 4).trials <= 160
