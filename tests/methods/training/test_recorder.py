import pytest
import torch
from torch import nn

from sewa.methods import Recorder, average


def record(recorder, steps):
    model = nn.Linear(1, 1, bias=False)
    for step in steps:
        nn.init.constant_(model.weight, step)
        recorder.record(model, step)


def test_keeps_the_last_k_across_a_restart(tmp_path):
    record(Recorder(tmp_path, k=4, every=2), range(1, 8))
    (tmp_path / ".next.partial").write_bytes(b"cut short by a kill")
    record(recorder := Recorder(tmp_path, k=4, every=2), range(8, 13))
    assert recorder.steps == [6, 8, 10, 12]
    assert average(tmp_path, "all").state_dict["weight"].item() == 9


def test_a_run_that_goes_back_leaves_the_abandoned_steps_out(tmp_path):
    record(Recorder(tmp_path, k=10), range(1, 9))
    record(recorder := Recorder(tmp_path, k=10), [5, 6])
    assert [torch.load(path)["weight"].item() for path in recorder.paths] == [1, 2, 3, 4, 5, 6]
    assert len(list(tmp_path.glob("superseded/*"))) == 4
    assert average(tmp_path, "all").state_dict["weight"].item() == pytest.approx(3.5)


def test_refuses_a_folder_of_other_checkpoints(tmp_path):
    (tmp_path / "step-5.pt").touch()
    with pytest.raises(ValueError, match="no Recorder wrote"):
        Recorder(tmp_path)
