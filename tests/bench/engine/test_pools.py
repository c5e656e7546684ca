import pytest

pytestmark = pytest.mark.usefixtures("no_figures")
CIFAR = (
    "run cifar10-vgg --scale smoke --seeds 1 --set dropout=0.3 --set steps=24 --set k=8 --set K=3"
)


@pytest.mark.parametrize("stride", [1, 2])
def test_a_pool_on_disk_gives_the_same_choice(sewa, inline, records, stride):
    command = f"{CIFAR} --methods lawa,sewa --set stride={stride}"
    sewa(command, "--out memory")
    sewa(command, "--set pool_gb=1e-9 --out disk")
    for in_memory, on_disk in zip(records("memory"), records("disk"), strict=True):
        assert on_disk["selected"] == in_memory["selected"]
        assert on_disk["metrics"] == in_memory["metrics"]


def test_planted_checkpoints_hurt_a_blind_mean_and_leave_training_alone(sewa, inline, records):
    sewa("sweep hopper-medium --scale smoke --seeds 1 --methods sgd,all --grid planted=0,0.5")
    clean, planted, sgd = records()
    assert clean["metrics"]["loss"] < planted["metrics"]["loss"]
    assert sgd["point"] == {}
    assert "planted" not in clean["params"]
