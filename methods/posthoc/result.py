"""An average that has been decided on: to be saved, or to be had as a state dict."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..checkpoints.mean import Mean
from ..checkpoints.series import Series
from ..checkpoints.state_dicts import State
from ..checkpoints.writing import check_output, relative_path, save_mean
from .saved_run import SavedRun


@dataclass(frozen=True)
class Output:
    """Where a call writes its model, if anywhere, and how."""

    path: str | Path | None
    force: bool
    hashes: bool

    def check(self, series: Series, sources: Sequence[Path]) -> None:
        """Refuse it before any work, if it will be refused after."""
        if self.path is not None:
            check_output(Path(self.path).expanduser(), series, sources, self.force)

    def deliver(self, result: "Result") -> None:
        """Write a result piece by piece, or with no path, bring it into memory."""
        if self.path is None:
            result.load()
        else:
            result.save(self.path, force=self.force, hashes=self.hashes)


class Result:
    """A model made from checkpoints.

    Attributes:
        method: The name of the method that made it.
        settings: That method's settings.
        coefficients: The weight of each checkpoint that was given.
        indices: The positions of those with any weight, from 0.
        names: What each of the last k checkpoints is called.
        losses: With an objective, its value for the "result", the "last" checkpoint and the
            "uniform" mean of all.
        measured: What those values are, and on which batches.
        baseline: With an objective, the name and value of the best model that the user had.
        comparison: If it was recommended by a comparison, that comparison.
        manifest: What the last `save` wrote beside it.
    """

    def __init__(
        self,
        run: SavedRun,
        mean: Mean,
        coefficients: np.ndarray,
        method: str,
        settings: dict[str, Any],
    ) -> None:
        series = mean.series
        self.method = method
        self.settings = settings | {"batchnorm": settings.get("batchnorm", run.policy)}
        self.settings["seed"] = run.seed
        self.coefficients = np.append(np.zeros(series.skipped), coefficients)
        self.indices: list[int] = np.flatnonzero(self.coefficients).tolist()
        self.names = [source.name for source in series.sources]
        self.losses: dict[str, float] = {}
        self.measured = ""
        self.baseline: tuple[str, float] | None = None
        self.comparison: Any = None
        self.manifest: dict[str, Any] | None = None
        self._mean, self._sources = mean, tuple(run.spec.sources)
        self._loader = run.in_model.loader if run.in_model else None
        self._state: State | None = None

    @property
    def notes(self) -> list[str]:
        """What else is worth knowing about it."""
        return self._mean.notes

    @property
    def state_dict(self) -> State:
        """Its weights. If a model was given, they load into that model."""
        return self.load()

    def load(self) -> State:
        """Compute the weights now, so that they no longer depend on the inputs.

        Returns:
            The state dict.
        """
        if self._state is None:
            mean, series = self._mean, self._mean.series
            tensors = mean.tensors(series.shapes)
            mean.given |= {series.owners[name]: tensor for name, tensor in tensors.items()}
            state = series.newest.state_with(tensors)
            self._state = self._loader.loadable(state) if self._loader else state
            self._loader = None
            series.release()
        return self._state

    def save(self, path: str | Path, *, force: bool = False, hashes: bool = True) -> dict[str, Any]:
        """Write it in the inputs' format, with a manifest beside it.

        Args:
            path: A file, or a folder if the inputs are folders.
            force: Whether to replace a file that is no earlier average. An input never is.
            hashes: Whether the manifest gets the SHA-256 of the inputs and the output.

        Returns:
            The manifest.
        """
        output, series = Path(path).expanduser(), self._mean.series
        about = {
            "method": self.method,
            "settings": self.settings | {"ema": series.ema},
            "losses": self.losses,
            "measured": self.measured,
            "measured_on": [relative_path(s, output.resolve().parent) for s in self._sources[:1]],
        }
        if self.comparison is not None:
            about["comparison"] = self.comparison.as_json(relative_to=output.resolve().parent)
        coefficients = self.coefficients[series.skipped :]
        self.manifest = save_mean(
            self._mean, coefficients, output, about, self._sources, force, hashes
        )
        return self.manifest

    def __repr__(self) -> str:
        return f"Result(method={self.method!r}, indices={self.indices}, losses={self.losses})"
