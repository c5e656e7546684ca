"""Where a solution lies on the plane of the trajectory's two leading directions, and how flat."""

from typing import Any

import numpy as np
import torch
from scipy.sparse.linalg import LinearOperator, eigsh
from torch import Tensor

from ...methods.core.directions import leading_directions
from ...methods.core.objective import Objective
from ...methods.core.pool import Pool

GRID_POINTS, PATH_POINTS, MARGIN = 15, 100, 1.25
PERTURBATIONS, RELATIVE_NOISE = 8, 0.05


class Plane:
    """Through the pool's mean. Its coordinates are distances between weights."""

    def __init__(self, pool: Pool) -> None:
        directions = leading_directions(pool, rank=2)
        if directions.rank < 2:
            raise ValueError("a landscape needs a pool of at least k = 2 checkpoints")
        self.origin, *axes = (directions.basis.row(i) for i in range(3))
        lengths = [max(float(axis.norm()), 1e-30) for axis in axes]
        self.axes = torch.stack([axis / length for axis, length in zip(axes, lengths, strict=True)])
        self.path, self.energy = directions.coordinates[:, 1:] * lengths, directions.energy

    def place(self, weights: Tensor) -> list[float]:
        return _rounded((self.axes @ (weights.to(self.axes) - self.origin)).tolist())

    def surface(self, objective: Objective, batch: Any) -> dict[str, Any]:
        xs, ys = np.linspace(-1, 1, GRID_POINTS) * MARGIN * np.abs(self.path).max(axis=0)[:, None]
        losses = [
            [objective.loss(self.origin + x * self.axes[0] + y * self.axes[1], [batch]) for x in xs]
            for y in ys
        ]
        path = self.path[:: -max(1, len(self.path) // PATH_POINTS)][::-1]
        parts = {"x": xs, "y": ys, "loss": losses, "path": path, "energy": self.energy}
        return {name: _rounded(part) for name, part in parts.items()}


def sharpness(objective: Objective, weights: Tensor, batch: Any) -> dict[str, float]:
    """The Hessian's top eigenvalue, and the rise of the loss under noise of 5% of each tensor."""
    rng, size = np.random.default_rng(0), len(weights)
    scales = [
        part.square().mean().sqrt().expand(part.numel()) for part in objective.layout.split(weights)
    ]
    scale, losses = RELATIVE_NOISE * torch.cat(scales), []
    for _ in range(PERTURBATIONS):
        noise = scale * torch.from_numpy(rng.standard_normal(size)).to(weights)
        # Opposite pairs cancel the gradient's part.
        losses += [objective.loss(weights + sign * noise, [batch]) for sign in (1, -1)]
    rise = float(np.mean(losses)) - objective.loss(weights, [batch])

    times = objective.hessian(weights, batch)
    product: Any = {"matvec": lambda v: times(torch.from_numpy(v.ravel())).double().cpu().numpy()}
    hessian = LinearOperator(shape=(size, size), dtype=np.float64, **product)
    accuracy: Any = {"tol": 1e-4, "v0": rng.standard_normal(size)}
    top = eigsh(hessian, 1, which="LA", **accuracy)[0][0]
    return {"top_eigenvalue": float(top), "perturbed_rise": rise}


def _rounded(values: Any) -> Any:
    return np.vectorize(lambda value: float(f"{value:.5g}"))(values).tolist()
