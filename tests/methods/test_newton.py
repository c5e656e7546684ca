import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sewa.methods.newton import Quadratic


@given(st.integers(0, 10**6), st.integers(1, 4))
def test_no_single_swap_improves_the_quadratics_subset(seed, K):
    rng = np.random.default_rng(seed)
    points, root = rng.normal(size=(9, 3)), rng.normal(size=(3, 3))
    model = Quadratic(rng.normal(size=3), rng.normal(size=3), root @ root.T)
    subset = set(model.best_subset(points, K, []))
    assert len(subset) == K
    for leaving, entering in itertools.product(subset, set(range(9)) - subset):
        other = [*(subset - {leaving}), entering]
        assert model(points[other].mean(0)) >= model(points[list(subset)].mean(0)) - 1e-9
