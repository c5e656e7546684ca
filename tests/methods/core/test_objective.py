import numpy as np
import torch


def test_the_hessian_product_equals_the_full_hessians(trained):
    run = trained(1)
    objective = run.objective
    weights = run.pool.row(0)

    def loss(flat):
        named = dict(zip(objective.names, objective.layout.split(flat), strict=True))
        return run.loss(lambda x: torch.func.functional_call(run.model, named, x), run.data)

    vector = torch.randn_like(weights)
    expected = torch.autograd.functional.hessian(loss, weights) @ vector
    np.testing.assert_allclose(objective.hessian(weights, run.data)(vector), expected, atol=1e-10)
