"""A model's tensors as one vector."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class Layout:
    """Live tensors, read and written as one vector of float32 or better."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self.tensors = [tensor.detach() for tensor in tensors]
        self.sizes = [tensor.numel() for tensor in tensors]
        self.size = sum(self.sizes)
        double = any(tensor.dtype == torch.float64 for tensor in tensors)
        self.dtype = torch.float64 if double else torch.float32

    @classmethod
    def of(cls, model: nn.Module) -> "Layout":
        """The parameters, then the floating-point buffers. Tied tensors appear once."""
        buffers = [buffer for buffer in model.buffers() if buffer.is_floating_point()]
        return cls([*model.parameters(), *buffers])

    def read(self) -> Tensor:
        return torch.cat([tensor.reshape(-1) for tensor in self.tensors]).to(self.dtype)

    def write(self, vector: Tensor) -> None:
        for tensor, part in zip(self.tensors, self.split(vector), strict=True):
            tensor.copy_(part)

    def split(self, vectors: Tensor) -> list[Tensor]:
        """Views in the shape of each tensor; leading dimensions are kept."""
        parts = zip(vectors.split(self.sizes, dim=-1), self.tensors, strict=True)
        return [part.view(vectors.shape[:-1] + tensor.shape) for part, tensor in parts]
