import numpy as np
import pytest
import torch
from torch import nn

from sewa.bench.engine.landscape import Plane, sharpness
from sewa.bench.records.bounds import convex_bound
from sewa.methods import Objective
from sewa.methods.core.pool import MemoryPool

CURVATURES = torch.tensor([-9.0, 1, 2, 3, 4, 7])


def bowl(scale=CURVATURES):
    return Objective(nn.Linear(6, 1, bias=False), lambda m, _: (scale * m.weight**2).sum() / 2, [0])


def test_sharpness_of_a_quadratic():
    assert sharpness(bowl(), torch.ones(6), 0)["top_eigenvalue"] == pytest.approx(7, rel=1e-3)
    rise = sharpness(bowl(1.0), torch.ones(6), 0)["perturbed_rise"]
    assert rise == pytest.approx(6 * 0.05**2 / 2, rel=0.4)


def test_the_plane_keeps_distances_and_losses_of_a_flat_path():
    path = torch.randn(30, 2).cumsum(0) @ torch.randn(2, 6) + 1
    plane = Plane(MemoryPool(path))
    places = torch.tensor([plane.place(row) for row in path])
    torch.testing.assert_close(torch.pdist(places), torch.pdist(path), atol=1e-2, rtol=1e-3)
    surface = plane.surface(bowl(1.0), 0)
    np.testing.assert_allclose(surface["path"], places, atol=1e-2)
    assert surface["loss"][7][7] == pytest.approx(float(path.mean(0).square().sum() / 2), rel=1e-3)


@pytest.mark.parametrize(
    ("method", "expected"),
    [("sgd", 8), ("swa-all", 4), ("lawa", 6), ("random", 0.6), ("sewa", 3), ("lookahead", None)],
)
def test_the_bounds_of_table_1(method, expected):
    record = {
        "method": method,
        "step": 200,
        "metrics": {"sgd_bound": 8},
        "params": {"k": 100, "K": 10, "stride": 1},
        "details": {"probabilities": {"3": 0.5, "4": 0.2}},
    }
    assert convex_bound(record) == pytest.approx(expected)
