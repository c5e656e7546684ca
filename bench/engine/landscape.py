"""Where a solution lies on the plane of the trajectory's two leading directions, and how flat."""

from typing import Any

import numpy as np
import torch
from scipy.sparse.linalg import LinearOperator, eigsh
from torch import Tensor

from ...methods.core.directions import leading_directions
from ...methods.core.objective import Objective
from ...methods.core.pool import Pool

GRID_POINTS = 15
PATH_POINTS = 100
MARGIN = 1.25
PERTURBATIONS = 8
RELATIVE_NOISE = 0.05


class Plane:
    """The plane through a pool's mean. Its coordinates are distances between weights."""

    def __init__(self, pool: Pool) -> None:
        directions = leading_directions(pool, rank=2)
        if directions.rank < 2:
            raise ValueError("a landscape needs a pool of at least k = 2 checkpoints")
        self.origin = directions.basis.row(0)
        axes = [directions.basis.row(1), directions.basis.row(2)]
        lengths = [max(float(axis.norm()), 1e-30) for axis in axes]
        self.axes = torch.stack([axis / length for axis, length in zip(axes, lengths, strict=True)])
        self.path = directions.coordinates[:, 1:] * lengths
        self.energy = directions.energy

    def place(self, weights: Tensor) -> list[float]:
        """The two coordinates of the weights' projection."""
        return _rounded((self.axes @ (weights.to(self.axes) - self.origin)).tolist())

    def surface(self, objective: Objective, batch: Any) -> dict[str, Any]:
        """The loss on a grid around the trajectory, and the trajectory itself, thinned."""
        xs, ys = np.linspace(-1, 1, GRID_POINTS) * MARGIN * np.abs(self.path).max(axis=0)[:, None]
        losses = []
        for y in ys:
            points = (self.origin + x * self.axes[0] + y * self.axes[1] for x in xs)
            losses.append([objective.loss(point, [batch]) for point in points])
        stride = max(1, len(self.path) // PATH_POINTS)
        path = self.path[::-stride][::-1]  # counted from the end, so the last point stays
        parts = {"x": xs, "y": ys, "loss": losses, "path": path, "energy": self.energy}
        return {name: _rounded(part) for name, part in parts.items()}


def sharpness(objective: Objective, weights: Tensor, batch: Any) -> dict[str, float]:
    """The Hessian's top eigenvalue, and the rise of the loss under noise of 5% of each tensor."""
    rng = np.random.default_rng(0)
    rise = _perturbed_rise(objective, weights, batch, rng)
    top = _top_eigenvalue(objective, weights, batch, rng)
    return {"top_eigenvalue": top, "perturbed_rise": rise}


def _perturbed_rise(
    objective: Objective, weights: Tensor, batch: Any, rng: np.random.Generator
) -> float:
    tensors = objective.layout.split(weights)
    sizes = [tensor.square().mean().sqrt().expand(tensor.numel()) for tensor in tensors]
    scale = RELATIVE_NOISE * torch.cat(sizes)
    losses = []
    for _ in range(PERTURBATIONS):
        noise = scale * torch.from_numpy(rng.standard_normal(len(weights))).to(weights)
        # Opposite pairs cancel the gradient's part.
        losses += [objective.loss(weights + sign * noise, [batch]) for sign in (1, -1)]
    return float(np.mean(losses)) - objective.loss(weights, [batch])


def _top_eigenvalue(
    objective: Objective, weights: Tensor, batch: Any, rng: np.random.Generator
) -> float:
    hessian_times = objective.hessian(weights, batch)

    def product(vector: np.ndarray) -> np.ndarray:
        return hessian_times(torch.from_numpy(vector.ravel())).double().cpu().numpy()

    size = len(weights)
    hessian = LinearOperator(shape=(size, size), dtype=np.float64, matvec=product)  # pyright: ignore[reportCallIssue]
    start = rng.standard_normal(size)
    eigenvalues, _ = eigsh(hessian, k=1, which="LA", tol=1e-4, v0=start)  # pyright: ignore[reportArgumentType]
    return float(eigenvalues[0])


def _rounded(values: Any) -> Any:
    return np.vectorize(lambda value: float(f"{value:.5g}"))(values).tolist()
