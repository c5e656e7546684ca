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


def test_the_top_eigenvalue_of_a_quadratic_is_its_largest_curvature():
    assert sharpness(bowl(), torch.ones(6), 0)["top_eigenvalue"] == pytest.approx(7, rel=1e-3)


def test_noise_raises_a_round_bowl_by_half_its_squared_length():
    rise = sharpness(bowl(1.0), torch.ones(6), 0)["perturbed_rise"]
    assert rise == pytest.approx(6 * 0.05**2 / 2, rel=0.4)


@pytest.fixture
def flat_path():
    return torch.randn(30, 2).cumsum(0) @ torch.randn(2, 6) + 1


def test_the_plane_keeps_the_distances_along_a_flat_path(flat_path):
    plane = Plane(MemoryPool(flat_path))
    places = torch.tensor([plane.place(row) for row in flat_path])
    torch.testing.assert_close(torch.pdist(places), torch.pdist(flat_path), atol=1e-2, rtol=1e-3)
    np.testing.assert_allclose(plane.surface(bowl(1.0), 0)["path"], places, atol=1e-2)


def test_the_middle_of_the_surface_has_the_loss_of_the_pools_mean(flat_path):
    surface = Plane(MemoryPool(flat_path)).surface(bowl(1.0), 0)
    expected = float(flat_path.mean(0).square().sum() / 2)
    assert surface["loss"][7][7] == pytest.approx(expected, rel=1e-3)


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
