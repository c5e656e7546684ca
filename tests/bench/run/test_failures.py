import errno
from pathlib import Path

import pytest

from sewa.tasks.storage import cache_folder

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
            middle = len(content) // 2
            path.write_bytes(content[:middle] + b"rot" + content[middle + 3 :])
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
    assert "No space left" in error
    assert "run-hopper-medium/curves.jsonl" in error
    assert len(records()) == 6
    inline.clear()
    sewa(RUN)
    assert len(records()) == 12
    assert not inline


def test_a_wandb_failure_costs_nothing(sewa, inline, records, monkeypatch):
    monkeypatch.setattr("sewa.bench.report.tracking.publish", lambda page: 1 / 0)
    assert "sewa publish" in sewa(RUN).err
    assert len(records()) == 12
