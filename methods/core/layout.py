"""A model's tensors as one vector."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn


class Layout:
    """Live tensors, read and written as one vector of float32 or better."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._current: Callable[[], Sequence[Tensor]] = partial(list, tuple(tensors))
        self.sizes = [tensor.numel() for tensor in tensors]
        self.size = sum(self.sizes)
        double = any(tensor.dtype == torch.float64 for tensor in tensors)
        self.dtype = torch.float64 if double else torch.float32

    @classmethod
    def of(cls, model: nn.Module) -> "Layout":
        """The layout of a model's parameters, then its float buffers. Tied ones appear once."""
        layout = cls(_tensors_of(model))
        layout._current = partial(_tensors_of, model)  # a module may assign a new buffer
        return layout

    @property
    def tensors(self) -> list[Tensor]:
        """The tensors, looked up afresh: `flatten_parameters` and `to` move them in memory."""
        return [tensor.detach() for tensor in self._current()]

    def read(self) -> Tensor:
        """A copy of the tensors' values, as one vector."""
        return torch.cat([tensor.reshape(-1) for tensor in self.tensors]).to(self.dtype)

    def write(self, vector: Tensor) -> None:
        """Copy a vector into the tensors."""
        for tensor, part in zip(self.tensors, self.split(vector), strict=True):
            tensor.copy_(part)

    def split(self, vectors: Tensor) -> list[Tensor]:
        """Views of a vector in the shape of each tensor. Any leading dimensions are kept."""
        parts = zip(vectors.split(self.sizes, dim=-1), self.tensors, strict=True)
        return [part.view(vectors.shape[:-1] + tensor.shape) for part, tensor in parts]


def _tensors_of(model: nn.Module) -> list[Tensor]:
    buffers = [buffer for buffer in model.buffers() if buffer.is_floating_point()]
    return [*model.parameters(), *buffers]


def shapes_in_order(model: nn.Module) -> dict[str, tuple[int, ...]]:
    """The shape of each tensor of `Layout.of(model)`, by its name."""
    names = {id(t): name for name, t in (*model.named_parameters(), *model.named_buffers())}
    return {names[id(tensor)]: tuple(tensor.shape) for tensor in _tensors_of(model)}
