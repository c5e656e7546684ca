"""The GPU path, on the device of tests/simulated_gpu.py."""

import json
import os
import subprocess
import sys
from pathlib import Path

import gpu_check
import pytest

TESTS = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def findings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpu")
    paths = os.pathsep.join(map(str, (TESTS, TESTS.parent / "scripts")))
    environment = os.environ | {"SEWA_CACHE": str(folder), "PYTHONPATH": paths}
    command = [sys.executable, Path(__file__).with_name("on_simulated_gpu.py")]
    printed = subprocess.check_output(command, cwd=folder, env=environment, text=True)
    found = json.loads(printed.splitlines()[-1])
    tracebacks = [value for value in found.values() if isinstance(value, str)]
    if tracebacks:
        pytest.fail(tracebacks[0], pytrace=False)
    return found


def test_the_simulation_notices_mixed_devices_arrays_and_waits(findings):
    assert findings["refusals"] == [True] * 4


@pytest.mark.parametrize("task", gpu_check.gpu_tasks())
def test_each_kind_of_method_gives_the_cpus_loss(findings, task):
    on_gpu, on_cpu = findings["tasks"][task]
    assert all(isinstance(loss, float) for loss in on_gpu.values()), on_gpu
    assert on_gpu == pytest.approx(on_cpu, rel=1e-4)


def test_a_step_of_training_never_waits(findings):
    assert findings["waits"] == []


@pytest.mark.parametrize("gigabytes", [12, 24, 80])
def test_the_basis_is_on_the_device_and_so_is_each_pool_that_fits(findings, gigabytes):
    places = findings["places"]
    assert places[f"figure3 {gigabytes}"] == places[f"table4 {gigabytes}"] == ["cuda", "cuda"]
    assert places[f"table5 {gigabytes}"] == ["cuda" if gigabytes == 80 else "host", "cuda"]


def test_a_small_card_splits_its_batches_streams_its_pool_and_gives_the_same(findings):
    roomy, tight = findings["small_card"]
    for method, outcome in tight.items():
        assert outcome["cost"]["largest_pass"] < 64, outcome
        assert "largest_pass" not in roomy[method]["cost"]
        assert outcome["metrics"] == pytest.approx(roomy[method]["metrics"], rel=1e-4)


def test_a_card_without_bfloat16_trains_in_float32(findings):
    assert findings["old_card"] == ["float32", "bfloat16"]


def test_jobs_share_a_card_if_its_memory_allows(findings):
    assert findings["sharing"] == [1, 4]


def test_running_means_and_compare_give_the_cpus_model(findings):
    on_cpu, on_gpu = findings["tool"]
    assert on_gpu == pytest.approx(on_cpu, rel=1e-5)
