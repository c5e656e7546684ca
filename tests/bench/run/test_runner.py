import shutil

import pytest

from sewa.tasks.d4rl.simulator import Robots
from sewa.tasks.storage import cache_folder

pytestmark = pytest.mark.usefixtures("no_figures")
HOPPER = "run hopper-medium --scale smoke --seeds 2"


def test_a_rerun_computes_nothing_even_on_another_machine(sewa, inline):
    first = sewa(HOPPER).out
    shutil.rmtree(cache_folder())
    inline.clear()
    second = sewa(HOPPER).out
    assert not inline
    assert second[second.index("Return") :] == first[first.index("Return") :]


def test_asking_for_more_seeds_computes_only_the_new_ones(sewa, inline, records):
    sewa(HOPPER, "--methods sgd")
    shutil.rmtree(cache_folder())
    inline.clear()
    sewa(HOPPER, "--methods sgd --seeds 3")
    assert [job.seed for job in inline] == [2]
    assert len(records()) == 3


def test_rerunning_one_task_or_scale_leaves_the_other_cells_alone(sewa, inline, records):
    table = "reproduce table2 --scale smoke --seeds 1 --methods sgd --tasks"
    sewa(table, "hopper-medium")
    before = records()
    assert "hopper-medium " in sewa(table, "walker2d-medium").out
    sewa(table, "hopper-medium --set lr=0.01")
    assert before[0] in records()
    assert len(records()) == 3


def test_a_sweep_trains_once_and_later_ones_only_replay_the_pools_steps(sewa, steps, records):
    sweep = "sweep hopper-medium --scale smoke --seeds 1"
    out = sewa(sweep, "--grid t=0.1,0.5 --grid M=1,3 --grid k=30,100").out
    assert len(steps) == 120
    swept = [record["params"] for record in records() if record["method"] == "sewa"]
    assert len({(params["t"], params["M"], params["k"]) for params in swept}) == 8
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


def test_selection_never_meets_a_test_episode(sewa, inline, monkeypatch):
    seeds = []
    reset = Robots.reset

    def noted_reset(robots, slot, seed):
        seeds.append(seed)
        reset(robots, slot, seed)

    sewa(HOPPER, "--methods sgd --set episodes=1")
    monkeypatch.setattr(Robots, "reset", noted_reset)
    sewa(HOPPER, "--seeds 1 --methods search --set budget=20")
    *trials, first, second = seeds
    assert 10 < len(trials) <= 20
    assert not {first, second} & set(trials)
