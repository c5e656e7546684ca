"""What goes wrong in a training loop costs neither the training nor the means."""

import contextlib
import itertools
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

from sewa.methods import Recorder, RunningAverage, average
from sewa.methods.training.folder import RunFolder

pytestmark = pytest.mark.filterwarnings("ignore:moved earlier files")


def shown(folder):
    files = [file for file in Path(folder).rglob("*.pt") if "superseded" not in file.parts]
    files = [file for file in files if ".resume" not in file.parts]
    return {str(file.relative_to(folder)): torch.load(file)["weight"].tolist() for file in files}


def train(folder, steps, direction=0, best_step=None):
    """The weights are a function of the step, and `direction` names the run."""
    model, running = nn.Linear(16, 16, bias=False), RunningAverage(folder)
    base, *moves = torch.randn(3, 16, 16, generator=torch.Generator().manual_seed(0))
    for step in steps:
        model.weight.data = base + 0.002 * step * moves[direction]
        running.update(model, step)
        if step % 50 == 0:
            running.save(model, best_step)
    running.close()


def test_two_runs_that_take_turns_in_a_folder_lose_nothing():
    train("a", range(1, 151), best_step=50)
    train("b", range(1, 101), direction=1, best_step=100)
    train("means", range(1, 101), best_step=50)
    train("means", range(1, 101), direction=1, best_step=100)
    train("means", range(101, 151), best_step=50)
    assert shown("means") == shown("a")
    assert shown(shutil.copytree("means/superseded/2", "aside")) == shown("b")


def test_a_kill_at_any_move_of_a_restart_changes_nothing(monkeypatch):
    train("unbroken", range(1, 151), best_step=50)
    train("killed", range(1, 101), best_step=50)  # the trainer's own checkpoint is of step 50
    rename = Path.rename
    for fatal in itertools.count():
        shutil.copytree("killed", f"means{fatal}")
        moves = itertools.count()

        def killing(source, target, moves=moves, fatal=fatal):
            if next(moves) == fatal:
                raise KeyboardInterrupt
            return rename(source, target)

        with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
            patch.setattr(Path, "rename", killing)
            train(f"means{fatal}", [51], best_step=50)
            break
        train(f"means{fatal}", range(51, 151), best_step=50)
        assert shown(f"means{fatal}") == shown("unbroken")
    assert fatal > 3


@pytest.mark.filterwarnings("ignore:the weights aren't finite")
def test_weights_that_are_not_finite_enter_no_mean_and_displace_no_file():
    model, running, recorder = (
        nn.Linear(1, 1, bias=False),
        RunningAverage("means"),
        Recorder("all", 2),
    )
    for step in range(1, 41):
        model.weight.data.fill_(torch.nan if step in (20, 40) else 3)
        running.update(model, step)
        recorder.record(model, step)
        if step % 10 == 0:
            running.save(model)
    assert recorder.steps == [38, 39]
    assert Path("means/step-000000030.pt").exists()
    assert average("means", "all").state_dict["weight"] == 3


def test_a_parameter_that_is_moved_by_hand_is_averaged():
    model, running = nn.Linear(1, 1), RunningAverage("means", every=1)
    model.bias.requires_grad_(False)
    for step in range(1, 17):
        model.bias.data.fill_(step)
        running.update(model, step)
    running.save(model)
    assert torch.load("means/mean-000000009-000000016.pt")["bias"].item() == pytest.approx(12.5)


@pytest.mark.parametrize("kind", [RunningAverage, Recorder])
def test_a_full_disk_stops_the_writing_and_not_the_training(monkeypatch, kind):
    def full(*arguments, **more):
        raise OSError("No space left on device")

    monkeypatch.setattr(RunFolder, "write", full)
    model, writer = nn.Linear(1, 1), kind("folder")
    with pytest.warns(UserWarning, match="training goes on without that: No space") as caught:
        for step in range(1, 41):
            (writer.record if kind is Recorder else writer.update)(model, step)
    assert (writer.has_stopped, len(caught)) == (True, 1)


def test_the_first_thousand_steps_take_under_forty_writes(monkeypatch):
    writes, write = [], RunFolder.write
    monkeypatch.setattr(RunFolder, "write", lambda *given: writes.append(write(*given)))
    model, running = nn.Linear(1, 1), RunningAverage("means")
    for step in range(1, 1001):
        running.update(model, step)
    assert len(writes) < 40


def test_no_hook_is_installed_without_a_schedule_free_optimizer():
    code = (
        "import torch, sewa.methods as m\n"
        "m.RunningAverage('means').update(torch.nn.Linear(1, 1), 1)\n"
        "from torch.optim.optimizer import _global_optimizer_post_hooks as hooks\n"
        "assert not hooks"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
