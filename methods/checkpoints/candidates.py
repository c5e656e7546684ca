"""What `compare` tries, the cheap ones first."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .meter import GRADIENT

SEWA_ITERATIONS, NEWTON_RANK, MOST_GRADIENT_BATCHES = 64, 8, 32
TRIED = ("latest", "wsm", "power-ema", "ema", "bema", "extra-merge", "newton", "sewa", "greedy")


@dataclass(frozen=True)
class Plan:
    method: str
    settings: dict[str, Any] = field(default_factory=dict)
    passes: float = 0  # over the choosing batches, that it needs for selecting
    needs_gradient: bool = False


def windows(k: int) -> list[int]:
    """2, 4, 8 .. and all k. In a large pool they grow faster, so that there are at most six."""
    factor = next(factor for factor in (2, 3, 4, 8, 16, k) if factor**6 >= k)
    return [factor**i for i in range(1, 7) if factor**i < k] + [k]


def fixed_rules(steps: np.ndarray) -> Iterator[Plan]:
    sizes = windows(len(steps))
    yield from (Plan("latest", {"K": size}) for size in sizes)
    yield from (Plan("power-ema", {"width": width}) for width in (0.05, 0.1, 0.2))
    # An EMA is as old, on average, as the plain mean of this many.
    yield from (Plan("ema", {"decay": round((n - 1) / (n + 1), 3)}) for n in sizes[:-1] or sizes)
    before = np.append(0, steps)
    for shape in ("1-sqrt", "cosine"):
        for size in sizes[1:] or sizes:
            window = round(float(1 - before[-1 - size] / steps[-1]), 6) or 1.0
            yield Plan("wsm", {"shape": shape, "window": window})
    yield from (Plan("bema", settings) for settings in ({}, {"period": 1}))


def learned(k: int, K: int, batches: int) -> Iterator[Plan]:
    """K is the size of the best plain mean, which leaves a selector something to leave out."""
    K, some = max(1, min(K, k - 1)), min(batches, MOST_GRADIENT_BATCHES)
    yield Plan("extra-merge", passes=3)
    rank = min(NEWTON_RANK, k - 1)
    newton = {"K": K, "rank": rank, "rounds": 1, "gradient_batches": some}
    yield Plan("newton", newton, (GRADIENT * (some + rank + 1) + some) / batches, True)
    sewa = {"K": K, "max_iteration": SEWA_ITERATIONS, "rank": "full" if k <= 64 else "auto"}
    yield Plan("sewa", sewa, GRADIENT * SEWA_ITERATIONS / batches, True)
    yield Plan("greedy", {"K": k}, 2 * k)


def only(plans: Iterator[Plan], names: Sequence[str]) -> list[Plan]:
    return [plan for plan in plans if plan.method in names]
