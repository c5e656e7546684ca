"""A user's checkpoints with their objective: where a method selects, and its mean is made."""

import dataclasses
import warnings
from functools import cached_property
from typing import Any, cast

import numpy as np

from ..checkpoints.consistency import astray, unrelated
from ..checkpoints.finding import Found
from ..checkpoints.mean import Mean, mean_of
from ..checkpoints.ordering import ADVICE
from ..checkpoints.series import Series, over_intervals
from ..checkpoints.sources import Source
from ..checkpoints.state_dicts import STATISTICS
from ..core.assignments import split_method
from ..core.kinds import Averager, Method, Selection, Selector, run_selector
from ..core.objective import Objective
from ..core.pool import Pool
from ..core.registry import METHODS, find_method
from ..objectives.spec import ObjectiveSpec, hint
from .candidates import describe
from .evaluator import CommandEvaluator, Evaluator, ModelEvaluator
from .fitting import Space, SpaceObjective
from .pooling import DeferredPool

LAST, RECOMPUTED, STORED_EMA, KEPT = "last", "last+batchnorm", "stored-ema", "trainer-best"
BASELINES = {
    LAST: "the last checkpoint",
    RECOMPUTED: "the last checkpoint with BatchNorm recomputed",
    STORED_EMA: "the stored EMA",
    KEPT: "the trainer's best checkpoint",
}


@dataclasses.dataclass(frozen=True)
class Choice:
    """A model that the checkpoints can make.

    Attributes:
        series: What it is made of: the run's raw weights, its stored EMAs, or a baseline that has
            no place in the run.
        selection: Its coefficients, and any parameters that a method has set itself.
        batchnorm: Its policy for BatchNorm, if not the run's.
        is_as_saved: Whether it is a checkpoint that the user has, so that no option alters it.
        description: What it is, where its coefficients don't say all.
    """

    series: Series
    selection: Selection
    batchnorm: str | None = None
    is_as_saved: bool = False
    description: str = ""


class SavedRun:
    """Checkpoints, and what can be measured on them.

    Attributes:
        series: The checkpoints.
        spec: The objective.
        evaluator: What measures with it, if it can measure.
        policy: What happens to BatchNorm's statistics.
        has_chosen_on_validation: Whether a selector has looked at the validation batches.
    """

    def __init__(
        self, series: Series, spec: ObjectiveSpec, seed: int = 0, lora_rank: int | None = None
    ) -> None:
        self.series, self.spec, self.seed, self.lora_rank = series, spec, seed, lora_rank
        self.evaluator: Evaluator | None = None
        if spec.command:
            self.evaluator = CommandEvaluator(spec)
        elif spec.can_measure:
            self.evaluator = ModelEvaluator(spec, series, seed)
        self.policy = spec.batchnorm or ("recompute" if self.in_model else "average")
        self.has_chosen_on_validation = False

    @property
    def in_model(self) -> ModelEvaluator | None:
        """The evaluator, if it has a model and batches, which selectors and BatchNorm need."""
        return self.evaluator if isinstance(self.evaluator, ModelEvaluator) else None

    @cached_property
    def _space(self) -> Space:
        if self.in_model is None:
            raise ValueError("a method that returns weights needs an objective with a model")
        return Space(self.in_model)

    @cached_property
    def _pool(self) -> Pool:
        if self.in_model is None:
            return cast(Pool, DeferredPool(self.series, None))
        return cast(Pool, DeferredPool(self.series, self._space.names, self._space.spans))

    def choose(self, method: Method) -> Choice:
        """What a method makes of the checkpoints."""
        k = len(self.series)
        selection = Selection.mean_of([-1], k)
        if isinstance(method, Selector):
            selection = self._select(method)
        elif isinstance(method, Averager):
            selection = Selection(self._averaged_by(method))
        if _counts_files(method) and selection.weights is None:
            coefficients = self.series.by_length(selection.coefficients)
            selection = dataclasses.replace(selection, coefficients=coefficients)
        return Choice(self.series, selection, batchnorm=method.batchnorm)

    def _averaged_by(self, averager: Averager) -> np.ndarray:
        steps, first_steps = self.series.steps, self.series.first_steps
        if first_steps is None or _counts_files(averager):
            return averager.coefficients_at(steps)
        return over_intervals(averager.coefficients_at, first_steps[0], steps)

    def _select(self, selector: Selector) -> Selection:
        evaluator, objective = self.in_model, None
        if selector.needs_objective:
            if evaluator is None:
                name = selector.label or type(selector).__name__
                raise ValueError(
                    f"{name} needs an objective with a model, batches and a loss: pass --text, "
                    "--images or --objective MODULE:NAME"
                )
            evaluator.load(self.mean(self.as_saved(-1)))
            evaluator.release()
            objective = SpaceObjective(evaluator, self._space)
        rng = np.random.default_rng(self.seed)
        steps = self.series.steps
        selection = run_selector(selector, steps, self._pool, cast(Objective, objective), rng)
        self.has_chosen_on_validation |= objective is not None and objective.has_chosen
        return selection

    def as_saved(self, index: int) -> Choice:
        """One of the checkpoints, as the user has it."""
        selection = Selection.mean_of([index], len(self.series))
        return Choice(self.series, selection, batchnorm="average", is_as_saved=True)

    def uniform(self) -> Choice:
        """The plain mean of all, in which interval means count by their lengths."""
        k = len(self.series)
        return Choice(self.series, Selection(self.series.by_length(np.full(k, 1 / k))))

    def baselines(self) -> dict[str, Choice]:
        """What the user has without averaging, the last checkpoint first."""
        last = self.as_saved(-1)
        baselines = {LAST: last}
        if self.series.unit == "model":  # a soup's ingredients
            others = self.series.ingredients[:-1]
            return baselines | {self.series.name(i): self.as_saved(i) for i in others}
        evaluator = self.in_model if self.policy == "recompute" else None
        if evaluator and evaluator.loader.batchnorm_layers(self._recomputed_names()):
            baselines[RECOMPUTED] = dataclasses.replace(
                last, batchnorm="recompute", description=BASELINES[RECOMPUTED]
            )
        if self.series.newest.has_ema and not self.series.ema:
            baselines[STORED_EMA] = dataclasses.replace(last, series=self.ema_series)
        elif ema := self.series.found.ema_aside:
            baselines[STORED_EMA] = self._aside(ema, "the trainer's own average of the weights")
        for kept in self.series.found.kept_as_best:
            if problem := kept.problem():
                warnings.warn(f"the best checkpoint is no baseline, as {problem}", stacklevel=2)
            elif kept is not self.series.sources[-1]:
                name = f"{KEPT} {kept.label.name}" if KEPT in baselines else KEPT
                baselines[name] = self._kept_as_best(kept)
        return baselines

    def _kept_as_best(self, kept: Source) -> Choice:
        if kept not in self.series.sources:
            place = "/".join(kept.label.parts[-2:])
            what = f"the checkpoint that the trainer kept as its best ({place})"
            return self._aside(kept, what)
        choice = self.as_saved(self.series.sources.index(kept))
        ema = self._stands_for_its_ema(kept) and not self.series.ema
        what = describe(choice.selection.coefficients, self.series, ema)
        return dataclasses.replace(
            choice,
            series=self.ema_series if ema else self.series,
            description=f"{what} that the trainer kept as its best",
        )

    def _aside(self, source: Source, description: str) -> Choice:
        """A baseline outside the series. It is paired with the newest, whose form outputs take."""
        pair = Series(Found([source, self.series.sources[-1]], paths=self.series.found.paths))
        return dataclasses.replace(
            self.as_saved(-1),
            series=pair.of_the_ema() if self._stands_for_its_ema(source) else pair,
            selection=Selection.mean_of([0], 2),
            description=description,
        )

    def _stands_for_its_ema(self, source: Source) -> bool:
        """A trainer that has an EMA goes by that, and its library loads that."""
        return source.open().has_ema and self.series.newest.has_ema

    def coefficients_of(self, choice: Choice) -> np.ndarray:
        """The weight that a choice gives each of the run's checkpoints, raw or EMA."""
        is_aside = choice.series.sources != self.series.sources
        return np.zeros(len(self.series)) if is_aside else choice.selection.coefficients

    def _recomputed_names(self) -> set[str]:
        """Statistics that never moved were frozen, and the weights were trained against them."""
        names = {name for name in self.series.shapes if name.endswith(STATISTICS)}
        return names if self.spec.batchnorm or not names else names & self.series.moved

    @cached_property
    def ema_series(self) -> Series:
        """The same checkpoints, read from their stored EMA."""
        return self.series.of_the_ema()

    def mean(self, choice: Choice, bn_batches: int | None = None) -> Mean:
        """The checkpoint that a choice stands for, with its BatchNorm statistics."""
        series, selection = choice.series, choice.selection
        rank = None if choice.is_as_saved else self.lora_rank
        if selection.weights is None:
            mean = mean_of(series, selection.coefficients, rank)
        else:  # free coefficients could make a variance negative, so the rest takes the plain mean
            uniform = np.full(len(series), 1 / len(series))
            mean = mean_of(series, uniform, rank, *self._space.unpacked(selection.weights))
            mean.notes.append("the method set the parameters itself; the coefficients are a guide")

        policy = choice.batchnorm or self.policy
        if policy == "last":
            names = [name for name in series.shapes if name.endswith(STATISTICS)]
            mean.give({name: series.tensor(-1, name).read().clone() for name in names})
        elif policy == "recompute" and self.in_model:
            self.in_model.recompute_batchnorm(mean, self._recomputed_names(), bn_batches)
        return mean


def _counts_files(method: Method) -> bool:
    """Whether it weighs checkpoints by their positions, and neither by their steps nor on data."""
    if isinstance(method, Selector):
        return not method.needs_objective and type(method).select_at is Selector.select_at
    return isinstance(method, Averager) and type(method).coefficients_at is Averager.coefficients_at


def build_method(method: str | Method, k: int, settings: dict[str, Any]) -> Method:
    """A method for k saved checkpoints, from its name, `name:key=value` or an object."""
    if isinstance(method, str):
        name, named_settings = split_method(method)
        kind, settings = find_method(name).saved_form(), settings | named_settings
    else:
        kind, name = type(method), type(method).__name__
    known = [field.name for field in dataclasses.fields(kind)]
    given = {key: value for key, value in settings.items() if key in known}
    if isinstance(method, str):
        built = kind(**kind.saved_defaults(k) | given)
    else:
        built = dataclasses.replace(method, **given)
    if not built.works_on_saved():
        raise ValueError(f"{name} acts during training, so it can't be applied to checkpoints")
    if unknown := settings.keys() - given.keys():
        advice = hint(min(unknown)) or f"; it has {known}"
        raise ValueError(f"{name} has no setting {min(unknown)!r}{advice}")
    built.check_pool_size(k)
    return built


def name_of(method: str | Method) -> str:
    """What the command line would call a method."""
    if isinstance(method, str):
        return split_method(method)[0]
    names = [name for name, kind in METHODS.items() if kind.saved_form() is type(method)]
    return names[0] if names else type(method).__name__


def require_order(series: Series) -> None:
    """Raise ValueError unless it is known which checkpoint is the newest."""
    if series.found.doubt:
        raise ValueError(f"{series.found.doubt}; {ADVICE}, or use `sewa soup` for several runs")


def require_one_run(series: Series, indices: list[int]) -> None:
    """Raise ValueError if those checkpoints and the newest two don't look like one run."""
    require_order(series)
    indices = sorted({*indices, *range(len(series))[-2:]})
    checkpoints = [series.checkpoint(index) for index in indices]
    cause = unrelated(checkpoints) or astray(checkpoints)
    if cause:
        raise ValueError(
            f"these aren't one run: {cause}. `sewa soup` is for fine-tunes of one base, and "
            "--method averages any inputs as you say"
        )
