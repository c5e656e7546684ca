"""What users type, and the mistakes in it that show before any training."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("no_figures")
HOPPER = "run hopper-medium --scale smoke --seeds 2"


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


def test_a_deeply_nested_settings_file_is_named(sewa):
    Path("a.toml").write_text("drops = " + "[" * 5000)
    assert "a.toml" in sewa(HOPPER, "--config a.toml", fails=True).err


def test_a_tasks_settings_are_listed_for_each_scale(sewa):
    rows = [line.split() for line in sewa("list hopper-medium").out.splitlines()]
    assert ["steps", "10000", "10000", "3000", "120"] in rows
