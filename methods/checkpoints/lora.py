"""LoRA. The mean of the factors has cross terms, so the factors are stacked instead:

sum_i c_i B_i A_i = [c_1 B_1 .. c_k B_k] [A_1; ..; A_k].

Only the layouts and the config keys that are listed here are merged. Any other is refused.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

UNKNOWN = (
    "an adapter that is no plain LoRA, and whose mean is not the mean update; "
    "merge each adapter into its model first"
)
# The ends of the names of A and B. `{}` is the adapter's name, which peft's live models have.
FACTOR_NAMES = (
    ("lora_A{}.weight", "lora_B{}.weight"),  # peft, diffusers
    ("lora_embedding_A{}", "lora_embedding_B{}"),
    ("lora_down.weight", "lora_up.weight"),  # kohya
    ("lora.down.weight", "lora.up.weight"),  # earlier diffusers
    ("lora_a.weight", "lora_b.weight"),  # torchtune
    ("lora_A", "lora_B"),  # loralib
    ("lora_a", "lora_b"),  # mlx-lm, the other way round
)
PART_OF_AN_ADAPTER = re.compile(
    r"lora[._](embedding_)?(A|B|E|a|b|down|up|mid)(\.|$)(?!(.*\.)?bias$)"
    r"|lora_magnitude_vector|dora_scale|\b(hada_w1_a|lokr_w1|oft_blocks)\b"
)
LINEAR_ADAPTERS = ("LORA", "IA3", "LN_TUNING", "PROMPT_TUNING", "PREFIX_TUNING", "P_TUNING")
# Keys of peft's LoraConfig that leave each update a plain product. Any other must be switched off.
PLAIN_CONFIG = re.compile(
    r"task_type|peft_(type|version)|auto_mapping|base_model_name_or_path|revision|inference_mode|r"
    r"|target_(modules|parameters)|exclude_modules|lora_(alpha|dropout|bias)|fan_in_fan_out|bias"
    r"|use_rslora|modules_to_save|init_lora_weights|layers_(to_transform|pattern)|layer_replication"
    r"|(rank|alpha)_pattern|megatron_(config|core)|trainable_token_indices|qalora_group_size"
    r"|(loftq|eva|corda|lora_ga|runtime)_config|alora_invocation_tokens|ensure_weight_tying"
)
# What else an adapted layer may hold: kohya's alpha, a bias, and peft's frozen layer.
BESIDE_FACTORS = re.compile(r"alpha|(.*\.)?bias|(.*\.)?base_layer\..*")
# What else an adapter's file may hold: whole layers that trained too, such as a head.
WHOLE_LAYER = re.compile(
    r"(weight|bias|running_(mean|var)|num_batches_tracked|\.diff(_b)?|trainable_tokens_delta)$"
)
BASE_UNTOUCHED = (True, False, "gaussian", "eva", "orthogonal")  # other starts change it, by rank
NEGLIGIBLE = 1e-5  # of the whole weight; such checkpoints aren't worth their rank

Layout = Literal["usual", "transposed", "interleaved", "batched"]


@dataclass(frozen=True)
class Factors:
    """A and B of every expert of a layer, which has one unless it is a mixture's."""

    down: Tensor  # A, as (experts, rank, inputs)
    up: Tensor  # B transposed, as (experts, rank, outputs)


@dataclass(frozen=True)
class Layer:
    """One adapted layer, and how its file stores the factors.

    The "usual" layout is (rank, inputs) and (outputs, rank), and "transposed" the other way round.
    peft's experts are "interleaved" along the rank, and mlx-lm's are "batched".
    """

    down: str  # the name of A
    up: str  # the name of B
    down_shape: tuple[int, ...]
    up_shape: tuple[int, ...]
    layout: Layout = "usual"
    experts: int = 1

    @property
    def module(self) -> str:
        """Its name as peft's patterns see it."""
        return re.split(r"\.lora_", self.down)[0].removeprefix("base_model.model.")

    @property
    def prefix(self) -> str:
        """What the names of all its tensors start with."""
        return self.down[: self.down.rindex("lora")]

    @property
    def update_size(self) -> int:
        """The number of elements of B A, which is that of the weight that it adapts."""
        factors = math.prod(self.down_shape) * math.prod(self.up_shape)
        return factors // (self.experts * self.rank**2)

    @property
    def rank(self) -> int:
        """The rank of each expert's update."""
        if self.layout in ("transposed", "batched"):
            return self.down_shape[1]
        return self.down_shape[0] // self.experts

    def factors(self, a: Tensor, b: Tensor) -> Factors:
        """From the tensors as they are stored, on the CPU in float32 or better."""
        wide = torch.promote_types(a.dtype, torch.float32)
        a, b = a.cpu().to(wide), b.cpu().to(wide)
        if self.layout == "transposed":
            return Factors(a.T[None], b[None])
        if self.layout == "batched":
            return Factors(a, b.mT)
        down = a.reshape(self.experts, self.rank, -1)
        return Factors(down, b.reshape(-1, self.rank, self.experts).permute(2, 1, 0))

    def stored(self, factors: Factors) -> dict[str, Tensor]:
        """The tensors to store for factors of any rank, by name."""
        down, up = factors.down, factors.up
        if self.layout == "transposed":
            a, b = down[0].T, up[0]
        elif self.layout == "batched":
            a, b = down, up.mT
        else:
            a = down.reshape(-1, *self.down_shape[1:])
            b = up.permute(2, 1, 0).reshape(self.up_shape[0], -1, *self.up_shape[2:])
        return {self.down: a.contiguous(), self.up: b.contiguous()}


def lora_layers(
    shapes: Mapping[str, tuple[int, ...]], config: Mapping[str, Any], source: str
) -> list[Layer]:
    """The adapted layers among a checkpoint's tensors. It raises for what it doesn't know."""
    _require_plain_config(config, source)
    layers = []
    parts = {name for name in shapes if PART_OF_AN_ADAPTER.search(name)}
    for down in sorted(parts):
        up = _partner(down)
        layer = _layer(down, up, shapes, config) if up in parts else None
        if layer:
            layers.append(layer)
    others = shapes.keys() - {layer.down for layer in layers} - {layer.up for layer in layers}
    unknown = others & parts or _not_understood(others, layers, shapes, config)
    if unknown:
        raise ValueError(f"{source} (at {min(unknown)}) holds {UNKNOWN}")
    return layers


def _not_understood(
    others: set[str],
    layers: list[Layer],
    shapes: Mapping[str, tuple[int, ...]],
    config: Mapping[str, Any],
) -> set[str]:
    """Find the tensors beside the factors that might change what the updates mean."""
    by_prefix = {layer.prefix: layer for layer in layers}
    unknown = set()
    elsewhere = set()
    has_base = False
    for name in others:
        prefixes = [name[: found.end()] for found in re.finditer(r"^|\.", name)]
        layer = next((by_prefix[p] for p in reversed(prefixes) if p in by_prefix), None)
        if layer is None:
            elsewhere.add(name)
        elif name.endswith("weight") and math.prod(shapes[name]) == layer.update_size:
            has_base = True
        elif not BESIDE_FACTORS.fullmatch(name.removeprefix(layer.prefix)):
            unknown.add(name)
    if layers and (config or not has_base):
        trained = config.get("modules_to_save") or ()
        for name in elsewhere:
            is_trained = any(f"{module}." in f"{name}." for module in trained)
            if not (WHOLE_LAYER.search(name) or is_trained or "/" in name):
                unknown.add(name)
    return unknown


def _require_plain_config(config: Mapping[str, Any], source: str) -> None:
    kind = config.get("peft_type")
    if kind is not None and kind not in LINEAR_ADAPTERS:
        raise ValueError(f"{source} (of type {kind}) holds {UNKNOWN}")
    if kind == "LORA":
        for key, value in config.items():
            if value and not PLAIN_CONFIG.fullmatch(key):
                raise ValueError(f"{source} (with {key}) holds {UNKNOWN}")
        if config.get("target_parameters") and config.get("rank_pattern"):
            raise ValueError(f"{source} (with experts of several ranks) holds {UNKNOWN}")


def _partner(down: str) -> str:
    """The name of B, if `down` is that of an A."""
    for a_name, b_name in FACTOR_NAMES:
        before, is_named, after = a_name.partition("{}")
        adapter = r"(\.(?!weight$)[^.]+)?" if is_named else "()"
        if found := re.search(f"{re.escape(before)}{adapter}{re.escape(after)}$", down):
            return down[: found.start()] + b_name.format(found[1] or "")
    return ""


def _layer(
    down: str, up: str, shapes: Mapping[str, tuple[int, ...]], config: Mapping[str, Any]
) -> Layer | None:
    """None if the shapes aren't those of the layout that the names promise."""
    a, b = shapes[down], shapes[up]
    if min(len(a), len(b)) < 2 or 0 in a + b:
        return None
    if down.endswith("lora_a"):
        if len(a) == len(b) == 2 and a[1] == b[0]:
            return Layer(down, up, a, b, "transposed")
        if len(a) == len(b) == 3 and (a[0], a[1]) == (b[0], b[2]):
            return Layer(down, up, a, b, "batched", experts=a[0])
        return None
    if a[0] != b[1] or math.prod(b[2:]) != 1:
        return None
    if config.get("target_parameters"):
        experts, left_over = divmod(a[0], config["r"])
        return None if left_over else Layer(down, up, a, b, "interleaved", experts)
    return Layer(down, up, a, b)


def can_change_rank(config: Mapping[str, Any]) -> bool:
    """Whether a config goes along that can describe factors of another rank."""
    starts_plainly = config.get("init_lora_weights", True) in BASE_UNTOUCHED
    return "r" in config and starts_plainly and not config.get("target_parameters")


def worth_their_rank(coefficients: np.ndarray, dtype: torch.dtype) -> np.ndarray:
    """The coefficients without the least, as long as those together round to nothing."""
    sizes = np.abs(coefficients)
    order = np.argsort(sizes)
    limit = max(NEGLIGIBLE, torch.finfo(dtype).eps / 4) * sizes.sum()
    kept = coefficients.copy()
    kept[order[sizes[order].cumsum() < limit]] = 0
    if kept.any():
        kept[order[-1]] += coefficients.sum() - kept.sum()
    return kept


def mean_update(
    inputs: list[Factors], coefficients: np.ndarray, rank: int | None
) -> tuple[Factors, float, float]:
    """Factors of the weighted sum of the updates.

    Args:
        inputs: Each checkpoint's factors.
        coefficients: Their weights.
        rank: The rank to give. With None, it is as high as exactness needs.

    Returns:
        The factors, the sum of squares of the update that they lose, and that of all of it.
    """
    downs = [factors.down for factors in inputs]
    ups = [c * factors.up for c, factors in zip(coefficients.tolist(), inputs, strict=True)]
    if all(torch.equal(down, downs[-1]) for down in downs):  # A is frozen, as in LoRA-FA
        downs, ups = downs[-1:], [torch.stack(ups).sum(0)]
    down, up = torch.cat(downs, dim=1), torch.cat(ups, dim=1)
    full_rank = max(downs[-1].shape[1], min(down.shape[2], up.shape[2]))
    if down.shape[1] <= (rank or full_rank):
        return Factors(down, up), 0.0, 0.0

    # With A' = Q R and B = Q R, the update's singular vectors come from a small matrix.
    q_down, r_down = torch.linalg.qr(down.mT.double())
    q_up, r_up = torch.linalg.qr(up.mT.double())
    left, values, right = torch.linalg.svd(r_up @ r_down.mT, full_matrices=False)
    rank = rank or values.shape[1]
    roots = values.sqrt()[:, :, None]
    to_rank = (0, 0, 0, rank - values.shape[1])  # it cuts, or pads with zeros
    down = torch.nn.functional.pad(roots * (right @ q_down.mT), to_rank)
    up = torch.nn.functional.pad(roots * (left.mT @ q_up.mT), to_rank)
    squares = values.square()
    return Factors(down, up), float(squares[:, rank:].sum()), float(squares.sum())


def config_at_ranks(config: Mapping[str, Any], ranks: Mapping[Layer, int]) -> dict[str, Any]:
    """peft's config for new ranks. Each layer keeps its scale: alpha / r, or alpha / sqrt(r)."""

    def setting(layer: Layer, patterns: str, plain: str) -> float:
        for pattern, value in (config.get(patterns) or {}).items():
            if re.match(rf"(.*\.)?({pattern})$", layer.module):
                return value
        return config[plain]

    alphas = {}
    for layer, rank in ranks.items():
        growth = rank / setting(layer, "rank_pattern", "r")
        alpha = setting(layer, "alpha_pattern", "lora_alpha")
        alpha *= math.sqrt(growth) if config.get("use_rslora") else growth
        alphas[layer] = int(alpha) if alpha == int(alpha) else alpha
    usual = max(ranks, key=ranks.__getitem__)  # servers size their buffers by `r`

    def exceptions(values: Mapping[Layer, float]) -> dict[str, float]:
        return {f"^{layer.module}": v for layer, v in values.items() if v != values[usual]}

    return {
        **config,
        "r": ranks[usual],
        "rank_pattern": exceptions(ranks),
        "lora_alpha": alphas[usual],
        "alpha_pattern": exceptions(alphas),
        "init_lora_weights": True,
    }
