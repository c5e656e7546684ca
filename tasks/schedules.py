"""The shapes that the learning rate may take over training."""

import math

import numpy as np


class Shape:
    """Constant. Subclass it for a schedule of your own, and set `schedule=file.py:Class`."""

    def factor(self, progress: float) -> float:
        """The share of the learning rate at `progress`, which runs from 0 to just below 1."""
        return 1.0


class Cosine(Shape):
    def factor(self, progress: float) -> float:
        return (1 + math.cos(math.pi * progress)) / 2


class Linear(Shape):
    def factor(self, progress: float) -> float:
        return 1 - progress


class StableThenDecay(Shape):
    """With a warm-up, this is WSD."""

    share = 0.2

    def factor(self, progress: float) -> float:
        return min(1, (1 - progress) / self.share)


class ClassicSWA(Shape):
    """Izmailov et al., averaging from epoch 161 of 300."""

    def factor(self, progress: float) -> float:
        return float(np.interp(progress * 300 / 161, [0.5, 0.9], [1, 0.5]))


SHAPES = {
    "constant": Shape,
    "cosine": Cosine,
    "linear": Linear,
    "wsd": StableThenDecay,
    "swa": ClassicSWA,
}
