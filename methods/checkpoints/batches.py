"""Users' batches, of whatever shape, and means over them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map


def examples_in(batch: Any) -> int:
    """The length of its first tensor, array or list of texts; 1 if it has none."""
    return _length(batch) or 1


def _length(value: Any) -> int | None:
    if hasattr(value, "shape"):
        return value.shape[0] if len(value.shape) else None
    if isinstance(value, list) and value and all(isinstance(one, str) for one in value):
        return len(value)
    if isinstance(value, list | tuple):
        return next(filter(None, map(_length, value)), None)
    if isinstance(value, Mapping):
        return _length(tuple(value.values()))
    return _length([one for one in getattr(value, "__dict__", {}).values() if torch.is_tensor(one)])


def on_device(batch: Any, device: torch.device | None) -> Any:
    if device is None:
        return batch
    return tree_map(lambda leaf: leaf.to(device) if hasattr(leaf, "to") else leaf, batch)


def find_device(name: str | torch.device | None) -> torch.device | None:
    """`auto` is the accelerator if there is one."""
    if name is None:
        return None
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    try:
        device = (accelerator or torch.device("cpu")) if name == "auto" else torch.device(name)
    except RuntimeError:
        raise ValueError(f"{name} is no device; say auto, cpu, cuda, cuda:1 or mps") from None
    here = accelerator and device.type == accelerator.type
    if device.type != "cpu" and not (
        here and (device.index or 0) < torch.accelerator.device_count()
    ):
        raise ValueError(f"torch finds no device {name} here")
    return device


def paired_interval(differences: np.ndarray, sizes: Sequence[float]) -> tuple[float, float, float]:
    """Their mean by size, with Student's 95% interval. The unit is the batch."""
    n, shares = len(differences), np.divide(sizes, np.sum(sizes))
    mean = float(shares @ differences)
    error = np.linalg.norm(shares * (differences - mean)) * np.sqrt(n / (n - 1))
    half = float(t_quantile(n - 1) * error)
    return mean, mean - half, mean + half


def t_quantile(freedom: int) -> float:
    """The 97.5% point. With t = sqrt(freedom) tan(a), the density of a is cos(a)^(freedom - 1)."""
    angles = np.linspace(0, np.pi / 2, 20_001)
    mass = np.append(0, np.cumsum(np.cos((angles[1:] + angles[:-1]) / 2) ** (freedom - 1)))
    return float(np.sqrt(freedom) * np.tan(np.interp(0.95, mass / mass[-1], angles)))
