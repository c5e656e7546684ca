import multiprocessing
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from sewa.methods import Recorder, RunningAverage, average

RELEASES = Path(__file__).parents[2] / "releases"


def record(recorder, steps, model=None):
    model = model or nn.Linear(1, 1, bias=False)
    for step in steps:
        nn.init.constant_(model.weight, step)
        recorder.record(model, step)
    return recorder


def weights_in(folder):
    return [torch.load(path)["weight"].flatten()[0].item() for path in sorted(folder.glob("*.pt"))]


@pytest.fixture
def pool(tmp_path):
    return tmp_path / "pool"


@pytest.mark.filterwarnings("ignore:.*first half")
def test_keeps_the_last_k_across_a_restart(pool):
    record(Recorder(pool, k=4, every=2), range(1, 8))
    (pool / ".next.partial").write_bytes(b"cut short by a kill")
    assert record(Recorder(pool, k=4, every=2), range(8, 13)).steps == [6, 8, 10, 12]
    assert average(pool, "all").state_dict["weight"].item() == 9


def test_a_file_is_a_plain_state_dict(pool):
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
    recorder = Recorder(pool)
    recorder.record(model, np.int64(1))
    stored = torch.load(recorder.paths[0], weights_only=True)
    torch.testing.assert_close(stored, model.state_dict())
    model.load_state_dict(stored)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_torchscript_module_is_recorded(pool):
    record(Recorder(pool), [1, 2], torch.jit.script(nn.Linear(1, 1)))
    assert weights_in(pool) == [1, 2]


def test_a_run_that_goes_back_leaves_the_abandoned_steps_out(pool):
    record(Recorder(pool, k=10), range(1, 9))
    with pytest.warns(match=r"superseded.1: training has gone back to step 5"):
        record(Recorder(pool, k=10), [5, 6])
    assert weights_in(pool) == [1, 2, 3, 4, 5, 6]
    assert weights_in(pool / "superseded/1") == [5, 6, 7, 8]


def test_each_abandoned_attempt_is_kept_apart(pool):
    record(Recorder(pool), range(6))
    for last in (2, 1):
        with pytest.warns(match="started again"):
            record(Recorder(pool), range(last + 1))
    assert weights_in(pool / "superseded/1") == [0, 1, 2, 3, 4, 5]
    assert weights_in(pool / "superseded/2") == [0, 1, 2]


def test_a_smaller_k_deletes_nothing_that_was_there(pool):
    record(Recorder(pool, k=6), range(1, 7))
    assert record(Recorder(pool, k=2), range(7, 12)).steps == [1, 2, 3, 4, 5, 6, 10, 11]


@pytest.mark.parametrize("calls", [range(1, 201), [100, 200]], ids=["every step", "when due"])
def test_a_trial_does_not_mix_with_the_real_run(pool, calls):
    record(Recorder(pool), range(1, 21))
    with pytest.warns(match="superseded"):
        assert record(Recorder(pool, every=100), calls).steps == [100, 200]


def test_a_loop_that_calls_only_now_and_then_carries_on(pool):
    record(Recorder(pool), [100, 200])
    assert record(Recorder(pool), [300]).steps == [100, 200, 300]


def test_another_model_starts_another_run(pool):
    record(Recorder(pool), [1, 2])
    with pytest.warns(match=r"another model, in which weight has the shape \(1, 1\)"):
        assert record(Recorder(pool), [3], nn.Linear(2, 1, bias=False)).steps == [3]


def test_unrelated_weights_start_another_run(pool):
    Recorder(pool).record(nn.Linear(32, 32), 2)
    with pytest.warns(match="correlation"):
        Recorder(pool).record(nn.Linear(32, 32), 3)
    assert Recorder(pool).steps == [3]


def test_the_same_step_again_replaces_its_file(pool):
    recorder, model = Recorder(pool, k=2), nn.Linear(1, 1, bias=False)
    record(recorder, [1, 2], model)
    nn.init.constant_(model.weight, 7)
    recorder.record(model, 2)
    assert weights_in(pool) == [1, 7]


def test_a_running_averages_folder_is_another_run(pool):
    model, running = nn.Linear(1, 1, bias=False), RunningAverage(pool, every=1)
    running.update(model, 1)
    running.save(model)
    with pytest.warns(match="they are no checkpoints"):
        assert record(Recorder(pool), [2]).steps == [2]


@pytest.mark.filterwarnings("ignore:.*first half")
def test_an_earlier_releases_pool_carries_on_and_is_never_deleted(pool):
    shutil.copytree(RELEASES / "ba73f56/recorded", pool)
    model = nn.Module()
    model.weight = nn.Parameter(torch.load(pool / "step-000000002.pt")["weight"])
    assert record(Recorder(pool, k=1), [5, 6], model).steps == [2, 3, 4, 6]
    assert average(pool, "all").state_dict["weight"].item() == pytest.approx(15 / 4)


def test_a_newer_format_is_refused_and_left_alone(pool):
    (path,) = record(Recorder(pool), [1]).paths
    state = torch.load(path)
    state._metadata["sewa-bench"]["format"] = 99
    torch.save(state, path)
    with pytest.raises(ValueError, match="needs a newer sewa-bench"):
        record(Recorder(pool), [1])
    assert path.exists()


def record_elsewhere(pool, answers):
    from sewa.methods.training import lock

    lock._holders.clear()  # a fork has a copy of these
    try:
        answers.send(record(Recorder(pool), [2]).steps)
    except ValueError as error:
        answers.send(str(error))


def in_another_process(pool):
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    process = context.Process(target=record_elsewhere, args=(pool, theirs))
    process.start()
    theirs.close()
    answer = ours.recv()
    process.join()
    return answer


@pytest.mark.filterwarnings("ignore:.*fork")
def test_another_process_is_refused_until_the_first_closes(pool):
    recorder = record(Recorder(pool), [1])
    assert "another process is recording" in in_another_process(pool)
    recorder.close()
    assert in_another_process(pool) == [1, 2]


def test_a_recorder_that_was_taken_over_writes_no_more(pool):
    older = record(Recorder(pool), [1])
    newer = record(Recorder(pool), [2])
    with pytest.raises(ValueError, match=r"has taken .* over"):
        record(older, [3])
    assert newer.steps == [1, 2]


def test_a_pickled_recorder_carries_on(pool):
    copy = pickle.loads(pickle.dumps(record(Recorder(pool, k=2), [1, 2])))
    assert record(copy, [3]).steps == [2, 3]


def test_refuses_a_folder_of_other_checkpoints(tmp_path):
    (tmp_path / "step-5.pt").touch()
    with pytest.raises(ValueError, match="no Recorder wrote"):
        Recorder(tmp_path)


@pytest.mark.parametrize("step", [-1, 1.5, None, float("nan")])
def test_a_step_that_is_no_count_is_refused(pool, step):
    with pytest.raises(ValueError, match="whole number"):
        Recorder(pool).record(nn.Linear(1, 1), step)


def test_zero_3_is_refused_at_the_first_step_even_if_that_is_not_due(pool):
    model = nn.Linear(1, 1)
    model.weight.ds_id = 0  # as DeepSpeed marks what it has partitioned
    with pytest.raises(ValueError, match="ZeRO-3"):
        Recorder(pool, every=100).record(model, 1)
