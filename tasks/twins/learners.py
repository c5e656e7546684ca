"""Learners that train side by side: one on a data set S, and each twin on a neighbour of S."""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

DIMENSION = 20
HIDDEN = 8
SHARPNESS = 8.0  # of the true P(label | input), which leaves about one label in five noisy


def draw_examples(count: int) -> Tensor:
    """Inputs of length 1, each multiplied by its label of +1 or -1."""
    inputs = nn.functional.normalize(torch.randn(count, DIMENSION), dim=1)
    positive = torch.rand(count) < torch.sigmoid(SHARPNESS * inputs[:, 0])
    return torch.where(positive[:, None], inputs, -inputs)


class Learners(nn.Module, ABC):
    """Row 0 of `weights` learns from S. Row i + 1 learns from S with example i drawn afresh.

    The data is drawn with the initial weights, so every seed has its own. A subclass writes
    `initial_weights` and `losses`.
    """

    def __init__(self, examples: int, twins: int) -> None:
        super().__init__()
        self.weights = nn.Parameter(self.initial_weights().repeat(twins + 1, 1))
        self.examples = draw_examples(examples)
        self.replacements = draw_examples(twins)
        self.validation = draw_examples(examples)
        self.test = draw_examples(2000)

    @abstractmethod
    def initial_weights(self) -> Tensor:
        """The vector that every learner starts from."""

    @abstractmethod
    def losses(self, weights: Tensor, examples: Tensor) -> Tensor:
        """The losses of rows of weights on rows of examples. Leading dimensions broadcast."""

    def examples_by_learner(self, rows: Tensor) -> Tensor:
        """Those rows of each learner's data set, as rows x learners x dimension."""
        twins = torch.arange(len(self.replacements))
        replaced = (rows[:, None] == twins)[..., None]
        originals = self.examples[rows][:, None]
        return torch.cat([originals, torch.where(replaced, self.replacements, originals)], dim=1)


class LogisticLearners(Learners):
    """Logistic regression, which is convex with L = 1 and beta = 1/4."""

    def initial_weights(self) -> Tensor:
        return torch.zeros(DIMENSION)

    def losses(self, weights: Tensor, examples: Tensor) -> Tensor:
        return nn.functional.softplus(-(weights * examples).sum(dim=-1))


class NetworkLearners(Learners):
    """One tanh layer without biases, so the network is odd. The loss lies between 0 and 1."""

    def initial_weights(self) -> Tensor:
        return torch.randn(HIDDEN * (DIMENSION + 1)) / math.sqrt(HIDDEN)

    def losses(self, weights: Tensor, examples: Tensor) -> Tensor:
        first = weights[..., HIDDEN:].unflatten(-1, (HIDDEN, DIMENSION))
        hidden = (first * examples[..., None, :]).sum(dim=-1).tanh()
        return torch.sigmoid(-(weights[..., :HIDDEN] * hidden).sum(dim=-1)).square()
