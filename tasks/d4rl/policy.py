"""The policy that is cloned (SeWA, appendix B.1), and its training gradient."""

import math

import numpy as np
import torch
from torch import Tensor, nn

LEVELS = 2**16


class Policy(nn.Sequential):
    """Three hidden ReLU layers with dropout, and a tanh on the actions."""

    def __init__(self, inputs: int, outputs: int, width: int, dropout: float) -> None:
        layers: list[nn.Module] = [nn.Linear(inputs, width)]
        for size in (width, width, outputs):
            layers += [nn.ReLU(True), nn.Dropout(dropout), nn.Linear(width, size)]
        super().__init__(*layers, nn.Tanh())
        self.width = width
        self.dropout = dropout
        self.linears = [layer for layer in layers if isinstance(layer, nn.Linear)]

    def dropout_masks(self, batch_size: int) -> np.ndarray:
        """All three layers' masks, scaled, from 16 of torch's random bits per unit."""
        count = 3 * batch_size * self.width
        words = torch.empty(math.ceil(count / 4), dtype=torch.int64).random_(-(2**63), None)
        draws = words.numpy().view(np.uint16)[:count].reshape(3, batch_size, self.width)
        dropped = int(self.dropout * LEVELS)
        return (draws >= dropped) * np.float32(LEVELS / (LEVELS - dropped))

    def backpropagate(self, observations: Tensor, actions: Tensor, masks: np.ndarray) -> Tensor:
        """Set the gradients of the mean squared error, and return it.

        On a network this small, autograd and nn.Dropout cost more than the arithmetic does.
        """
        parameters = [(layer.weight, layer.bias) for layer in self.linears]
        arrays = [(weight.detach().numpy(), bias.detach().numpy()) for weight, bias in parameters]
        inputs = [observations.numpy()]  # of each linear layer
        gates = []  # ReLU and dropout together, as one factor per unit
        for (weight, bias), mask in zip(arrays, masks, strict=False):
            hidden = inputs[-1] @ weight.T + bias
            gates.append(mask * (hidden > 0))
            inputs.append(hidden * gates[-1])
        predicted = np.tanh(inputs[-1] @ arrays[-1][0].T + arrays[-1][1])
        error = predicted - actions.numpy()

        delta = error * (1 - predicted**2) * (2 / error.size)
        for layer, (weight, bias) in reversed(list(enumerate(parameters))):
            weight.grad = torch.from_numpy(delta.T @ inputs[layer])
            bias.grad = torch.from_numpy(delta.sum(axis=0))
            if layer:
                delta = delta @ arrays[layer][0] * gates[layer - 1]
        return torch.from_numpy(np.asarray(np.vdot(error, error) / error.size))
