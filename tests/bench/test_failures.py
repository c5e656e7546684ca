import errno
from dataclasses import replace
from pathlib import Path

import pytest

from sewa.bench.run import cache
from sewa.bench.run.backends import slurm, squeue
from sewa.tasks.storage import cache_folder, lock

pytestmark = pytest.mark.usefixtures("no_figures")
RUN = "run hopper-medium --scale smoke --seeds 2"


def test_a_method_that_diverges_fails_alone(sewa, inline, records):
    outcome = sewa(RUN, "--methods sgd,polyak --set polyak.lr=1e30", fails=True)
    assert "polyak, seed 0: FloatingPointError: training diverged" in outcome.err
    assert {record["method"] for record in records()} == {"sgd"}


def test_a_failure_names_its_point_of_the_grid(sewa, inline):
    sweep = RUN.replace("run", "sweep")
    outcome = sewa(sweep, "--methods polyak --grid polyak.lr=0.01,1e30", fails=True)
    page = next(Path("results/local").rglob("smoke*.md")).read_text()
    for text in (outcome.err, page):
        assert "polyak, polyak.lr=1e+30, seed 0: FloatingPointError" in text
        assert "polyak.lr=0.01, seed" not in text


@pytest.mark.parametrize("stride", [1, 2])
def test_a_damaged_cache_changes_no_number(sewa, inline, numbers, stride):
    command = f"{RUN} --set k=40 --set stride={stride}"
    sewa(command, "--out whole")
    for path in cache_folder().rglob("*"):
        if path.is_file() and path.suffix != ".checksums":
            content = path.read_bytes()
            path.write_bytes(
                content[: len(content) // 2] + b"rot" + content[len(content) // 2 + 3 :]
            )
    sewa(command, "--out damaged")
    assert numbers("damaged") == numbers("whole")


def test_a_full_disk_costs_no_finished_result(sewa, inline, records, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    sewa(RUN, "--seeds 1")
    with monkeypatch.context() as patch:
        patch.setattr("sewa.bench.engine.snapshots.store", full)
        patch.setattr(Path, "write_text", full)
        error = sewa(RUN, fails=True).err
    assert ("No space left" in error, "run-hopper-medium/curves.jsonl" in error) == (True, True)
    assert len(records()) == 6
    inline.clear()
    sewa(RUN)
    assert (len(records()), inline) == (12, [])


def test_a_wandb_failure_costs_nothing(sewa, inline, records, monkeypatch):
    monkeypatch.setattr("sewa.bench.report.tracking.publish", lambda page: 1 / 0)
    assert "sewa publish" in sewa(RUN).err
    assert len(records()) == 12


def test_the_cache_keeps_to_its_limit_and_spares_what_is_in_use(sewa, inline, monkeypatch):
    sewa(RUN)
    (mine := cache_folder() / "data" / "survey.csv").write_text("mine")
    assert "runs" in sewa("cache").out
    held = cache.entries("runs")[0].path
    monkeypatch.setenv("SEWA_CACHE_GB", "0")
    with lock(held.name.split("-")[0]):
        sewa("cache --trim")
        assert [entry.path for entry in cache.entries("runs")] == [held]
        assert cache.entries("data")
        assert "another command" in sewa("cache --clear", fails=True).err
    sewa(RUN, "--seeds 3")
    assert [kind for kind in cache.KINDS if cache.entries(kind)] == ["outcomes"]
    sewa("cache --clear")
    assert not any(map(cache.entries, cache.KINDS))
    assert mine.read_text() == "mine"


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


def test_slurms_own_syntax_for_constraints_is_taken():
    for constraint in ("a100|v100", "[rack1|rack2]&(fast*2)"):
        assert slurm.SlurmSettings(constraint=constraint).constraint == constraint
