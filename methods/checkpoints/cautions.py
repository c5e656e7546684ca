"""What can be said against an average without any data."""

from collections.abc import Iterator

import numpy as np
import torch

from .series import Series

FAR_BACK = 0.2  # the share of the weight that the first half of a run may have
TENSORS, ELEMENTS, FEWEST_ELEMENTS = 8, 2048, 128  # the sample of each checkpoint
UNRELATED = 0.3  # two initialisations have a correlation near 0, and neighbours in a run near 1
ASTRAY = 2.0  # in one run, the distance to the newest checkpoint shrinks with time


def far_back(series: Series, coefficients: np.ndarray) -> Iterator[str]:
    early = series.steps <= series.steps[-1] / 2
    if (share := np.abs(coefficients[early]).sum()) > FAR_BACK and len(series) > 2:
        yield (
            f"{share:.0%} of the weight falls on the first half of the run, which usually makes "
            "a model worse; use a smaller -k, or let `sewa compare` choose"
        )


def not_one_run(series: Series, indices: list[int]) -> Iterator[str]:
    indices = sorted({*indices, len(series) - 1})
    samples = _samples(series, indices)
    if samples.shape[1] < FEWEST_ELEMENTS or not np.isfinite(samples).all():
        return
    names, distances = (
        [series.name(i) for i in indices],
        np.linalg.norm(samples - samples[-1], axis=1),
    )
    for i in range(1, len(indices)):
        if (correlation := float(samples[i - 1] @ samples[i])) < UNRELATED:
            yield (
                f"{names[i - 1]} and {names[i]} don't look like one run: "
                f"their weights have a correlation of {correlation:.2f}"
            )
            return
    for i in range(1, len(indices) - 1):
        nearest = int(distances[:i].argmin())
        if distances[i] > ASTRAY * distances[nearest] and not series.unordered:
            yield (
                f"{names[i]} is much further from the newest checkpoint than {names[nearest]}: "
                "it may be of another run, or the order may be wrong"
            )
            return


def _samples(series: Series, indices: list[int]) -> np.ndarray:
    """A row of length 1 per checkpoint, from matrices that aren't frozen, each counting alike."""
    newest = series.checkpoint(-1).tensors
    matrices = [n for n in series.shapes if len(newest[n].shape) > 1 and series.owners[n] == n]
    matrices = [n for n in matrices if newest[n].dtype.is_floating_point and newest[n].size > 1]
    columns = [np.zeros((len(indices), 0))]
    span = slice(0, max(FEWEST_ELEMENTS, ELEMENTS // (1 + len(indices) // 16)))  # bounds the memory
    for name in matrices[:: max(1, len(matrices) // TENSORS)]:
        sources = [series.source(index, name) for index in indices]
        if not sources[-1].divisible and sources[-1].read().layout != torch.strided:
            continue
        rows = np.stack([one.read(span).cpu().double().numpy() for one in sources])
        if np.isfinite(rows).all() and np.ptp(rows, axis=0).any() and np.ptp(rows, axis=1).all():
            centred = rows - np.mean(rows, axis=1, keepdims=True)
            columns.append(centred / centred[-1].std())
    samples = np.hstack(columns)
    return samples / np.linalg.norm(samples, axis=1, keepdims=True).clip(1e-30)
