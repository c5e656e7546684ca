import pytest

from sewa.methods.core import pool as pools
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
