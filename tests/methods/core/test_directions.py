import numpy as np
import pytest
import torch

from sewa.methods.core.directions import leading_directions
from sewa.methods.core.pool import MemoryPool


def test_identical_checkpoints_have_harmless_directions():
    directions = leading_directions(MemoryPool(torch.ones(5, 7)))
    assert torch.allclose(directions.mix(np.full(5, 0.2)), torch.ones(7))


@pytest.fixture(params=["walk", "noise"])
def matrix(request):
    steps = torch.randn(300, 400).double()
    return 5 + (steps.cumsum(0) if request.param == "walk" else steps)


def test_directions_keep_the_energy_that_they_report(as_pool, matrix):
    directions = leading_directions(as_pool(matrix))
    centred = matrix - matrix.mean(0)
    lost = (directions.mix(np.eye(300)) - matrix).square().sum() / centred.square().sum()
    assert directions.energy == pytest.approx(1 - float(lost))
    assert directions.energy >= 0.995


def test_there_are_not_many_more_directions_than_that_energy_needs(as_pool, matrix):
    energies = torch.linalg.svdvals(matrix - matrix.mean(0)).square()
    fewest = int((energies.cumsum(0) / energies.sum() < 0.995).sum()) + 1
    assert fewest <= leading_directions(as_pool(matrix)).rank <= 1.5 * fewest
