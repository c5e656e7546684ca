"""The outcome of `compare`."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from .binding import Binding
from .digests import Digests
from .results import Recipe, Result

EFFORT = ("rank", "rounds", "gradient_batches", "max_iteration")  # too long for a label

Verdict = Literal["better", "unclear", "none"]


@dataclass
class Candidate:
    """One method with one set of settings. Only a method's best is measured on held-out data."""

    method: str
    settings: dict[str, Any] = field(default_factory=dict)
    coefficients: list[float] | None = None
    window: float | None = None  # how many checkpoints a plain mean of the same age has
    choosing: float | None = None
    held_out: float | None = None
    difference: float | None = None  # held out, minus the last checkpoint's
    interval: tuple[float, float] | None = None  # of that difference: 95%, paired by batch
    skipped: str | None = None  # why it has no numbers

    @property
    def label(self) -> str:
        own = {key: v for key, v in self.settings.items() if key not in EFFORT}
        shown = {key: f"{v:.3g}" if isinstance(v, float) else v for key, v in own.items()}
        return " ".join([self.method, *(f"{key}={value}" for key, value in shown.items())])


@dataclass
class Comparison:
    measure: str
    higher_is_better: bool
    checkpoints: list[str]
    steps: list[float]
    batches: dict[str, int]  # for choosing, and held out
    budget: float  # in passes over the choosing batches
    spent: float
    seconds: dict[str, float]  # in all, and in the model
    candidates: list[Candidate]  # the first is the last checkpoint, as it was saved
    chosen: Candidate  # the best on the choosing batches
    verdict: Verdict
    recipe: Recipe | None = field(repr=False)  # None if nothing beat the last checkpoint
    binding: Binding = field(repr=False)

    @property
    def table(self) -> list[Candidate]:
        """The last checkpoint and each method's best."""
        return [one for one in self.candidates if one.held_out is not None]

    @cached_property
    def best(self) -> Result | None:
        """None if nothing beat the last checkpoint."""
        return self.recipe and self.recipe.result(self.binding)

    def as_json(self) -> dict[str, Any]:
        plain = {k: v for k, v in vars(self).items() if k not in ("recipe", "binding", "best")}
        candidates = [{"label": one.label, **asdict(one)} for one in self.candidates]
        return {"format": 1, **plain, "candidates": candidates, "chosen": self.chosen.label}

    def save(self, path: str | Path, *, force: bool = False, hashes: bool = True) -> dict[str, Any]:
        """Writes the best in the inputs' format. Its manifest, which is returned, has the table."""
        if self.recipe is None:
            raise ValueError("nothing beat the last checkpoint, so there is nothing to save")
        series = self.recipe.mean.series
        series.digests = (series.digests or Digests()) if hashes else None
        return self.recipe.save(Path(path).expanduser(), force, comparison=self.as_json())
