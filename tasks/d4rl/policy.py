"""The policy that is cloned (SeWA, appendix B.1), with passes of its own in NumPy.

On a network this small, autograd and nn.Module cost as much as the arithmetic does.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

LEVELS = 2**16  # of a random draw, for dropout and for the initial weights

Arrays = Sequence[np.ndarray]  # each linear layer's weight and then its bias


class Linear(nn.Linear):
    """Starts uniform, as torch's does, but from integers: torch's own draws depend on the CPU."""

    @torch.no_grad()
    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.in_features)
        for parameter in (self.weight, self.bias):
            levels = torch.randint(-LEVELS, LEVELS + 1, parameter.shape)
            parameter.copy_(levels * (bound / LEVELS))


class Policy(nn.Sequential):
    """Three hidden ReLU layers with dropout, and a tanh on the actions."""

    def __init__(self, inputs: int, outputs: int, width: int, dropout: float) -> None:
        layers: list[nn.Module] = [Linear(inputs, width)]
        for size in (width, width, outputs):
            layers += [nn.ReLU(True), nn.Dropout(dropout), Linear(width, size)]
        super().__init__(*layers, nn.Tanh())
        self.width = width
        self.dropped_levels = int(dropout * LEVELS)
        self.weights_and_biases = list(self.parameters())

    def arrays(self) -> list[np.ndarray]:
        """Views of the parameters."""
        return [parameter.detach().numpy() for parameter in self.weights_and_biases]

    def dropout_masks(self, batch_size: int) -> np.ndarray:
        """Which units of the three layers are kept, from 16 of torch's random bits for each."""
        count = 3 * batch_size * self.width
        words = torch.empty(math.ceil(count / 4), dtype=torch.int64).random_(-(2**63), None)
        draws = words.numpy().view(np.uint16)[:count].reshape(3, batch_size, self.width)
        return draws >= self.dropped_levels

    def backpropagate(self, observations: Tensor, actions: Tensor, masks: np.ndarray) -> Tensor:
        """Set the gradients of the mean squared error under dropout, and return that error."""
        scale = LEVELS / (LEVELS - self.dropped_levels)
        loss, gradients = loss_and_gradients(
            self.arrays(), observations.numpy(), actions.numpy(), masks, scale
        )
        for parameter, gradient in zip(self.weights_and_biases, gradients, strict=True):
            parameter.grad = torch.from_numpy(gradient)
        return torch.from_numpy(loss)

    def gradient_at(self, weights: Tensor, batch: tuple[Tensor, Tensor]) -> Tensor:
        """The gradient of the mean squared error without dropout, at a vector of parameters."""
        vector = weights.numpy()
        arrays = []
        start = 0
        for parameter in self.weights_and_biases:
            end = start + parameter.numel()
            arrays.append(vector[start:end].reshape(parameter.shape))
            start = end
        observations, actions = batch
        _, gradients = loss_and_gradients(arrays, observations.numpy(), actions.numpy())
        return torch.from_numpy(np.concatenate(gradients, axis=None))


def predict(arrays: Arrays, observations: np.ndarray) -> np.ndarray:
    """The actions for each row of observations, without dropout."""
    hidden = observations
    for weight, bias in zip(arrays[:-2:2], arrays[1:-2:2], strict=True):
        hidden = hidden @ weight.T
        hidden += bias
        np.maximum(hidden, 0, out=hidden)
    return np.tanh(hidden @ arrays[-2].T + arrays[-1])


def loss_and_gradients(
    arrays: Arrays,
    observations: np.ndarray,
    actions: np.ndarray,
    masks: np.ndarray | None = None,
    scale: float = 1.0,
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The mean squared error and its gradients. Units that `masks` keep are scaled by `scale`."""
    weights = arrays[::2]
    biases = arrays[1::2]
    real = observations.dtype.type
    inputs = [observations]  # of each linear layer
    gates = []  # ReLU and dropout together, as one factor per unit
    for layer in range(len(weights) - 1):
        hidden = inputs[layer] @ weights[layer].T
        hidden += biases[layer]
        is_open = hidden > 0
        if masks is not None:
            is_open &= masks[layer]
        gates.append(is_open * real(scale))
        hidden *= gates[layer]
        inputs.append(hidden)
    predicted = np.tanh(inputs[-1] @ weights[-1].T + biases[-1])
    error = predicted - actions

    ones = np.ones(len(observations), real)  # a product with these is quicker than a sum
    delta = error * (1 - predicted**2) * (2 / error.size)
    gradients = []
    for layer in reversed(range(len(weights))):
        gradients[:0] = delta.T @ inputs[layer], ones @ delta
        if layer:
            delta = delta @ weights[layer]
            delta *= gates[layer - 1]
    return np.asarray(np.vdot(error, error) / error.size), gradients
