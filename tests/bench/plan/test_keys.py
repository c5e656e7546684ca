from typing import Annotated

from sewa.bench.experiments import EXPERIMENTS
from sewa.bench.plan.cells import plan
from sewa.bench.plan.options import Options
from sewa.bench.plan.variants import resolve
from sewa.tasks.base import OMIT_IF_DEFAULT, Settings


class Extended(Settings):
    depth: Annotated[int, OMIT_IF_DEFAULT] = 2


def test_a_tasks_new_setting_is_in_keys_only_away_from_its_default():
    assert Extended().keyed() == Settings().keyed()
    assert Extended(depth=3).keyed() == Settings().keyed() | {"depth": 3}


def test_a_runs_new_setting_is_in_keys_only_away_from_its_default():
    usual = resolve("twins-convex", "sgd", "smoke", [], {}).params
    compiled = resolve("twins-convex", "sgd", "smoke", [{"compile": True}], {}).params
    assert "compile" not in usual
    assert compiled == usual | {"compile": True}


def cells_with_gpus(count):
    options = Options(scale="smoke", backend="slurm", assignments=[f"slurm.gpus={count}"])
    return plan(options.requests(EXPERIMENTS["figure4"])[0])


def test_results_on_a_gpu_have_keys_of_their_own():
    cpu, gpu = cells_with_gpus(0), cells_with_gpus(1)
    assert (gpu[0].header["device"], gpu[0].header["precision"]) == ("cuda", "bfloat16")
    assert {cell.item.key for cell in cpu}.isdisjoint(cell.item.key for cell in gpu)
