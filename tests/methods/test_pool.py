import numpy as np
import pytest
import torch

from sewa.methods.core import pool as pools
from sewa.methods.core.directions import leading_directions
from sewa.methods.core.pool import DiskPool, MemoryPool


@pytest.fixture(params=["memory", "disk"])
def as_pool(request, tmp_path, monkeypatch):
    monkeypatch.setattr(pools, "BLOCK_ELEMENTS", 5000)

    def build(matrix):
        if request.param == "memory":
            return MemoryPool(matrix)
        pool = DiskPool.temporary(tmp_path, *matrix.shape, matrix.dtype)
        pool.write(0, 0, matrix)
        return pool

    return build


def test_mix_and_project_are_matrix_products(as_pool):
    matrix, c, g = (
        torch.randn(20, 700).double(),
        np.random.default_rng(0).random((3, 12)),
        torch.randn(3, 650).double(),
    )
    pool, part = as_pool(matrix).part(12, 650), matrix[8:, :650].numpy()
    np.testing.assert_allclose(pool.mix(c), c @ part)
    np.testing.assert_allclose(pool.exact_mix(c[0]), c[0] @ part)
    np.testing.assert_allclose(pool.project(g), g.numpy() @ part.T)


@pytest.mark.parametrize("walk", [True, False])
def test_directions_keep_the_energy_that_they_report(as_pool, walk):
    steps = torch.randn(300, 400).double()
    matrix = 5 + (steps.cumsum(0) if walk else steps)
    directions, centred = leading_directions(as_pool(matrix)), matrix - matrix.mean(0)
    lost = (directions.mix(np.eye(300)) - matrix).square().sum() / centred.square().sum()
    assert directions.energy == pytest.approx(1 - float(lost))
    assert directions.energy >= 0.995
    energies = torch.linalg.svdvals(centred).square()
    fewest = int((energies.cumsum(0) / energies.sum() < 0.995).sum()) + 1
    assert fewest <= directions.rank <= 1.5 * fewest


def test_identical_checkpoints_have_harmless_directions():
    directions = leading_directions(MemoryPool(torch.ones(5, 7)))
    assert torch.allclose(directions.mix(np.full(5, 0.2)), torch.ones(7))


def test_too_little_disk_is_refused(tmp_path):
    with pytest.raises(OSError, match="GB of disk are needed"):
        DiskPool.temporary(tmp_path, 10**6, 10**9, torch.float32)
