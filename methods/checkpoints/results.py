"""An average that has been decided on: to be saved, or to be had as a state dict."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from .binding import Binding
from .digests import Digests
from .mean import Mean
from .parts import State
from .saving import save_mean


@dataclass(frozen=True)
class Recipe:
    """An average whose tensors needn't be in memory, and how it came about."""

    mean: Mean
    coefficients: np.ndarray  # the method's, one per checkpoint of the series
    method: str
    settings: dict[str, Any]
    losses: dict[str, float] = field(default_factory=dict)
    measured: str = ""  # what `losses` are, and on which batches

    def save(self, path: Path, force: bool = False, **more: Any) -> dict[str, Any]:
        settings = self.settings | {"ema": self.mean.series.ema} | more.pop("settings", {})
        about = {"method": self.method, "settings": settings, "losses": self.losses}
        about |= {"measured": self.measured, **more}
        return save_mean(self.mean, self.coefficients, path, about, force)

    def result(self, binding: Binding | None = None) -> "Result":
        series = self.mean.series
        tensors = self.mean.tensors(series.shapes)
        state = series.checkpoint(-1).state(tensors)
        given = self.mean.given | {series.owners[name]: t for name, t in tensors.items()}
        kept = replace(self, mean=replace(self.mean, series=series.unopened(), given=given))
        coefficients = np.append(np.zeros(series.skipped), self.coefficients)
        indices = np.flatnonzero(coefficients).tolist()
        state = binding.loadable(state) if binding else state
        return Result(state, indices, coefficients, self.losses, self.settings, kept)


@dataclass(frozen=True)
class Result:
    state_dict: State
    indices: list[int]  # of the checkpoints that count, from 0
    coefficients: np.ndarray  # one per checkpoint given
    losses: dict[str, float] = field(default_factory=dict)  # "result", "last" and "uniform"
    settings: dict[str, Any] = field(default_factory=dict)
    recipe: Recipe | None = field(default=None, repr=False, compare=False)

    def save(self, path: str | Path, *, force: bool = False, hashes: bool = True) -> dict[str, Any]:
        """Writes it in the inputs' format, with a manifest beside it, and returns the manifest."""
        if self.recipe is None:
            raise ValueError("only a result of `average` or `compare` knows its inputs' format")
        series = self.recipe.mean.series.unopened()
        series.digests = Digests() if hashes else None
        mean = replace(self.recipe.mean, series=series)
        return replace(self.recipe, mean=mean).save(Path(path).expanduser(), force)
