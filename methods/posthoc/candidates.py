"""What `compare` tries, and how each of those is described."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from ..checkpoints.series import Series
from ..core.kinds import Selection
from .evaluator import GRADIENT

FIXED_RULES = ("latest", "blend", "power-ema", "earlier", "wsm", "ema", "bema")
LEARNED = ("extra-merge", "newton", "sewa", "greedy")
MOST_LENGTHS = 7
MOST_SINGLES = 8
MOST_SELECTED = 20  # the search for a subset grows with it, and no budget of batches sees that
SEWA_ITERATIONS = 64
NEWTON_RANK = 8
MOST_GRADIENT_BATCHES = 32
EFFORT = ("rank", "rounds", "gradient_batches", "max_iteration")  # too long for a label


@dataclass(eq=False)
class Candidate:
    """One model that a comparison considers.

    Attributes:
        method: What makes it. For a baseline, that is `last`, `last+batchnorm`, `stored-ema`,
            `trainer-best`, `unplaced` or `ingredient`. A second of one kind gets a number.
        settings: That method's settings.
        description: What it is, in words.
        coefficients: The weight of each checkpoint. All are zero for a baseline that is none of
            those.
        window: How many checkpoints a plain mean of the same age has.
        is_baseline: Whether the user has it without averaging.
        choosing: Its value on the batches that choose. If it left the race early, this is the best
            baseline's value plus their difference on the batches that it saw.
        batches: How many of those batches it saw.
        held_out: Its value on the held-out batches, if it was measured there.
        difference: That value minus the last checkpoint's.
        interval: The 95% interval of `difference`, paired by block of data.
        gain: How much better it is than the baseline on the held-out batches.
        gain_interval: The 95% interval of `gain`.
        skipped: Why it has no numbers.
        series: The checkpoints that it is made of, and their set of weights.
        selection: Their coefficients, and any parameters that a method has set itself.
        batchnorm: Its policy for BatchNorm, if that isn't the run's.
    """

    method: str
    settings: dict[str, Any] = field(default_factory=dict)
    description: str = ""
    coefficients: list[float] | None = None
    window: float | None = None
    is_baseline: bool = False
    choosing: float | None = None
    batches: int = 0
    held_out: float | None = None
    difference: float | None = None
    interval: tuple[float, float] | None = None
    gain: float | None = None
    gain_interval: tuple[float, float] | None = None
    skipped: str | None = None

    series: Series = field(init=False, repr=False)
    selection: Selection = field(init=False, repr=False)
    batchnorm: str | None = field(default=None, init=False, repr=False)

    def made_of(
        self, series: Series, selection: Selection, batchnorm: str | None = None
    ) -> "Candidate":
        """Say what it is made of, and return it."""
        self.series = series
        self.selection = selection
        self.batchnorm = batchnorm
        return self

    def as_json(self) -> dict[str, Any]:
        """Its label and its attributes."""
        shown = [entry.name for entry in fields(self) if entry.repr]
        return {"label": self.label} | {name: getattr(self, name) for name in shown}

    @property
    def label(self) -> str:
        """Its method with the settings that matter, as in `latest K=4`."""
        words = [self.method]
        for key, value in self.settings.items():
            if key not in EFFORT:
                words.append(f"{key}={value:.3g}" if isinstance(value, float) else f"{key}={value}")
        return " ".join(words)


def _spaced(first: int, last: int, most: int, geometric: bool = False) -> list[int]:
    """Up to `most` whole numbers from `first` to `last`."""
    if last - first < most:
        return list(range(first, last + 1))
    values = (np.geomspace if geometric else np.linspace)(first, last, most)
    return sorted(set(values.round().astype(int).tolist()))


def fixed_rules(steps: np.ndarray) -> Iterator[Candidate]:
    """The candidates that need no data. Those that help most often come first."""
    k = len(steps)
    lengths = _spaced(2, k, MOST_LENGTHS, geometric=True)
    few = [lengths[i] for i in _spaced(0, len(lengths) - 1, 3)]
    for K in lengths:
        yield Candidate("latest", {"K": K})
    for weight in (0.5, 0.25):
        for K in few:
            yield Candidate("blend", {"K": K, "weight": weight})
    for width in (0.1, 0.05, 0.2):
        yield Candidate("power-ema", {"width": width})

    # For a run that has passed its best.
    for skip in _spaced(1, k - 1, MOST_SINGLES):
        yield Candidate("earlier", {"K": 1, "skip": skip})
    for K in sorted({max(2, k // 5), max(2, 2 * k // 5)}):
        for skip in _spaced(max(1, k // 10), k - K, 4):
            yield Candidate("earlier", {"K": K, "skip": skip})

    if steps[0] == steps[-1]:  # one interval's mean and its last iterate have no time between them
        return
    before = np.append(0, steps)
    for K in lengths[len(lengths) // 2 :: 2]:
        window = round(float(1 - before[-1 - K] / steps[-1]), 6) or 1.0
        yield Candidate("wsm", {"shape": "1-sqrt", "window": window})
    for K in few[:-1] or few:  # an EMA is as old, on average, as the plain mean of K
        yield Candidate("ema", {"decay": round((K - 1) / (K + 1), 3)})
    yield Candidate("bema")


def learned(k: int, batches: int) -> Iterator[tuple[Candidate, int]]:
    """The candidates that fit on `batches` choosing batches, each with its cost in batches."""
    K = min(max(2, k // 4), k - 1, MOST_SELECTED)
    rank = min(NEWTON_RANK, k - 1)
    some = min(max(2, batches // 4), MOST_GRADIENT_BATCHES)
    newton = {"K": K, "rank": rank, "rounds": 1, "gradient_batches": some}
    yield Candidate("newton", newton), GRADIENT * (some + rank + 1) + some
    sewa = {"K": K, "max_iteration": SEWA_ITERATIONS, "rank": "full" if k <= 64 else "auto"}
    yield Candidate("sewa", sewa), GRADIENT * SEWA_ITERATIONS
    yield Candidate("extra-merge"), 7 * batches
    yield Candidate("greedy", {"K": k}), 2 * k * batches


def describe(coefficients: np.ndarray, series: Series) -> str:
    """Put a mix into words, such as "mean of the last 4 (steps 700 to 1000)"."""
    k = len(series)
    steps = series.steps
    weighted = np.flatnonzero(coefficients)
    used = np.flatnonzero(np.abs(coefficients) >= 0.005 * np.abs(coefficients).max())
    if series.first_steps is not None and used[0] < k - 1:  # these files are means of intervals
        what = f"steps {series.first_steps[used[0]]:.12g} to {steps[used[-1]]:.12g}"
    elif len(weighted) == 1:
        what = "the last checkpoint" if used[0] == k - 1 else "the checkpoint"
        what = stored_set(series) if series.weight_set else what
        return f"{what} ({series.unit} {steps[used[0]]:.12g})"
    else:
        used = used if len(used) > 1 else weighted[-2:]
        what = f"the last {len(used)}" if len(used) == k - used[0] else str(len(used))
        what += f" of {stored_set(series)}" if series.weight_set else ""
        what += f" ({series.unit}s {steps[used[0]]:.12g} to {steps[used[-1]]:.12g})"

    plain = series.by_length((coefficients != 0) / len(weighted))
    if np.allclose(coefficients, plain):
        return f"mean of {what}"
    share = coefficients[:-1].sum() / plain[:-1].sum()
    if 0.2 <= share <= 0.8 and np.allclose(coefficients[:-1], share * plain[:-1]):
        return f"blend of {1 - share:.0%} last and {share:.0%} mean of {what}"
    return f"weighted mean of {what}"


def stored_set(series: Series) -> str:
    """What a further set of weights is called."""
    is_ema = series.weight_set == series.newest.ema
    return "the stored EMA" if is_ema else f"the weights under {series.weight_set}"
