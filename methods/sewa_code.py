"""SeWA with the mask of an author's repository, charleshsc/SeWAEXT: hard, and never projected."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch

from .core.directions import Directions, check_rank, leading_directions
from .core.kinds import Selection, SubsetSelector, require_positive
from .core.objective import Objective
from .core.pool import Pool


@dataclass(frozen=True)
class SeWACode(SubsetSelector):
    """Learns free logits z through a mask of zeros and ones, and averages the K largest.

    The repository has two variants. `mlp`, from the cloning network's own file, divides the masked
    sum by the mask's sum. `general` divides it by K, and gives the last checkpoint a tenth.

    Attributes:
        variant: "mlp" or "general".
        t: The temperature of the masks.
        max_iteration: The number of iterations, each on one training batch.
        rank: The number of the pool's directions to learn on. "auto" keeps 99.5% of its spread, and
            "full" uses the pool itself.
        lr: AdamW's learning rate, for z.
    """

    label = "SeWA (code)"
    variant: Literal["mlp", "general"] = "mlp"
    t: float = 1.0
    max_iteration: int = 1000
    rank: int | Literal["auto", "full"] = "auto"
    lr: float = 1e-4

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "t", "max_iteration", "lr")
        if self.variant not in ("mlp", "general"):
            raise ValueError(f"variant must be mlp or general, but is {self.variant}")
        check_rank(self.rank)

    def select(self, pool: Pool, objective: Objective, rng: np.random.Generator) -> Selection:
        k = len(pool)
        if self.rank == "full":
            z = self.logits(pool, k, objective, rng)
        else:
            directions = leading_directions(pool, None if self.rank == "auto" else self.rank)
            z = self.logits(directions, k, objective, rng)
        mean = Selection.mean_of(np.argsort(z, kind="stable")[-self.K :], k)
        if self.variant == "mlp":
            return mean
        coefficients = 0.9 * mean.coefficients
        coefficients[-1] += 0.1
        return Selection(coefficients)

    def logits(
        self, pool: Pool | Directions, k: int, objective: Objective, rng: np.random.Generator
    ) -> np.ndarray:
        """Learn z by AdamW, with the model's dropout on."""
        z = torch.from_numpy(self.initial_logits(k, rng))
        adamw = torch.optim.AdamW([z], self.lr, fused=True)
        with dropout_on(objective, seed=int(rng.integers(2**32))):
            for i in range(1, self.max_iteration + 1):
                noise = rng.gumbel(size=k)
                gradient = self.gradient(z.numpy(), noise, pool, objective, objective.batch())
                if not np.isfinite(gradient).all():
                    raise FloatingPointError(f"the mask's gradient is not finite at iteration {i}")
                z.grad = torch.from_numpy(gradient)
                adamw.step()
        return z.numpy()

    def initial_logits(self, k: int, rng: np.random.Generator) -> np.ndarray:
        """The first z. `mlp` favours K / 2 random checkpoints, and `general` evenly spaced ones."""
        if self.variant == "mlp":
            z = np.full(k, -0.5)
            z[rng.choice(k, self.K // 2, replace=False)] = 1
        else:
            z = np.zeros(k)
            z[:: k // self.K] = 0.001
        return z

    def gradient(
        self,
        z: np.ndarray,
        noise: np.ndarray,
        pool: Pool | Directions,
        objective: Objective,
        batch: Any,
    ) -> np.ndarray:
        """dF/dz at m = round(soft), with soft = sigmoid((z + noise) / t) and dm/dsoft = 1."""
        soft = (1 + np.tanh((z + noise) / (2 * self.t))) / 2
        m = soft.round()
        divisor = m.sum() if self.variant == "mlp" else self.K
        if not divisor:  # an empty mask has no mean
            return np.zeros_like(z)
        c = m / divisor
        dF_dc = pool.project(objective.gradient(pool.mix(c), batch))
        if self.variant == "mlp":
            dF_dc -= c @ dF_dc
        return dF_dc / divisor * soft * (1 - soft) / self.t


@contextmanager
def dropout_on(objective: Objective, seed: int) -> Iterator[None]:
    """Train mode for a while, with masks from `seed`. torch's generator is left as it was."""
    modes = {module: module.training for module in objective.model.modules()}
    gpus = {parameter.device for parameter in objective.parameters if parameter.is_cuda}
    with torch.random.fork_rng(gpus):
        torch.manual_seed(seed)
        objective.model.train()
        try:
            yield
        finally:
            for module, training in modes.items():
                module.training = training
