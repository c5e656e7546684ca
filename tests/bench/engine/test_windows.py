"""A run with many windows: what it leaves on disk, and what it computes only once."""

import pytest

from sewa.bench.engine import evaluation, snapshots, trainer, worker
from sewa.tasks.storage import cache_folder

pytestmark = pytest.mark.usefixtures("no_figures")
RUN = "run agnews --scale smoke --seeds 1 --set steps=120 --set k=6 --set K=3"


def cached_files():
    return [path for path in cache_folder().glob("runs/*/*") if path.suffix != ".checksums"]


@pytest.fixture
def most_files(monkeypatch):
    """Snapshots are due at every step. Gives the number of files in the cache after each."""
    counts, save = [], snapshots.Snapshots.save
    monkeypatch.setenv("SEWA_SNAPSHOT_SECONDS", "0")
    monkeypatch.setattr(
        snapshots.Snapshots,
        "save",
        lambda *given: (save(*given), counts.append(len(cached_files()))),
    )
    return counts


@pytest.mark.parametrize("spacing", ["spacing=10", "spacing=2", "stride=2"])
def test_disk_does_not_grow_with_the_windows(sewa, inline, most_files, monkeypatch, spacing):
    found = []
    for windows in (4, 9):
        monkeypatch.setenv("SEWA_CACHE", f"cache{windows}")
        most_files.clear()
        sewa(RUN, f"--methods sgd,ema,swa,lawa --set {spacing} --set windows={windows}")
        found.append((max(most_files), len(cached_files())))
    assert found[0] == found[1]


def test_windows_and_a_fork_train_each_step_once_and_a_sweep_only_its_pool(sewa, steps):
    sewa(RUN, "--methods sgd,swa,lawa --set windows=10 --set spacing=10")
    assert len(steps) == 120 + 30
    steps.clear()
    sewa(RUN.replace("run", "sweep"), "--grid t=0.5,1")
    assert len(steps) == 5


def test_overlapping_windows_go_back_only_to_their_own_start(sewa, steps):
    sewa(RUN, "--methods lawa --set windows=10 --set spacing=2")
    assert len(steps) == 120 + 9 * 3


def test_a_run_that_is_killed_in_a_window_resumes_before_it(
    sewa, steps, most_files, numbers, monkeypatch
):
    command = f"{RUN} --methods sgd,lawa --set windows=10 --set spacing=10"
    evaluate = worker.evaluate

    def die_at_step_70(item, *more):
        if item.step == 70:
            raise KeyboardInterrupt
        return evaluate(item, *more)

    with monkeypatch.context() as patch:
        patch.setattr(worker, "evaluate", die_at_step_70)
        sewa(command, "--out resumed", fails=True)
    steps.clear()
    sewa(command, "--out resumed")
    assert len(steps) == 120 - 65
    monkeypatch.setenv("SEWA_CACHE", "other")
    sewa(command, "--out unbroken")
    assert numbers("resumed") == numbers("unbroken")


def test_equal_models_are_evaluated_once_and_in_one_network(sewa, inline, records, monkeypatch):
    measured, built = [], []
    measure, build = evaluation._measure, trainer.initial_model
    monkeypatch.setattr(evaluation, "_measure", lambda *a: measured.append(1) or measure(*a))
    monkeypatch.setattr(trainer, "initial_model", lambda *a: built.append(1) or build(*a))
    sewa(
        RUN, "--methods sgd,swa,swa:K=5,latest:K=1 --set windows=3 --set spacing=60 --set steps=240"
    )
    assert len(records()) == 12
    assert len(measured) == 1 + 1 + 3  # SWA is SGD until it forks
    assert len(built) == 3  # the plain run, its fork, and the one that is evaluated
