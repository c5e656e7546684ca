"""transformers saves some models under older names, and their experts one by one."""

import sys
from collections.abc import Mapping

import torch
from torch import Tensor, nn


class Renaming:
    """How `save_pretrained` would store a model's tensors, learned by watching it convert them."""

    def __init__(self, model: nn.Module, state: Mapping[str, Tensor]) -> None:
        from transformers.core_model_loading import revert_weight_conversion as as_saved

        def place(tensor: Tensor) -> tuple:
            return tensor.data_ptr(), tensor.shape, tensor.stride()

        saved = as_saved(model, {key: tensor.detach() for key, tensor in state.items()})  # pyright: ignore[reportArgumentType]
        keys = {place(tensor): key for key, tensor in state.items()}
        self.renamed = {name: keys[place(t)] for name, t in saved.items() if place(t) in keys}
        whole = set(map(place, saved.values()))
        self.rearranged = {key: t.shape for key, t in state.items() if place(t) not in whole}

        # Number the elements of the others, and see where each number lands.
        numbers = torch.arange(sum(shape.numel() for shape in self.rearranged.values()))
        landed = as_saved(model, self._split(numbers)) if self.rearranged else {}  # pyright: ignore[reportArgumentType]
        self.pieces = {name: tuple(tensor.shape) for name, tensor in landed.items()}
        self._sources = torch.cat([numbers[:0], *map(torch.flatten, landed.values())]).argsort()

    def assembled(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The rearranged tensors by the model's keys, from their pieces. It is differentiable."""
        if not self.pieces or not self.pieces.keys() <= tensors.keys():
            return {}
        flat = torch.cat([tensors[name].flatten() for name in self.pieces])
        return self._split(flat[self._sources.to(flat.device)])

    def _split(self, flat: Tensor) -> dict[str, Tensor]:
        parts = flat.split([shape.numel() for shape in self.rearranged.values()])
        pairs = zip(self.rearranged.items(), parts, strict=True)
        return {key: part.view(shape) for (key, shape), part in pairs}


def may_be_renamed(model: nn.Module) -> bool:
    """Whether it is a model of transformers 5 or later."""
    return "transformers.core_model_loading" in sys.modules and hasattr(type(model), "config_class")
