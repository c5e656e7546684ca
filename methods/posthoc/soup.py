"""`soup`: the mean of several fine-tunes of one base (Wortsman et al., 2022)."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..checkpoints.consistency import unrelated
from ..checkpoints.listing import Input
from ..checkpoints.ordering import Baseline, Order
from ..checkpoints.series import Series, discover
from ..checkpoints.sources import Source
from ..core.kinds import Selection
from .average import result_of
from .candidates import Candidate, stored_set
from .comparison import Comparison, conclude
from .options import require_known, split_keywords
from .race import Race
from .result import Result
from .saved_run import SavedRun, require_one_run

ALPHAS = (0.9, 0.75, 0.5, 0.25)  # WiSE-FT: the fine-tune's part, beside the base's


def soup(
    models: Sequence[Input] | Series,
    weights: Sequence[float] | None = None,
    *,
    base: Input | None = None,
    **keywords: Any,
) -> Result:
    """Average fine-tunes of one base model, which are called its ingredients.

    Without an objective, it gives the uniform soup, or the one that `weights` name. With one, it
    tries the uniform soup, the greedy soup and the line to `base`. It gives the best of those
    if that is ahead of every model that you have, on both halves of the data.

    Args:
        models: Files, folders, `hf://ORG/NAME` or state dicts. A run's folder means the checkpoint
            that its trainer kept as the best, or else its last.
        weights: The weight of each. They must add up to 1, or with a `base` to 1 or less.
        base: The model that they were fine-tuned from. It gets whatever `weights` leave, and may
            lack their head.
        **keywords: The fields of `Options`, such as `output`, and those of `ObjectiveSpec`, such as
            `model`, `batches` and `loss`.

    Returns:
        The soup, or the best ingredient. With an objective and no `weights`, its `comparison` has
        the table.
    """
    options, spec, others = split_keywords(keywords)
    require_known(others, (), "soup")
    series = models if isinstance(models, Series) else open_ingredients(models, base)
    coefficients = _coefficients(series, weights, spec.can_measure)
    run = SavedRun(series, spec, options)
    if run.evaluator and weights is None:
        return _best_soup(Race(run)).result._deliver()
    if run.evaluator:
        run.evaluator.inspect(run.last, strict=False)
    return result_of(run, Candidate("soup").made_of(series, Selection(coefficients)))._deliver()


def open_ingredients(models: Sequence[Input], base: Input | None = None) -> Series:
    """Make a series of the models, with their base first if there is one."""
    if isinstance(models, str | Path) or len(models) + (base is not None) < 2:
        raise ValueError("a soup needs a list of two models or more, or one and its base")
    bases = [] if base is None else [Series(discover([base], name="the base"))]
    runs = [Series(discover([model], name=f"model {i}")) for i, model in enumerate(models)]
    sources = [_model_of(run) for run in bases + runs]
    paths = [path for run in bases + runs for path in run.paths]
    series = Series(Order(sources=sources, paths=paths), at_steps=range(1, len(sources) + 1))
    series.has_base = bool(bases)
    series.unit = "model"
    ingredients = sources[len(bases) :]
    series.baselines = [Baseline(source, "ingredient") for source in reversed(ingredients)]
    for baseline in (baseline for run in runs for baseline in run.baselines):
        if baseline.source not in ingredients:
            series.baselines.append(baseline)
    cause = unrelated([series.checkpoint(i) for i in series.ingredients])
    if cause:
        raise ValueError(f"these aren't fine-tunes of one base, so their mean is no model: {cause}")
    if series.has_base and series.newest.adapter_config and not series.newest.lora_layers:
        raise ValueError("only a LoRA adapter can be mixed with its base")
    return series


def _model_of(run: Series) -> Source:
    """Choose the checkpoint that a run stands for: its one best, its final model, or its last."""
    if len(run) > 1:
        require_one_run(run)
    for role in ("trainer-best", "unplaced"):
        found = [baseline.source for baseline in run.baselines if baseline.role == role]
        if len(found) == 1:
            return found[0]
    return run.template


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


def _best_soup(race: Race) -> Comparison:
    series = race.run.series
    race.evaluator.inspect(race.run.last, strict=True)
    with race.evaluator.meter.showing("comparing, batches"):
        for baseline in race.baselines:
            race.score(baseline)
        if len(series.ingredients) > 1:
            for reading in [series, *map(series.reading, series.shared_versions())]:
                _mix_ingredients(race, reading)
        if series.has_base:
            _line_to_base(race)
        return conclude(race, race.challengers, budget=None)


def _score(race: Race, candidate: Candidate, series: Series, selection: Selection) -> Candidate:
    if series.weight_set:
        candidate.settings["weights"] = series.weight_set
        candidate.description += f" of {stored_set(series)}"
    race.score(race.enter(candidate.made_of(series, selection)))
    return candidate


def _ingredients(race: Race, weight_set: str) -> list[Candidate]:
    found = [one for one in race.baselines if one.method == "ingredient"]
    return [one for one in found if one.series.weight_set == weight_set]


def _mix_ingredients(race: Race, series: Series) -> None:
    """Try the uniform soup, and the greedy one, which keeps each ingredient that improves it."""
    uniform = Selection.mean_of(series.ingredients, len(series))
    _score(race, Candidate("uniform", description="the uniform soup"), series, uniform)
    ingredients = sorted(_ingredients(race, series.weight_set), key=race.badness)
    if not ingredients:
        return
    best, *others = ingredients
    for ingredient in others:
        tried = sorted(best.selection.indices + ingredient.selection.indices)
        names = ", ".join(series.sources[index].short_name for index in tried)
        candidate = Candidate("greedy", description=f"the greedy soup ({names})")
        _score(race, candidate, series, Selection.mean_of(tried, len(series)))
        best, loser = sorted([best, candidate], key=race.badness)
        if not loser.is_baseline:
            race.candidates.remove(loser)
    if best.is_baseline and not series.weight_set:
        race.skip(Candidate("greedy"), "it is the best ingredient alone")


def _line_to_base(race: Race) -> None:
    """WiSE-FT: mix the base with the best model so far."""
    mixable = [one for one in race.challengers if one.series.weight_set == ""]
    best = min(_ingredients(race, "") + mixable, key=race.badness)
    for alpha in ALPHAS:
        coefficients = alpha * best.selection.coefficients
        coefficients[0] = 1 - alpha
        description = f"mix of {alpha:.0%} {best.description} and {1 - alpha:.0%} base"
        candidate = Candidate("wise-ft", {"alpha": alpha}, description)
        _score(race, candidate, best.series, Selection(coefficients))
