"""`average`: one average of checkpoints that already exist."""

import dataclasses
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..checkpoints.consistency import is_moving_one_way
from ..checkpoints.mean import Mean
from ..checkpoints.names import ADVICE
from ..checkpoints.ordering import Baseline
from ..checkpoints.scores import best_logged, logged_best
from ..checkpoints.series import Inputs, Series, open_series
from ..checkpoints.sources import Source
from ..checkpoints.state_dicts import STATISTICS
from ..core.kinds import Method, Selection
from ..core.progress import say
from .candidates import Candidate
from .compare import Search
from .evaluator import Evaluator
from .options import require_known, split_keywords
from .result import Result
from .saved_run import SavedRun, build_method, name_of, require_one_run

# For when there is nothing to measure with. results/compare/default-rule.md is the reason for it.
DEFAULT_RULE = "power-ema", {"width": 0.05}
FAR_BACK = 0.2  # the part of the weight that the first half of a run may have
ALL_BUT_A_COPY = 0.99  # of the weight, on one checkpoint
MOVES = 3  # the latest, which show whether a run still goes one way


def average(
    checkpoints: Inputs | Series,
    method: str | Method | None = None,
    K: int | None = None,
    *,
    k: int | None = None,
    best: int | None = None,
    by: str | None = None,
    ema: bool = False,
    at_steps: Sequence[float] | None = None,
    **keywords: Any,
) -> Result:
    """Average the checkpoints of a run. Neither they nor the model are changed.

    With no method and an objective, it gives what `compare` recommends. With neither, it takes a
    fixed rule that stays near the last checkpoint, or near an earlier best in the trainer's log.
    A method that you name is applied as it is.

    Args:
        checkpoints: A folder, a glob, `hf://ORG/NAME@GLOB`, or paths or state dicts, oldest first.
        method: A name, `name:key=value`, `file.py:Class` or an object such as `LAWA(K=5)`.
        K: The method's K, which for most is how many checkpoints it averages.
        k: How many of the newest checkpoints to use. By default, all.
        best: In place of a method: average this many checkpoints, those that are best in `by`.
        by: A metric that the trainer logged. Its direction comes from the trainer or its name, or
            from `higher_is_better` unless that belongs to a `score` or a `command`.
        ema: Whether to average the EMA weights that the trainer stored, in place of the raw ones.
        at_steps: When each checkpoint was saved, if the files don't say.
        **keywords: The fields of `Options`, such as `output`, and those of `ObjectiveSpec`, such as
            `model`, `batches` and `loss`. Any others are the method's settings.

    Returns:
        The average, with its value beside the baseline's if there is an objective.
    """
    options, spec, settings = split_keywords(keywords)
    if K is not None:
        settings["K"] = K
    run = SavedRun(open_series(checkpoints, k, ema, at_steps), spec, options)
    if best is not None or by is not None:
        if best is None or by is None or method is not None or settings:
            raise ValueError("--best N goes with --by METRIC, and with no method")
        result = _best_by_log(run, best, by)
    elif method is not None:
        result = _named(run, build_method(method, len(run.series), settings), name_of(method))
    elif run.evaluator:
        require_no_settings(settings, allowed=())
        result = Search(run).run().result
        result.losses["uniform"] = _value(run.evaluator, run.mean(run.uniform()))
    else:
        require_no_settings(settings, allowed=DEFAULT_RULE[1])
        result = _by_default_rule(run, DEFAULT_RULE[1] | settings)
    return result._deliver()


def require_no_settings(settings: dict[str, Any], allowed: Iterable[str]) -> None:
    """Raise ValueError for a setting that was given without its method."""
    advice = "; it belongs to a method: name one, such as --method latest or --method sewa"
    require_known(settings, allowed, "average", advice)


def _by_default_rule(run: SavedRun, settings: dict[str, Any]) -> Result:
    series = run.series
    k = len(series)
    method = build_method(DEFAULT_RULE[0], k, settings)
    candidate = run.choose(Candidate(DEFAULT_RULE[0], dataclasses.asdict(method)), method)
    _require_all_placed(series)
    say(f"the default rule: {DEFAULT_RULE[0]} width={settings['width']}")

    note = ""
    best = logged_best(series)
    if around := _around_the_best(run, best, settings["width"] * series.steps[-1]):
        candidate = around
        note = (
            f"The trainer's best checkpoint is {best and best.name}, so this stays near that one."
        )
    require_one_run(series, candidate.selection.indices if candidate.series is series else ())

    is_at_hand = not series.template.is_remote or len(candidate.selection.indices) > MOVES
    latest = range(max(0, k - MOVES - 1), k) if is_at_hand and not around else ()
    if latest and is_moving_one_way([series.checkpoint(index) for index in latest]):
        candidate = run.as_saved(Baseline(series.template, "last", series.weight_set))
        note = (
            "Nothing was averaged: the weights still move one way, so any mean would lag behind "
            "the last checkpoint. Pass data to measure that."
        )
    elif k == 1:
        note = (
            "Nothing was averaged, since that is one checkpoint. Name the folder of the whole run."
        )
    elif not around and candidate.selection.coefficients[-1] >= ALL_BUT_A_COPY:
        note = (
            "Next to nothing was averaged: the other checkpoints are too far back to trust without "
            "data. Pass --text, --images, --objective or --command to measure them, or save more "
            "often near the end of training."
        )
    result = result_of(run, candidate)
    result.notes.extend([note] if note else [])
    return result


def _around_the_best(run: SavedRun, best: Source | None, width: float) -> Candidate | None:
    """A bell around the best checkpoint, or None if the default rule is near enough to it."""
    series = run.series
    if best is None or best is series.template:
        return None
    step = series.steps[series.sources.index(best)] if best in series.sources else best.facts.step
    if step is not None and series.steps[-1] - step < width:
        return None
    centres = series.steps.copy()
    if series.first_steps is not None:
        centres[:-1] = (series.first_steps + centres[:-1]) / 2
    distances = np.abs(centres - (np.inf if step is None else step))
    reach = min(distances[0], distances[-1], 3 * width)  # as far to one side as to the other
    weights = np.exp(-0.5 * (distances / width) ** 2) * (distances <= reach)
    if step is None or step < centres[0] or not weights.any():
        return run.as_saved(Baseline(best, "trainer-best", series.weight_set))
    selection = Selection(series.by_length(weights / weights.sum()))
    return Candidate("around-best", {"step": step}).made_of(series, selection)


def _require_all_placed(series: Series) -> None:
    """Without a race, nothing shows whether a model without a step is the newest."""
    for baseline in series.baselines:
        if baseline.role == "unplaced":
            raise ValueError(
                f"{baseline.source.name} holds no step, and is no copy of a checkpoint beside it, "
                f"so its place in the run isn't known; let `sewa compare` measure it, {ADVICE}"
            )


def _named(run: SavedRun, method: Method, name: str) -> Result:
    series = run.series
    candidate = Candidate(name, dataclasses.asdict(method))
    if run.evaluator:
        run.evaluator.inspect(run.last, strict=False)
        with run.evaluator.meter.showing("selecting, batches"):
            run.choose(candidate, method)
    else:
        run.choose(candidate, method)
    coefficients = candidate.selection.coefficients
    if series.skipped or not (np.ptp(coefficients) < 1e-12 or method.needs_objective):
        _require_all_placed(series)
        if series.order.doubt:
            raise ValueError(f"{series.order.doubt}; {ADVICE}")
    if cause := series.why_not_one_run(candidate.selection.indices):
        _warn(f"these don't look like one run: {cause}")
    early = np.abs(coefficients[series.steps <= series.steps[-1] / 2]).sum()
    if early > FAR_BACK and len(series) > 2 and not (run.evaluator or series.order.doubt):
        _warn(
            f"{early:.0%} of the weight falls on the first half of the run, which usually makes "
            "a model worse; use a smaller -k, or let `sewa compare` choose"
        )
    return result_of(run, candidate)


def _best_by_log(run: SavedRun, count: int, metric: str) -> Result:
    series = run.series
    spec = run.spec
    is_the_objectives = spec.score is not None or spec.command is not None
    direction = None if is_the_objectives else spec.higher_is_better
    scores = best_logged(series, count, metric, direction)
    require_one_run(series, list(scores), needs_order=False)
    for index, score in scores.items():
        say(f"{metric} {score:.6g}  {series.name(index)}")
    if run.evaluator:
        run.evaluator.inspect(run.last, strict=False)
    candidate = Candidate("best-logged", {"best": count, "by": metric})
    return result_of(run, candidate.made_of(series, Selection.mean_of(scores, len(series))))


def result_of(run: SavedRun, candidate: Candidate) -> Result:
    """Make the result for a settled candidate, measured beside the baselines if possible."""
    mean = run.mean(candidate)
    series = mean.series
    result = Result(run, candidate, mean)
    statistics = [name for name in series.shapes if name.endswith(STATISTICS)]
    is_averaged = (candidate.batchnorm or run.policy) == "average" and len(mean.used) > 1
    if is_averaged and any(series.differs(name, mean.used) for name in statistics):
        mean.notes.append(
            "BatchNorm's statistics are averaged too; given batches, they are measured"
        )
    if evaluator := run.evaluator:
        with evaluator.meter.showing("measuring, batches"):
            result.losses["result"] = _value(evaluator, mean)
            _measure_baselines(result, run, evaluator)
    return result


def _value(evaluator: Evaluator, mean: Mean) -> float:
    return evaluator.mean(evaluator.values(mean, evaluator.held_out), evaluator.held_out)


def _measure_baselines(result: Result, run: SavedRun, evaluator: Evaluator) -> None:
    baselines = {one.description: _value(evaluator, run.mean(one)) for one in run.baselines()}
    result.losses["last"] = next(iter(baselines.values()))
    result.losses["uniform"] = _value(evaluator, run.mean(run.uniform()))
    if len(set(result.losses.values())) == 1 and len(run.series) > 1:
        evaluator.require_sensitive(run.last)

    sign = evaluator.sign
    name = min(baselines, key=lambda name: np.nan_to_num(sign * baselines[name], nan=np.inf))
    result.baseline = name, baselines[name]
    result.measured = _measured_on(run, evaluator)
    if not sign * result.losses["result"] <= sign * baselines[name]:
        worse = f"a {'higher' if sign > 0 else 'lower'} {evaluator.measure}"
        numbers = f"{result.losses['result']:.5g} against {baselines[name]:.5g}"
        _warn(f"the average has {worse} than {name}: {numbers}")


def _measured_on(run: SavedRun, evaluator: Evaluator) -> str:
    if run.in_model is None:
        return evaluator.measure
    if evaluator.held_out is run.in_model.fitting:
        return f"{evaluator.measure} on the training batches"
    if evaluator.held_out is evaluator.validation and run.has_chosen_on_validation:
        return f"{evaluator.measure} on the batches that chose"
    return f"held-out {evaluator.measure}"


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=4)
