"""LoRA. The mean of the factors has cross terms, so the factors are stacked instead:

sum_i c_i B_i A_i = [c_1 B_1 .. c_k B_k] [A_1; ..; A_k].
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from .refusals import LORA

if TYPE_CHECKING:
    from .series import Series

FACTOR = re.compile(r"(lora[._](?:embedding_)?)(A|B|down|up|a|b)(?=$|\.)(?!.*\.bias$)")
PARTNERS = {"A": "B", "down": "up", "a": "b"}
BASE_UNTOUCHED = (True, False, "gaussian", "eva", "orthogonal")  # other starts change it, by rank


@dataclass(frozen=True)
class Layer:
    down: str  # the names of A and B
    up: str

    @property
    def module(self) -> str:
        """As peft's patterns see it."""
        return FACTOR.split(self.down)[0].removeprefix("base_model.model.").removesuffix(".")

    def stacked(self, series: "Series", indices: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Every A, as (k, r, in), and every B, as (k, r, out)."""
        downs, ups = [], []
        for index in indices:
            pair = {name: series.source(index, name).read() for name in (self.down, self.up)}
            series.require_finite(index, pair)
            downs.append(pair[self.down].flatten(1).cpu())
            ups.append(pair[self.up].flatten(1).T.cpu())
        wide = torch.promote_types(downs[-1].dtype, torch.float32)
        return torch.stack(downs).to(wide), torch.stack(ups).to(wide)

    def shaped(self, series: "Series", down: Tensor, up: Tensor) -> dict[str, Tensor]:
        """Factors of (r, in) and (r, out), in the layer's own shapes and dtypes."""
        a, b = (series.checkpoint(-1).tensors[name] for name in (self.down, self.up))
        return {
            self.down: down.reshape(-1, *a.shape[1:]).to(a.dtype),
            self.up: up.T.reshape(b.shape[0], -1, *b.shape[2:]).to(b.dtype).contiguous(),
        }


def lora_layers(
    shapes: Mapping[str, tuple[int, ...]], config: Mapping[str, Any], source: str
) -> list[Layer]:
    factors = {name: match for name in shapes if "lora" in name and (match := FACTOR.search(name))}
    layers = []
    for name, match in factors.items():
        up = name[: match.start(2)] + PARTNERS.get(match[2], "?") + name[match.end(2) :]
        if up in factors and shapes[name][:1] == shapes[up][1:2] != ():
            layers.append(Layer(name, up))
    if single := factors.keys() - {name for layer in layers for name in (layer.down, layer.up)}:
        raise ValueError(f"{source} (at {min(single)}) holds {LORA}")
    if config.get("target_parameters"):
        raise ValueError(f"{source} (with target_parameters) holds {LORA}")
    return layers


def can_change_rank(config: Mapping[str, Any]) -> bool:
    """Only if a config goes along that can say so."""
    return "r" in config and config.get("init_lora_weights", True) in BASE_UNTOUCHED


def mean_update(
    series: "Series", layer: Layer, coefficients: np.ndarray, rank: int | None
) -> tuple[dict[str, Tensor], np.ndarray]:
    """The factors, and the sums of squares of the update that they lose and of the whole.

    They are exact without a `rank`, and else the nearest that have no more than it.
    """
    used = np.flatnonzero(coefficients).tolist()
    downs, ups = layer.stacked(series, used)
    ups = ups * torch.from_numpy(coefficients[used]).to(ups)[:, None, None]
    if (downs == downs[-1]).all():
        downs, ups = downs[-1:], ups.sum(0, keepdim=True)
    down, up = downs.flatten(0, 1), ups.flatten(0, 1)
    if len(down) <= (rank or max(downs.shape[1], min(down.shape[1], up.shape[1]))):
        return layer.shaped(series, down, up), np.zeros(2)

    (q_down, r_down), (q_up, r_up) = (torch.linalg.qr(one.T.double()) for one in (down, up))
    left, values, right = torch.linalg.svd(r_up @ r_down.T, full_matrices=False)
    kept = rank or len(values)
    down, up = (values.sqrt()[:, None] * one for one in (right @ q_down.T, left.T @ q_up.T))
    down, up = (torch.nn.functional.pad(one, (0, 0, 0, kept - len(one))) for one in (down, up))
    squares = values.square()
    return layer.shaped(series, down, up), np.array([squares[kept:].sum(), squares.sum()])


def config_at_ranks(config: Mapping[str, Any], ranks: Mapping[Layer, int]) -> dict[str, Any]:
    """Each layer keeps its scale, which is alpha / r, or alpha / sqrt(r) with rsLoRA."""

    def setting(layer: Layer, patterns: str, plain: str) -> float:
        listed = (config.get(patterns) or {}).items()
        found = (value for key, value in listed if re.match(rf"(.*\.)?({key})$", layer.module))
        return next(found, config[plain])

    alphas = {}
    for layer, rank in ranks.items():
        growth = rank / setting(layer, "rank_pattern", "r")
        alpha = setting(layer, "alpha_pattern", "lora_alpha")
        alpha *= math.sqrt(growth) if config.get("use_rslora") else growth
        alphas[layer] = int(alpha) if alpha == int(alpha) else alpha
    usual = max(ranks, key=ranks.__getitem__)  # servers size their buffers by `r`

    def exceptions(values: Mapping[Layer, float]) -> dict[str, float]:
        return {f"^{one.module}": v for one, v in values.items() if v != values[usual]}

    return {
        **config,
        **{"r": ranks[usual], "rank_pattern": exceptions(ranks), "init_lora_weights": True},
        **{"lora_alpha": alphas[usual], "alpha_pattern": exceptions(alphas)},
    }
