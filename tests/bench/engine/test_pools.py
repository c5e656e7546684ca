import pytest

from sewa.bench.engine import memory

pytestmark = pytest.mark.usefixtures("no_figures")
CIFAR = (
    "run cifar10-vgg --scale smoke --seeds 1 --set dropout=0.3 --set steps=24 --set k=8 --set K=3"
)


@pytest.mark.parametrize("stride", [1, 2])
def test_a_pool_on_disk_gives_the_same_choice(sewa, inline, records, stride, monkeypatch):
    command = f"{CIFAR} --methods lawa,sewa --set stride={stride}"
    sewa(command, "--out memory")
    sewa(command, "--set pool_gb=1e-9 --out strips")
    monkeypatch.setattr(memory, "host_memory", lambda: 0)
    sewa(command, "--set pool_gb=2e-9 --out disk")
    for whole, strips, disk in zip(*map(records, ("memory", "strips", "disk")), strict=True):
        assert disk["selected"] == strips["selected"] == whole["selected"]
        assert disk["metrics"] == strips["metrics"] == whole["metrics"]
        assert disk["details"] == strips["details"]


def test_a_containers_limit_is_the_hosts_memory(monkeypatch, tmp_path):
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    (tmp_path / "memory.max").write_text("max\n")
    assert memory.host_memory() > 2**30
    (tmp_path / "memory.max").write_text("1000\n")
    assert memory.host_memory() == 1000


def test_planted_checkpoints_hurt_a_blind_mean_and_leave_training_alone(sewa, inline, records):
    sewa("sweep hopper-medium --scale smoke --seeds 1 --methods sgd,all --grid planted=0,0.5")
    clean, planted = (record for record in records() if record["method"] == "all")
    (sgd,) = (record for record in records() if record["method"] == "sgd")
    assert clean["metrics"]["loss"] < planted["metrics"]["loss"]
    assert sgd["point"] == {}
    assert "planted" not in clean["params"]
