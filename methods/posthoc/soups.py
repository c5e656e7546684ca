"""`soup`: the mean of several fine-tunes of one base (Wortsman et al., 2022)."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..checkpoints.consistency import unrelated
from ..checkpoints.finding import Found, Input, find_model
from ..checkpoints.series import Series
from ..core.kinds import Selection
from ..objectives.spec import only_objective
from .averaging import result_of
from .candidates import Candidate
from .comparison import Comparison, conclude, start_race
from .race import Entrant, Race
from .result import Output, Result
from .saved_run import Choice, SavedRun

ALPHAS = (0.9, 0.75, 0.5, 0.25)  # WiSE-FT: the fine-tune's part, beside the base's


def soup(
    models: Sequence[Input] | Series,
    weights: Sequence[float] | None = None,
    *,
    base: Input | None = None,
    lora_rank: int | None = None,
    seed: int = 0,
    accept_unclear: bool = False,
    output: str | Path | None = None,
    force: bool = False,
    hashes: bool = True,
    **objective: Any,
) -> Result:
    """Average fine-tunes of one base model, which are called its ingredients.

    Without an objective, it gives the uniform soup, or the one that `weights` name. With one, it
    tries the uniform soup, the greedy soup and the line to `base`. It then gives the best of those
    only if held-out data shows it to be better than every ingredient.

    Args:
        models: Files, folders, `hf://ORG/NAME` or state dicts. A run's folder means its last model.
        weights: The weight of each. They must add up to 1, or with a `base` to 1 or less.
        base: The model that they were fine-tuned from. It gets whatever `weights` leave, and may
            lack their head.
        lora_rank: The rank to give an averaged adapter. By default, it is exact.
        seed: Decides the sample of the data, and its halves.
        accept_unclear: Whether to give a soup whose lead is within the noise.
        output: Where to write the soup. Most formats are then streamed.
        force: Whether `output` may replace a file that is no earlier average.
        hashes: Whether the manifest gets the SHA-256 of the inputs and the output.
        **objective: What to measure on, as `model`, `batches`, `loss` and the other fields of
            `sewa.methods.objectives.ObjectiveSpec`.

    Returns:
        The soup, or the best ingredient. With an objective and no `weights`, its `comparison` has
        the table.
    """
    started = time.perf_counter()
    spec, destination = only_objective(objective, "soup"), Output(output, force, hashes)
    series = models if isinstance(models, Series) else open_ingredients(models, base)
    destination.check(series, spec.sources)
    coefficients = _coefficients(series, weights, spec.can_measure)
    run = SavedRun(series, spec, seed, lora_rank)
    if spec.can_measure and weights is None:
        result = _best_soup(start_race(run), started, accept_unclear).result
    else:
        if run.evaluator:
            run.evaluator.inspect(run.mean(run.as_saved(-1)), strict=False)
        result = result_of(run, Choice(run.series, Selection(coefficients)), "soup", {})
    destination.deliver(result)
    return result


def open_ingredients(models: Sequence[Input], base: Input | None = None) -> Series:
    """The models as a series, with their base first if there is one."""
    if isinstance(models, str | Path) or len(models) + (base is not None) < 2:
        raise ValueError("a soup needs a list of two models or more, or one and its base")
    found = Found()
    named = [] if base is None else [(base, "the base")]
    for given, name in named + [(model, f"model {i}") for i, model in enumerate(models)]:
        model = find_model(given, name)
        found.sources += model.sources
        found.paths += model.paths
    series = Series(found, at_steps=range(1, len(found.sources) + 1))
    series.has_base, series.unit = base is not None, "model"
    cause = unrelated([series.checkpoint(i) for i in series.ingredients])
    if cause:
        raise ValueError(f"these aren't fine-tunes of one base, so their mean is no model: {cause}")
    if series.has_base and series.newest.adapter_config and not series.newest.lora_layers:
        raise ValueError("only a LoRA adapter can be mixed with its base")
    return series


def _coefficients(series: Series, weights: Sequence[float] | None, can_measure: bool) -> np.ndarray:
    count = len(series.ingredients)
    if weights is None and series.has_base and not can_measure:
        raise ValueError("a base needs --weights, and gets what they leave, or data to choose on")
    given = np.full(count, 1 / count) if weights is None else np.array(weights, float)
    if given.shape != (count,) or not (np.isfinite(given).all() and given.min() >= 0 < given.sum()):
        raise ValueError(f"the weights must be {count} numbers of 0 or more, one for each model")
    if series.has_base and given.sum() <= 1:
        return np.append(1 - given.sum(), given)
    if abs(given.sum() - 1) > 0.02:  # 0.33 three times is meant to be 1
        raise ValueError(f"the weights must add up to 1, but add up to {given.sum():g}")
    return np.append(np.zeros(len(series) - count), given / given.sum())


def _best_soup(race: Race, started: float, accept_unclear: bool) -> Comparison:
    run, series = race.run, race.run.series
    race.evaluator.inspect(run.mean(run.as_saved(-1)), strict=True)
    with race.evaluator.meter.showing("comparing, batches"):
        for index in series.ingredients[::-1]:
            number = {"number": series.ingredients.index(index) + 1}
            candidate = Candidate("ingredient", number, series.name(index), is_baseline=True)
            race.score(race.enter(candidate, run.as_saved(index)))
        if len(series.ingredients) > 1:
            uniform = Selection.mean_of(series.ingredients, len(series))
            _score(race, Candidate("uniform", description="the uniform soup"), uniform)
            _greedy_soup(race)
        if series.has_base:
            _line_to_base(race)
        race.require_a_difference()
        return conclude(race, race.challengers, None, started, accept_unclear)


def _score(race: Race, candidate: Candidate, selection: Selection) -> Entrant:
    entrant = race.enter(candidate, Choice(race.run.series, selection))
    race.score(entrant)
    return entrant


def _greedy_soup(race: Race) -> None:
    """Go through the ingredients from the best, and keep each that improves the soup."""
    best, *others = sorted(race.baselines, key=race.badness)
    series, kept = race.run.series, best.choice.selection.indices
    for ingredient in others:
        tried = kept + ingredient.choice.selection.indices
        names = ", ".join(series.name(index) for index in sorted(tried))
        candidate = Candidate("greedy", description=f"the greedy soup ({names})")
        entrant = _score(race, candidate, Selection.mean_of(tried, len(series)))
        loser = entrant
        if race.badness(entrant) < race.badness(best):
            loser, best, kept = best, entrant, tried
        if not loser.candidate.is_baseline:
            race.withdraw(loser)
    if best.candidate.is_baseline:
        race.skip(Candidate("greedy"), "it is the best ingredient alone")


def _line_to_base(race: Race) -> None:
    """WiSE-FT: mixes of the base with the best model so far."""
    best = min([*race.baselines, *race.challengers], key=race.badness)
    for alpha in ALPHAS:
        coefficients = alpha * best.choice.selection.coefficients
        coefficients[0] = 1 - alpha
        description = f"mix of {alpha:.0%} {best.candidate.description} and {1 - alpha:.0%} base"
        _score(race, Candidate("wise-ft", {"alpha": alpha}, description), Selection(coefficients))
