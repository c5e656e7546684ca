"""Keeps narrow networks away from a fault in oneDNN, which runs torch's convolutions on a CPU.

Given fewer channels than a vector register holds, a strided 1 x 1 convolution of channels-last
images can write past its buffer in the backward pass. That crashes, or spoils the gradient:
https://github.com/uxlfoundation/oneDNN/issues/6035
"""

from functools import partial
from typing import TypeVar

from torch import Tensor, nn

WIDEST_REGISTER = 16  # floats, with AVX-512
Network = TypeVar("Network", bound=nn.Module)


def with_safe_strides(network: Network) -> Network:
    """Give each convolution that is at risk only the pixels that it reads, and a stride of 1."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d) and _at_risk(layer):
            layer.register_forward_pre_hook(partial(_subsampled, layer.stride))
            layer.stride = (1, 1)
    return network


def _at_risk(layer: nn.Conv2d) -> bool:
    pointwise = layer.kernel_size == (1, 1) and layer.padding == (0, 0)
    return pointwise and layer.stride != (1, 1) and layer.in_channels < WIDEST_REGISTER


def _subsampled(stride: tuple[int, ...], _: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
    return inputs[0][..., :: stride[0], :: stride[1]]
