"""The shapes that the learning rate may take over training."""

import math

import numpy as np


class Shape:
    """How the learning rate changes over training. This base class keeps it constant.

    For a schedule of your own, override the one hook, `factor`, and set `schedule=file.py:Class`.
    The warm-up and the drops apply on top of it.
    """

    def factor(self, progress: float) -> float:
        """Return the factor on the rate. `progress` goes from 0 to just below 1 in training."""
        return 1.0


class Cosine(Shape):
    """Half a cosine wave, from the full rate down to zero."""

    def factor(self, progress: float) -> float:
        return (1 + math.cos(math.pi * progress)) / 2


class Linear(Shape):
    """A straight line from the full rate down to zero."""

    def factor(self, progress: float) -> float:
        return 1 - progress


class StableThenDecay(Shape):
    """Constant, and then linear to zero over the last steps. With a warm-up, this is WSD."""

    decay_share = 0.2

    def factor(self, progress: float) -> float:
        return min(1, (1 - progress) / self.decay_share)


class ClassicSWA(Shape):
    """The schedule of Izmailov et al., who average from epoch 161 of 300."""

    def factor(self, progress: float) -> float:
        return float(np.interp(progress * 300 / 161, [0.5, 0.9], [1, 0.5]))


SHAPES = {
    "constant": Shape,
    "cosine": Cosine,
    "linear": Linear,
    "wsd": StableThenDecay,
    "swa": ClassicSWA,
}
