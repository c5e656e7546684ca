import numpy as np
import pytest
import torch

from sewa.methods.core.pool import DiskPool


@pytest.fixture
def part(as_pool):
    """A part of a pool, and the same part of its matrix."""
    matrix = torch.randn(20, 700).double()
    return as_pool(matrix).part(12, 650), matrix[8:, :650].numpy()


def test_mix_is_a_product_with_the_matrix(part):
    pool, matrix = part
    c = np.random.default_rng(0).random((3, 12))
    np.testing.assert_allclose(pool.mix(c), c @ matrix)


def test_exact_mix_is_a_product_with_the_matrix(part):
    pool, matrix = part
    c = np.random.default_rng(0).random(12)
    np.testing.assert_allclose(pool.exact_mix(c), c @ matrix)


def test_project_is_a_product_with_its_transpose(part):
    pool, matrix = part
    g = torch.randn(3, 650).double()
    np.testing.assert_allclose(pool.project(g), g.numpy() @ matrix.T)


def test_too_little_disk_is_refused(tmp_path):
    with pytest.raises(OSError, match="GB of disk are needed"):
        DiskPool.temporary(tmp_path, 10**6, 10**9, torch.float32)
