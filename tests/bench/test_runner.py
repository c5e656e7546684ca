import shutil
from pathlib import Path

import pytest

from sewa.bench.experiments import EXPERIMENTS
from sewa.bench.plan.cells import plan
from sewa.bench.plan.options import Options
from sewa.tasks.storage import cache_folder

pytestmark = pytest.mark.usefixtures("no_figures")
HOPPER = "run hopper-medium --scale smoke --seeds 2"
CIFAR = (
    "run cifar10-vgg --scale smoke --seeds 1 --set dropout=0.3 --set steps=24 --set k=8 --set K=3"
)


def test_a_rerun_computes_nothing_even_on_another_machine(sewa, inline, records):
    first = sewa(HOPPER).out
    shutil.rmtree(cache_folder())
    inline.clear()
    assert sewa(HOPPER).out.partition("Return")[1:] == first.partition("Return")[1:] != ("", "")
    assert not inline
    sewa(HOPPER, "--seeds 3")
    assert [job.seed for job in inline] == [2]
    assert len(records()) == 18


def test_rerunning_one_task_or_scale_leaves_the_other_cells_alone(sewa, inline, records):
    table = "reproduce table2 --scale smoke --seeds 1 --methods sgd --tasks"
    sewa(table, "hopper-medium")
    before = records()
    assert "hopper-medium " in sewa(table, "walker2d-medium").out
    sewa(table, "hopper-medium --set lr=0.01")
    assert before[0] in records()
    assert len(records()) == 3


def test_evaluating_does_not_change_training(sewa, inline, numbers, monkeypatch):
    sewa(CIFAR, "--methods sgd-own-bn,sewa,lookahead --set windows=3 --out often")
    monkeypatch.setenv("SEWA_CACHE", "other")
    sewa(CIFAR, "--methods sgd-own-bn,lookahead --out once")
    assert all(numbers("often")[key] == value for key, value in numbers("once").items())


@pytest.mark.parametrize("stride", [1, 2])
def test_a_pool_on_disk_gives_the_same_choice(sewa, inline, records, stride):
    command = f"{CIFAR} --methods lawa,sewa --set stride={stride}"
    sewa(command, "--out memory")
    sewa(command, "--set pool_gb=1e-9 --out disk")
    pairs = list(zip(records("memory"), records("disk"), strict=True))
    assert all((a["selected"], a["metrics"]) == (b["selected"], b["metrics"]) for a, b in pairs)


def test_a_sweep_trains_once_and_later_ones_only_replay_the_window(sewa, steps, records):
    sweep = "sweep hopper-medium --scale smoke --seeds 1"
    out = sewa(sweep, "--grid t=0.1,0.5 --grid M=1,3 --grid k=30,100").out
    assert len(steps) == 120
    assert len({(r["params"]["t"], r["params"]["M"], r["params"]["k"]) for r in records()}) == 8
    assert "t = 0.1" in out
    sewa(sweep, "--grid max_iteration=2,4")
    assert len(steps) == 120 + 99


def test_experiments_of_one_command_share_a_pass_over_their_run(sewa, steps, numbers, monkeypatch):
    names = "leaderboard-supervised", "figure4"  # the second has EMAs that the first has not
    options = "--tasks agnews --scale smoke --seeds 1 --methods sgd,ema"
    sewa("reproduce", *names, options, "--out together")
    assert len(steps) == 60
    monkeypatch.setenv("SEWA_CACHE", "another")
    for name in names:
        sewa("reproduce", name, options, "--out apart")
    assert len(steps) == 3 * 60
    assert numbers("together") == numbers("apart")


def test_swa_forks_from_the_plain_run(sewa, steps):
    sewa("run hopper-medium --scale smoke --seeds 1")
    assert len(steps) == 120 + 30


def test_selection_never_meets_a_test_episode(sewa, inline, monkeypatch):
    from sewa.tasks.d4rl.simulator import Robots

    seeds, reset = [], Robots.reset
    sewa(HOPPER, "--methods sgd --set episodes=1")
    monkeypatch.setattr(Robots, "reset", lambda *a: (seeds.append(a[2]), reset(*a)))
    sewa(HOPPER, "--seeds 1 --methods search --set budget=20")
    *trials, first, second = seeds
    assert 10 < len(trials) <= 20
    assert not {first, second} & set(trials)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("run hoper-medium", "unknown task 'hoper-medium'"),
        ("reproduce table99", "unknown experiment"),
        ("run hopper-medium --methods sewa,swag", "unknown method 'swag'"),
        ("run hopper-medium --set max_iterations=5", "did you mean max_iteration"),
        ("run hopper-medium --set K=2000", "K = 2000 is more than the k = 1000"),
        ("run hopper-medium --set t=0", "t must be positive"),
        ("run hopper-medium --set t=warm", "t = 'warm'"),
        ("run hopper-medium --set M=true", "M can't be true"),
        ("run hopper-medium --set k=20000", "don't fit in steps"),
        ("run hopper-medium --set t", "KEY=VALUE"),
        ("run hopper-medium --scale huge", "unknown scale"),
        ("run hopper-medium --seeds 0", "at least 1"),
        ("run hopper-medium --data nowhere", "'nowhere' is not"),
        ("run hopper-medium --config nowhere.toml", "nowhere.toml"),
        ("run hopper-medium --seeds 100001", "the limit is 100,000"),
        ("run hopper-medium --backend slurm --set slurm.partition=a;b", "partition"),
        ("run hopper-medium --set slurm.gpu=1", "gpu"),
        ("run cifar10-vgg --scale smoke --set width=100000", "GB of disk are needed"),
        ("sweep hopper-medium --grid t=1,-1", "t must be positive"),
        ("sweep hopper-medium --grid t=1,2 --methods lawa", "t affects none of lawa"),
        ("run hopper-medium --set windows=100000000 --dry-run", "windows = 100000000"),
        (
            "run hopper-medium --set windows=10000 --set steps=99999999 --seeds 99",
            "limit of 1,000,000",
        ),
        ("run agnews --set layers=1000000000 --dry-run", "layers = 1000000000"),
        pytest.param(
            f"run agnews --set drops={'[' * 5000}", "drops is nested too deeply", id="deep"
        ),
        ("run agnews --set recipe=mine", "no recipe 'mine'"),
        ("report nowhere", "holds no records"),
    ],
)
def test_a_mistake_gets_one_line_before_any_training(sewa, inline, arguments, cause):
    *_, line = sewa(arguments, fails=True).err.splitlines()
    assert line.startswith("sewa: ")
    assert cause in line
    assert not inline


def test_a_settings_file_equals_the_command_line_however_it_was_saved(sewa, inline, records):
    Path("a.toml").write_bytes(b"\xef\xbb\xbfK = 5\r\nt = 9\r\n[lookahead]\r\nk = 3\r\n")
    command = f"{HOPPER} --seeds 1 --methods sewa,lookahead --set t=0.5"
    sewa(command, "--config a.toml --out file")
    sewa(command, "--set K=5 --set lookahead.k=3 --out line")
    assert records("file") == records("line")
    assert [r["params"].get("k") for r in records("file")] == [3, 100]


def test_a_tasks_settings_are_listed_for_each_scale(sewa):
    assert ["steps", "10000", "3000", "120"] in map(
        str.split, sewa("list hopper-medium").out.splitlines()
    )


def test_a_dry_run_plans_paper_scale_without_data(sewa):
    out = sewa("reproduce table4 --scale paper --dry-run").out
    assert "3 jobs" in out
    assert not Path("results").exists()


def test_a_dry_run_counts_a_huge_plan_without_listing_it(sewa):
    huge = "--set steps=2000000000 --set k=1000000000 --set stride=2 --seeds 100000"
    assert "100,000 jobs" in sewa("run hopper-medium --dry-run", huge).out


def test_a_deeply_nested_settings_file_is_named(sewa):
    Path("a.toml").write_text("drops = " + "[" * 5000)
    assert "a.toml" in sewa(HOPPER, "--config a.toml", fails=True).err


def test_results_on_a_gpu_have_keys_of_their_own():
    experiment = EXPERIMENTS["figure4"]
    options = [
        Options(scale="smoke", backend="slurm", assignments=[f"slurm.gpus={n}"]) for n in (0, 1)
    ]
    cpu, gpu = (plan(one.requests(experiment)[0]) for one in options)
    assert {cell.item.key for cell in cpu}.isdisjoint(cell.item.key for cell in gpu)
    assert (gpu[0].header["device"], gpu[0].header["precision"]) == ("cuda", "bfloat16")


def test_planted_checkpoints_hurt_a_blind_mean_and_leave_training_alone(sewa, inline, records):
    sewa("sweep hopper-medium --scale smoke --seeds 1 --methods sgd,all --grid planted=0,0.5")
    clean, planted, sgd = records()
    assert clean["metrics"]["loss"] < planted["metrics"]["loss"]
    assert (sgd["point"], "planted" in clean["params"]) == ({}, False)
