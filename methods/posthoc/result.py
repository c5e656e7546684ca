"""An average that has been decided on: to be saved, or to be had as a state dict."""

from pathlib import Path
from typing import Any

import numpy as np

from ..checkpoints.mean import Mean
from ..checkpoints.state_dicts import State
from ..checkpoints.writing import relative_path, save_mean
from .candidates import Candidate
from .saved_run import SavedRun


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

    def __init__(self, run: SavedRun, candidate: Candidate, mean: Mean) -> None:
        series = mean.series
        self.method = candidate.method
        self.settings = dict(candidate.settings)
        self.settings["batchnorm"] = candidate.batchnorm or run.policy
        self.settings["seed"] = run.options.seed
        self.coefficients = np.append(np.zeros(series.skipped), candidate.selection.coefficients)
        self.indices: list[int] = np.flatnonzero(self.coefficients).tolist()
        self.names = [source.name for source in series.sources]
        self.losses: dict[str, float] = {}
        self.measured = ""
        self.baseline: tuple[str, float] | None = None
        self.comparison: Any = None
        self.manifest: dict[str, Any] | None = None
        self._mean = mean
        self._sources = tuple(run.spec.sources)
        self._options = run.options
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
        """Compute and return the state dict now, so that it no longer depends on the inputs."""
        if self._state is None:
            mean = self._mean
            series = mean.series
            tensors = mean.tensors(series.shapes)
            mean.given |= {series.owners[name]: tensor for name, tensor in tensors.items()}
            state = series.newest.state_with(tensors)
            self._state = self._loader.loadable(state) if self._loader else state
            self._loader = None
            series.release()
        return self._state

    def _deliver(self) -> "Result":
        """Write it piece by piece to the call's output, or without one, bring it into memory."""
        options = self._options
        if options.output is None:
            self.load()
        else:
            self.save(options.output, force=options.force, hashes=options.hashes)
        return self

    def save(self, path: str | Path, *, force: bool = False, hashes: bool = True) -> dict[str, Any]:
        """Write it in the inputs' format, and return the manifest that is written beside it.

        `path` is a folder if the inputs are folders. `force` and `hashes` are those of `Options`.
        """
        output = Path(path).expanduser()
        series = self._mean.series
        about = {
            "method": self.method,
            "settings": self.settings | {"ema": bool(series.weight_set)},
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
