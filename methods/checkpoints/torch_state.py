"""What torch's own utilities put in a state dict that is no weight."""

import re
from collections.abc import Collection, Iterator

import torch
from torch import Tensor

# Pruning masks, an orthogonal layer's base, quantisation's observers, and modules' own extras.
NO_VALID_MEAN = re.compile(
    r"parametrizations\.\w+\.\d+\.(mask|base)$|(^|\.)_extra_state$"
    r"|(^|\.)(activation_post_process|weight_fake_quant)\w*\."
)
SPECTRAL = (  # u's name, and how it gives the names of v and of the weight
    (re.compile(r"(.*)_u"), r"\1_v", r"\1_orig"),
    (re.compile(r"(.*parametrizations\.\w+)(\.\d+)\._u"), r"\1\2._v", r"\1.original"),
)
POWER_ITERATIONS = 300


def is_extra_state(name: str) -> bool:
    """Whether it is a module's own bytes, whose length may change in a run."""
    return name.rpartition(".")[2] == "_extra_state"


def has_no_valid_mean(name: str, names: Collection[str]) -> bool:
    """Whether a tensor of this name has to be copied from one checkpoint."""
    pruned = name.endswith("_mask") and f"{name.removesuffix('_mask')}_orig" in names
    return pruned or bool(NO_VALID_MEAN.search(name))


def spectral_norms(names: Collection[str]) -> Iterator[tuple[str, str, str]]:
    """The names of u, v and the weight of each layer under either kind of `spectral_norm`."""
    for name in (name for name in names if name.endswith("_u")):
        for pattern, *templates in SPECTRAL:
            if match := pattern.fullmatch(name):
                v, weight = map(match.expand, templates)
                if v in names and weight in names:
                    yield name, v, weight


def singular_vectors(weight: Tensor, old: Tensor, u: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    """The leading ones of `weight`, by power iteration from those of `old`."""
    wide = torch.promote_types(weight.dtype, torch.float32)
    left, right = u.to(wide), v.to(wide)

    def as_matrix(tensor: Tensor, axis: int) -> Tensor:
        return tensor.to(left).movedim(axis, 0).reshape(len(u), -1)

    # A transposed convolution has its outputs in dimension 1. The old vectors show which it is.
    axes = [axis for axis, size in enumerate(weight.shape) if size == len(u)]
    outputs = max(axes, key=lambda axis: abs(left.conj() @ as_matrix(old, axis) @ right).item())
    matrix = as_matrix(weight, outputs)
    for _ in range(POWER_ITERATIONS):
        before, left = left, torch.nn.functional.normalize(matrix @ right, dim=0)
        right = torch.nn.functional.normalize(matrix.H @ left, dim=0)
        if (left - before).norm() < 1e-6:
            break
    return left.to(u.dtype), right.to(v.dtype)
