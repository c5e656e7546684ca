"""What keeps the cache within its limit, and what that must spare."""

from dataclasses import replace
from pathlib import Path

import pytest

from sewa.bench.run import cache
from sewa.bench.run.backends import slurm, squeue
from sewa.tasks.agnews.task import News
from sewa.tasks.storage import cache_folder, lock

pytestmark = pytest.mark.usefixtures("no_figures")
RUN = "run hopper-medium --scale smoke --seeds 2 --methods sgd"


def test_a_run_that_another_command_holds_is_neither_trimmed_nor_cleared(sewa, inline, monkeypatch):
    sewa(RUN)
    held = cache.entries("runs")[0].path
    monkeypatch.setenv("SEWA_CACHE_GB", "0")
    with lock(held.name.split("-")[0]):
        sewa("cache --trim")
        assert [entry.path for entry in cache.entries("runs")] == [held]
        assert cache.entries("data")
        assert "another command" in sewa("cache --clear", fails=True).err


def test_a_command_ends_by_trimming_all_but_its_outcomes(sewa, inline, monkeypatch):
    monkeypatch.setenv("SEWA_CACHE_GB", "0")
    sewa(RUN)
    assert [kind for kind in cache.KINDS if cache.entries(kind)] == ["outcomes"]


def test_the_cache_command_lists_what_the_cache_holds(sewa):
    assert "runs" in sewa("cache").out


@pytest.mark.parametrize("name", ["data/hopper_medium-v2.hdf5", "downloads/ptb.train.txt"])
def test_trimming_and_clearing_delete_only_what_we_wrote(sewa, inline, monkeypatch, name):
    sewa(RUN)
    users_file = cache_folder() / name
    users_file.parent.mkdir(exist_ok=True)
    users_file.write_text("mine")
    monkeypatch.setenv("SEWA_CACHE_GB", "0")
    sewa("cache --trim")
    sewa("cache --clear")
    assert not any(cache.entries(kind) for kind in cache.KINDS)
    assert users_file.read_text() == "mine"


def test_trimming_spares_the_runs_that_a_waiting_job_will_start_from(sewa, inline, monkeypatch):
    sewa(RUN)
    monkeypatch.setenv("SEWA_CACHE_GB", "0")
    with cache.in_use() as keep:
        keep(inline[0].runs)
        cache.trim()
    assert {entry.path.name[:16] for entry in cache.entries("runs")} == inline[0].runs
    assert cache.entries("data")


def test_trimming_spares_what_jobs_in_slurms_queue_need(sewa, inline, monkeypatch):
    sewa(RUN)
    queue = set()
    monkeypatch.setattr(squeue, "queued", lambda: queue)
    monkeypatch.setattr(slurm, "_submit", lambda settings, name, *jobs: queue.add((name, 0)))
    job = replace(inline[1], items=(replace(inline[1].items[0], key="0" * 16),))
    slurm._attach_or_submit(slurm.SlurmSettings(), [job], [Path("log")])
    monkeypatch.setenv("SEWA_CACHE_GB", "0")
    cache.trim()
    assert [entry.path.name[:16] for entry in cache.entries("runs")] == [job.plain_run]
    assert cache.entries("data")
    assert "Slurm jobs" in sewa("cache --clear", fails=True).err
    queue.clear()
    cache.trim()
    assert not cache.entries("runs") + cache.entries("data")


def test_data_that_would_take_hours_to_get_again_is_not_trimmed(sewa, inline, monkeypatch):
    monkeypatch.setenv("SEWA_CACHE_GB", "0")
    monkeypatch.setattr(cache, "COSTLY_BYTES", 10_000)
    sewa(RUN)
    assert ["-rows-" in entry.path.name for entry in cache.entries("data")] == [True]
    assert not cache.entries("runs")


def test_tasks_with_a_long_download_are_fetched_once_the_others_have_run(sewa, inline, monkeypatch):
    describe, jobs_by_then = News.describe_data, []
    monkeypatch.setattr(News, "downloads", lambda self: {"all news": 2 * cache.COSTLY_BYTES})
    monkeypatch.setattr(News, "disk_for_data", lambda self: 0)
    monkeypatch.setattr(
        News, "describe_data", lambda self: jobs_by_then.append(len(inline)) or describe(self)
    )
    sewa("run agnews,twins-convex --scale smoke --seeds 2 --methods sgd")
    assert (jobs_by_then[0], len(inline)) == (2, 4)
