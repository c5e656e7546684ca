"""`average`: one average of checkpoints that already exist."""

import dataclasses
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..checkpoints.consistency import unrelated
from ..checkpoints.mean import Mean
from ..checkpoints.scores import best_logged
from ..checkpoints.series import Inputs, Series, open_series
from ..checkpoints.state_dicts import STATISTICS
from ..core.kinds import Method, Selection
from ..core.progress import say
from ..objectives.spec import ObjectiveSpec, hint, split_keywords
from .contest import contest_for
from .evaluator import Evaluator
from .result import Output, Result
from .saved_run import (
    BASELINES,
    LAST,
    Choice,
    SavedRun,
    build_method,
    name_of,
    require_one_run,
    require_order,
)

# For when there is nothing to measure with. results/compare/default-rule.md is the reason for it.
DEFAULT_RULE = "power-ema", {"width": 0.05}
FAR_BACK = 0.2  # the part of the weight that the first half of a run may have
ALL_BUT_A_COPY = 0.99  # of the weight, on one checkpoint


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
    lora_rank: int | None = None,
    seed: int = 0,
    output: str | Path | None = None,
    force: bool = False,
    hashes: bool = True,
    **keywords: Any,
) -> Result:
    """Average the checkpoints of a run. Neither they nor the model are changed.

    With no method and an objective, it gives what `compare` recommends. With neither, it takes a
    fixed rule that stays near the last checkpoint. A method that you name is applied as it is.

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
        lora_rank: The rank to give an averaged adapter. By default, it is exact.
        seed: Decides the sample of the data and the method's random numbers.
        output: Where to write the average. Most formats are then streamed.
        force: Whether `output` may replace a file that is no earlier average.
        hashes: Whether the manifest gets the SHA-256 of the inputs and the output.
        **keywords: What to measure on, as `model`, `batches`, `loss` and the other fields of
            `sewa.methods.objectives.ObjectiveSpec`. Any others are the method's settings.

    Returns:
        The average, with its value beside the baseline's if there is an objective.
    """
    spec, settings = split_keywords(keywords)
    if K is not None:
        settings["K"] = K
    series, destination = open_series(checkpoints, k, ema, at_steps), Output(output, force, hashes)
    destination.check(series, spec.sources)

    if best is not None or by is not None:
        if best is None or by is None or method is not None or settings:
            raise ValueError("--best N goes with --by METRIC, and with no method")
        result = _best_by_log(SavedRun(series, spec, seed, lora_rank), best, by)
    elif method is not None:
        built = build_method(method, len(series), settings)
        result = _named(SavedRun(series, spec, seed, lora_rank), built, name_of(method))
    elif spec.can_measure:
        require_no_settings(settings, allowed=())
        result = _recommended(series, spec, seed, lora_rank)
    else:
        require_no_settings(settings, allowed=DEFAULT_RULE[1])
        result = _by_default_rule(SavedRun(series, spec, seed, lora_rank), settings)
    destination.deliver(result)
    return result


def require_no_settings(settings: dict[str, Any], allowed: Iterable[str]) -> None:
    """Raise ValueError for a setting that was given without its method."""
    if unknown := settings.keys() - set(allowed):
        name = min(unknown)
        raise ValueError(
            f"{name} is no keyword of average{hint(name)}"
            if hint(name)
            else f"{name} belongs to a method: name one, such as --method latest or --method sewa"
        )


def _recommended(series: Series, spec: ObjectiveSpec, seed: int, lora_rank: int | None) -> Result:
    contest = contest_for(spec)(series, spec, [], None, seed, lora_rank)
    result, evaluator = contest.run(accept_unclear=False).result, contest.race.evaluator
    uniform = contest.saved.mean(contest.saved.uniform())
    batches = evaluator.held_out or evaluator.validation
    result.losses["uniform"] = evaluator.mean(evaluator.values(uniform, batches), batches)
    return result


def _by_default_rule(run: SavedRun, settings: dict[str, Any]) -> Result:
    name, fixed = DEFAULT_RULE
    method = build_method(name, len(run.series), fixed | settings)
    choice = run.choose(method)
    require_one_run(run.series, choice.selection.indices)
    say(f"the default rule: {name} width={(fixed | settings)['width']}")
    result = result_of(run, choice, name, dataclasses.asdict(method))
    if len(run.series) == 1:
        result.notes.append(
            "Nothing was averaged, since that is one checkpoint. Name the folder of the whole run."
        )
    elif choice.selection.coefficients[-1] >= ALL_BUT_A_COPY:
        result.notes.append(
            "Next to nothing was averaged: the other checkpoints are too far back to trust without "
            "data. Pass --text, --images, --objective or --command to measure them, or save more "
            "often near the end of training."
        )
    return result


def _named(run: SavedRun, method: Method, name: str) -> Result:
    series = run.series
    if run.evaluator:
        run.evaluator.inspect(run.mean(run.as_saved(-1)), strict=False)
        with run.evaluator.meter.showing("selecting, batches"):
            choice = run.choose(method)
    else:
        choice = run.choose(method)
    coefficients = choice.selection.coefficients
    is_even = np.ptp(coefficients) < 1e-12
    if series.skipped or not (is_even or method.needs_objective):
        require_order(series)

    used = [series.checkpoint(index) for index in choice.selection.indices]
    if cause := unrelated(used):
        _warn(f"these don't look like one run: {cause}")
    early = np.abs(coefficients[series.steps <= series.steps[-1] / 2]).sum()
    if early > FAR_BACK and len(series) > 2 and not (run.evaluator or series.found.doubt):
        _warn(
            f"{early:.0%} of the weight falls on the first half of the run, which usually makes "
            "a model worse; use a smaller -k, or let `sewa compare` choose"
        )
    settings = dataclasses.asdict(method) | {"batchnorm": method.batchnorm or run.policy}
    return result_of(run, choice, name, settings)


def _best_by_log(run: SavedRun, count: int, metric: str) -> Result:
    series, spec = run.series, run.spec
    is_the_objectives = spec.score is not None or spec.command is not None
    direction = None if is_the_objectives else spec.higher_is_better
    scores = best_logged(series, count, metric, direction)
    if any(source.facts.run for source in series.sources):
        require_order(series)
    for index, score in scores.items():
        say(f"{metric} {score:.6g}  {series.name(index)}")
    if run.evaluator:
        run.evaluator.inspect(run.mean(run.as_saved(-1)), strict=False)
    choice = Choice(series, Selection.mean_of(scores, len(series)))
    return result_of(run, choice, "best-logged", {"best": count, "by": metric})


def result_of(run: SavedRun, choice: Choice, method: str, settings: dict[str, Any]) -> Result:
    """The result for a choice that is settled, measured beside the baselines if it can be."""
    series, mean = run.series, run.mean(choice)
    result = Result(run, mean, choice.selection.coefficients, method, settings)
    statistics = [name for name in series.shapes if name.endswith(STATISTICS)]
    is_averaged = (choice.batchnorm or run.policy) == "average" and len(mean.used) > 1
    if is_averaged and any(series.differs(name, mean.used) for name in statistics):
        mean.notes.append(
            "BatchNorm's statistics are averaged too; given batches, they are measured"
        )
    if run.evaluator:
        with run.evaluator.meter.showing("measuring, batches"):
            _measure(result, mean, run, run.evaluator)
    return result


def _measure(result: Result, mean: Mean, run: SavedRun, evaluator: Evaluator) -> None:
    k, batches, sign = len(run.series), evaluator.held_out, evaluator.sign

    def value(model: Mean) -> float:
        return evaluator.mean(evaluator.values(model, batches), batches)

    result.losses["result"] = value(mean)
    baselines = {name: value(run.mean(choice)) for name, choice in run.baselines().items()}
    result.losses["last"] = baselines[LAST]
    result.losses["uniform"] = value(run.mean(run.uniform()))
    if len(set(result.losses.values())) == 1 and k > 1:
        evaluator.require_sensitive(run.mean(run.as_saved(-1)))

    name = min(baselines, key=lambda name: sign * baselines[name])
    is_ingredient = run.series.unit == "model" and name == LAST
    description = run.series.name(-1) if is_ingredient else BASELINES.get(name, name)
    result.baseline = description, baselines[name]
    result.measured = _measured_on(run, evaluator)
    if not sign * result.losses["result"] <= sign * baselines[name]:
        worse = f"a {'higher' if sign > 0 else 'lower'} {evaluator.measure}"
        numbers = f"{result.losses['result']:.5g} against {baselines[name]:.5g}"
        _warn(f"the average has {worse} than {description}: {numbers}")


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
