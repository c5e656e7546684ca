"""A user's checkpoints with their objective: where a method selects, and its mean is made."""

import dataclasses
from collections.abc import Sequence
from functools import cached_property
from numbers import Integral, Real
from pathlib import Path
from types import UnionType
from typing import Any, Literal, Union, cast, get_args, get_origin, get_type_hints

import numpy as np

from ..checkpoints.lora import can_change_rank
from ..checkpoints.mean import Mean, mean_of
from ..checkpoints.names import ADVICE
from ..checkpoints.ordering import Baseline, with_every_weight_set
from ..checkpoints.series import Series, over_intervals
from ..checkpoints.state_dicts import STATISTICS
from ..checkpoints.writing import check_output
from ..core.assignments import split_method
from ..core.kinds import Averager, Method, Selection, Selector, require_sum_of_one, run_selector
from ..core.objective import Objective
from ..core.pool import Pool
from ..core.registry import METHODS, find_method
from ..objectives.spec import ObjectiveSpec
from .candidates import Candidate, describe, stored_set
from .evaluator import CommandEvaluator, Evaluator, ModelEvaluator
from .fitting import DeferredPool, Space, SpaceObjective
from .options import Options, require_known

RECOMPUTED = "last+batchnorm"


class SavedRun:
    """Checkpoints, and what can be measured on them. An output that can't be written is refused.

    Its `evaluator` is None if the objective can't measure, and its `policy` is for BatchNorm.
    """

    def __init__(self, series: Series, spec: ObjectiveSpec, options: Options) -> None:
        if options.output is not None:
            check_output(Path(options.output).expanduser(), series, spec.sources, options.force)
        self.series = series
        self.spec = spec
        self.options = options
        self.evaluator: Evaluator | None = None
        if spec.command:
            self.evaluator = CommandEvaluator(spec, options.seed)
        elif spec.can_measure:
            self.evaluator = ModelEvaluator(spec, series, options.seed)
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

    def choose(self, candidate: Candidate, method: Method) -> Candidate:
        """Let a method set a candidate's coefficients."""
        k = len(self.series)
        selection = Selection.mean_of([-1], k)
        if isinstance(method, Selector):
            selection = self._select(method)
        elif isinstance(method, Averager):
            selection = Selection(self._averaged_by(method))
            require_sum_of_one(candidate.method, selection.coefficients)
        if _counts_files(method) and selection.weights is None:
            coefficients = self.series.by_length(selection.coefficients)
            selection = dataclasses.replace(selection, coefficients=coefficients)
        return candidate.made_of(self.series, selection, method.batchnorm)

    def _averaged_by(self, averager: Averager) -> np.ndarray:
        steps = self.series.steps
        first_steps = self.series.first_steps
        if first_steps is None or _counts_files(averager):
            return averager.coefficients_at(steps)
        return over_intervals(averager.coefficients_at, first_steps[0], steps)

    def _select(self, selector: Selector) -> Selection:
        evaluator = self.in_model
        objective = None
        if selector.needs_objective:
            if evaluator is None:
                name = selector.label or type(selector).__name__
                raise ValueError(
                    f"{name} needs an objective with a model, batches and a loss: pass --text, "
                    "--images or --objective MODULE:NAME"
                )
            evaluator.load(self.last)
            evaluator.release()
            objective = SpaceObjective(evaluator, self._space)
        rng = np.random.default_rng(self.options.seed)
        steps = self.series.steps
        selection = run_selector(selector, steps, self._pool, cast(Objective, objective), rng)
        self.has_chosen_on_validation |= objective is not None and objective.has_chosen
        return selection

    @cached_property
    def last(self) -> Mean:
        """The last checkpoint, as the user has it."""
        return mean_of(self.series, Selection.mean_of([-1], len(self.series)).coefficients)

    def uniform(self) -> Candidate:
        """The plain mean of all, in which interval means count by their lengths."""
        k = len(self.series)
        selection = Selection(self.series.by_length(np.full(k, 1 / k)))
        return Candidate("uniform").made_of(self.series, selection)

    def baselines(self) -> list[Candidate]:
        """Every model that the user has, the last checkpoint first."""
        first = dataclasses.replace(self.series.baselines[0], weight_set=self.series.weight_set)
        others = [one for one in with_every_weight_set(self.series.baselines) if one != first]
        candidates = [self.as_saved(baseline) for baseline in (first, *others)]

        evaluator = self.in_model if self.policy == "recompute" and first.role == "last" else None
        if evaluator and evaluator.loader.batchnorm_layers(self._recomputed_names()):
            description = "the last checkpoint with BatchNorm recomputed"
            recomputed = Candidate(RECOMPUTED, description=description, is_baseline=True)
            candidates.insert(
                1, recomputed.made_of(self.series, candidates[0].selection, "recompute")
            )
        labels = [candidate.label for candidate in candidates]
        for position, candidate in enumerate(candidates):
            if earlier := labels[:position].count(labels[position]):
                candidate.settings["number"] = earlier + 1
        return candidates

    def as_saved(self, baseline: Baseline) -> Candidate:
        """Make the candidate for a baseline, which no option alters."""
        source = baseline.source
        role = baseline.role
        series = self.series if source in self.series.sources else self.series.only(source)
        if baseline.weight_set != series.weight_set:
            series = series.reading(baseline.weight_set)
        selection = Selection.mean_of([series.sources.index(source)], len(series))

        place = "/".join(source.label.parts[-2:])
        what = stored_set(series) if series.weight_set else "the checkpoint"
        if source in self.series.sources and self.series.unit != "model":
            what = describe(selection.coefficients, series)
            place = ""
        elif role in ("ingredient", "unplaced", "last"):
            what = f"{what} of {source.short_name}" if series.weight_set else source.short_name
            place = ""
        if role == "trainer-best":
            what += " that the trainer kept as its best"
        elif role == "stored-ema":
            what = "the trainer's own average of the weights"
        elif role == "last" and baseline.weight_set != self.series.weight_set:
            role = "stored-ema" if baseline.weight_set else "trained"
        description = f"{what} ({place})" if place else what
        candidate = Candidate(role, description=description, is_baseline=True)
        return candidate.made_of(series, selection, batchnorm="average")

    def _recomputed_names(self) -> set[str]:
        """Statistics that never moved were frozen, and the weights were trained against them."""
        names = {name for name in self.series.shapes if name.endswith(STATISTICS)}
        return names if self.spec.batchnorm or not names else names & self.series.moved

    def mean(self, candidate: Candidate, bn_batches: int | None = None) -> Mean:
        """Work out a candidate's weights. With `bn_batches`, it is a quick draft for a race."""
        series = candidate.series
        selection = candidate.selection
        rank = None if candidate.is_baseline else self.options.lora_rank
        if bn_batches and rank is None and can_change_rank(series.newest.adapter_config):
            rank = "exact"  # it needs no decomposition
        if selection.weights is None:
            mean = mean_of(series, selection.coefficients, rank)
        else:  # free coefficients could make a variance negative, so the rest takes the plain mean
            uniform = np.full(len(series), 1 / len(series))
            mean = mean_of(series, uniform, rank, *self._space.unpacked(selection.weights))
            mean.notes.append("the method set the parameters itself; the coefficients are a guide")

        policy = candidate.batchnorm or self.policy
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
        kind = find_method(name).saved_form()
        settings = settings | named_settings
    else:
        kind = type(method)
        name = kind.__name__
    known = [field.name for field in dataclasses.fields(kind)]
    given = {key: _checked(kind, key, value) for key, value in settings.items() if key in known}
    if isinstance(method, str):
        built = kind(**kind.saved_defaults(k) | given)
    else:
        built = dataclasses.replace(method, **given)
    if not built.works_on_saved():
        raise ValueError(f"{name} acts during training, so it can't be applied to checkpoints")
    require_known(settings, known, name, f"; it has {known}")
    built.check_pool_size(k)
    return built


def _checked(kind: type, key: str, value: Any) -> Any:
    """Raise ValueError unless a value is of a type that the setting's annotation names."""
    annotation = get_type_hints(kind)[key]
    allowed = (
        get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
    )
    for one in allowed:
        if get_origin(one) is Literal:
            fits = value in get_args(one)
        elif one in (int, float):
            fits = isinstance(value, Integral if one is int else Real) and type(value) is not bool
        else:
            fits = one not in (bool, str, type(None)) or isinstance(value, one)
        if fits:
            return value
    expected = (
        getattr(annotation, "__name__", "") if annotation in (int, float, bool, str) else annotation
    )
    raise ValueError(f"{key} can't be {value!r}; it must be {str(expected).replace('typing.', '')}")


def name_of(method: str | Method) -> str:
    """What the command line would call a method."""
    if isinstance(method, str):
        return split_method(method)[0]
    names = [name for name in METHODS if find_method(name).saved_form() is type(method)]
    return names[0] if names else type(method).__name__


def require_one_run(series: Series, used: Sequence[int] = (), needs_order: bool = True) -> None:
    """Raise ValueError unless these are one run in a known order, of which `used` get a weight."""
    if series.order.doubt and needs_order:
        raise ValueError(f"{series.order.doubt}; {ADVICE}, or use `sewa soup` for several runs")
    if cause := series.why_not_one_run(used):
        raise ValueError(
            f"these aren't one run: {cause}. Name one run's files with a glob or -k. `sewa soup` "
            "is for fine-tunes of one base, and --method averages any inputs as you say"
        )
