from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sewa.methods.core.directions import leading_directions
from sewa.methods.core.pool import MemoryPool
from sewa.methods.core.rounding import NUDGE, round_in_place
from sewa.methods.twa import symmetric_basis

GRID = 2.0**-22


@given(st.floats(-100, 100))
def test_it_gives_the_nearest_multiple_in_numpy_and_in_torch(value):
    rounded = round_in_place(np.array([value]), GRID).item()
    assert rounded == round_in_place(torch.tensor([value], dtype=torch.float64), GRID).item()
    assert Fraction(rounded) % Fraction(GRID) == 0
    assert abs(rounded - value) <= (0.5 + 2 * NUDGE) * GRID


def test_the_last_bit_does_not_decide_a_tie():
    ties = (np.arange(-50, 50) + 0.5) * GRID
    below, above = (round_in_place(np.nextafter(ties, side), GRID) for side in (-1, 1))
    np.testing.assert_array_equal(below, above)


def walk(k=30):
    return 1 + 1e-3 * torch.randn(k, 200, dtype=torch.float64).cumsum(dim=0)


def test_a_float64_pools_directions_ignore_the_solvers_signs(monkeypatch):
    pool = MemoryPool(walk())
    expected = leading_directions(pool, 5).coordinates
    eigh = torch.linalg.eigh
    monkeypatch.setattr(torch.linalg, "eigh", lambda gram: (eigh(gram)[0], -eigh(gram)[1]))
    np.testing.assert_array_equal(leading_directions(pool, 5).coordinates, expected)


@pytest.mark.parametrize("rows", [range(30), [0, 1, 1, 2, 0, 3]])
def test_twas_symmetric_basis_projects_on_the_pools_span(rows):
    checkpoints = walk()[list(rows)].numpy()
    basis, to_coefficients = symmetric_basis(MemoryPool(torch.tensor(checkpoints)))
    Q = basis.matrix.numpy()
    np.testing.assert_allclose(Q, to_coefficients @ checkpoints, atol=1e-10)
    np.testing.assert_allclose(Q.T @ Q, np.linalg.pinv(checkpoints, 1e-10) @ checkpoints, atol=1e-9)
