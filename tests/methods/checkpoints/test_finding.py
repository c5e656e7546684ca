import os
from pathlib import Path

import pytest
import torch
from hypothesis import given, strategies
from saved import save, state, walk, write

from sewa.methods import average, compare, soup
from sewa.methods.checkpoints.series import open_series

pytestmark = pytest.mark.filterwarnings("ignore:.*first half of the run")


@pytest.mark.filterwarnings("ignore:left out")
@pytest.mark.parametrize(
    ("files", "inside"),
    [
        ("m{}.PT", ""),
        ("model_{}.pt optimizer_{}.pt log_rank{}.txt", ""),
        ("step_{}/model.pt step_{}/optimizer.pt", ""),
        ("opt-125m-{}.pt opt_{}.pt", ""),
        ("step_{}/actor.pt step_{}/critic.pt", "critic.pt"),
        ("checkpoint-{}/unet/diffusion_pytorch_model.bin", "unet/diffusion_pytorch_model.bin"),
    ],
)
def test_ordinary_folders(files, inside):
    for pattern in files.split():
        write(f"run/{pattern}")
    average("run", "latest", 2).save("mean")
    assert torch.load(Path("mean", inside)) == state(4)


def test_two_series_in_a_folder_get_a_pattern_that_works():
    write("run/G_{}.pt")
    write("run/D_{}.pt", values=(0, 0, 0))
    with pytest.raises(ValueError, match=r"'run/G_\[0-9\]\*\.pt'"):
        average("run", "all")
    assert average("run/G_[0-9]*.pt", "all").state_dict == state(3)


def test_names_without_an_order_allow_only_a_method_without_one():
    Path("run").mkdir()
    for name, value in (("red", 1), ("blue", 5)):
        torch.save(state(value), f"run/{name}.pt")
    assert average("run", "all").state_dict == state(3)
    with pytest.raises(ValueError, match="which is the newest"):
        average("run")


def names(inputs):
    return [source.path.name for source in open_series(inputs, sort=True).sources]


def test_the_step_in_a_file_counts_before_the_number_in_its_name():
    for name, step in {"1.pt": 30, "2.pt": 10, "3.pt": 20}.items():
        save({"model": state(step), "global_step": step}, f"run/{name}")
    assert names("run") == ["2.pt", "3.pt", "1.pt"]
    assert open_series("run").steps.tolist() == [10, 20, 30]


@pytest.mark.parametrize("alias", ["last.ckpt", "final.pt"])
def test_a_file_without_a_number_is_placed_by_the_step_that_it_holds(alias):
    for name, step in {"step-10.pt": 10, "step-20.pt": 20, alias: 25}.items():
        save({"model": state(step), "step": step}, f"run/{name}")
    assert names("run") == ["step-10.pt", "step-20.pt", alias]


def test_a_copy_counts_once():
    write("run/step-{}.pt")
    save(state(6), "run/last.pt")
    assert names("run") == ["step-9.pt", "step-10.pt", "step-11.pt"]


def test_a_last_file_that_cannot_be_placed_is_refused():
    write("run/step-{}.pt")
    save(state(7), "run/last.pt")
    with pytest.raises(ValueError, match=r"last\.pt holds no step"), pytest.warns(match="baseline"):
        average("run")


def test_a_best_file_without_a_step_is_left_out_by_name():
    write("run/step-{}.pt")
    save(state(7), "run/best_acc0.91.pt")
    with pytest.warns(UserWarning, match=r"left out: run/best_acc0\.91\.pt"):
        assert len(names("run")) == 3


def test_folders_of_seeds_are_no_run():
    for seed in (1, 2, 3):
        save(state(seed), f"seed{seed}/model.safetensors")
    with pytest.raises(ValueError, match="sewa soup"):
        average(open_series(["seed1", "seed2", "seed3"], sort=True))


def write_in_turn(states, steps):
    """Each file is a second newer than any before it."""
    for saved, step in zip(states, steps, strict=True):
        time = 1 + max((path.stat().st_mtime for path in Path("run").glob("*")), default=0)
        save(saved, f"run/step-{step}.pt")
        os.utime(f"run/step-{step}.pt", (time, time))


@pytest.mark.parametrize("steps", [range(30, 181, 30), range(25, 251, 25)], ids=["same", "other"])
def test_a_shorter_run_into_the_same_folder_is_refused_also_with_data(steps):
    first = walk(10)
    start = first[0]["weight"]
    second = [{"weight": start + step} for step in 0.02 * torch.randn(len(steps), 20, 20).cumsum(0)]
    write_in_turn(first, range(30, 301, 30))
    write_in_turn(second, steps)
    with pytest.raises(ValueError, match="aren't one run"):
        compare("run", command="score {}")


@given(strategies.permutations(range(8)))
def test_one_run_that_was_copied_in_any_order_is_one_run(order):
    torch.manual_seed(0)
    run = walk(8)
    write_in_turn([run[i] for i in order], [10 * (i + 1) for i in order])
    assert average("run").indices[-1] == 7


@pytest.mark.parametrize("rewritten", [1, 2, 5])
def test_a_second_run_that_keeps_to_the_same_path_shows_by_its_time(rewritten):
    write_in_turn(walk(10), range(1, 11))
    for step in range(1, rewritten + 1):
        os.utime(f"run/step-{step}.pt", (86400 + step, 86400 + step))
    with pytest.raises(ValueError, match=f"step-{rewritten}.pt was written last, long after"):
        average("run")
    assert average([f"run/step-{step}.pt" for step in range(1, 11)]).indices[-1] == 9


@pytest.mark.parametrize(
    "call",
    [
        lambda: average("run"),
        lambda: average("run", best=4, by="val_loss"),
        lambda: compare("run", command="score {}"),
        lambda: soup(["run", "run/step-1.pt"]),
    ],
)
def test_every_command_refuses_two_runs_in_one_folder(call):
    for step, one in enumerate(walk(3) + walk(3), 1):
        save({"model": one, "step": step, "val_loss": 1.0 + step % 3}, f"run/step-{step}.pt")
    with pytest.raises(ValueError, match=r"aren't one run.*step-3.pt and run/step-4.pt"):
        call()


def test_the_fast_start_of_a_run_is_no_second_run():
    assert average(walk(1) + walk(1) + walk(8)).indices[-1] == 9


def test_kohyas_state_folders_are_skipped():
    write("run/style-0000{:02}.safetensors")
    write("run/style-0000{:02}-state/model.safetensors", values=(0, 0, 0))
    with pytest.warns(UserWarning, match="a trainer's state"):
        assert average("run", "all").state_dict == state(3)


def test_the_trainers_fsdp_copy_is_left_out():
    write("run/checkpoint-{}/model.safetensors")
    write("run/checkpoint-{}/pytorch_model_fsdp.bin")
    assert average("run", "all").save("mean")["left_out"] == ["pytorch_model_fsdp.bin"]


def test_extra_state_that_changes_its_length_is_the_newests():
    write("run/{}.pt", lambda v: state(v) | {"_extra_state": torch.zeros(v, dtype=torch.uint8)})
    average("run", "all", output="mean.pt")
    assert (torch.load("mean.pt")["weight"], len(torch.load("mean.pt")["_extra_state"])) == (3, 6)
