"""Copies, beside the means, of the models that a trainer has anyway: its best ones and its EMA."""

from pathlib import Path

from torch import nn

from ..checkpoints.sources import Source
from ..checkpoints.state_dicts import tensors_of
from ..checkpoints.trainers.recorded import OTHER_BEST, TRAINER_BEST, TRAINER_BEST_EMA, TRAINER_EMA
from . import store
from .continuity import has_values, model_difference
from .files import Recording, read_like, recordings_in
from .folder import RunFolder
from .means import Means


def require_fits(means: Means, model: nn.Module, ema: nn.Module) -> None:
    """Raise ValueError unless `ema` has the model's tensors."""
    states = [tensors_of(means.run.form.bare_state(module)) for module in (ema, model)]
    if cause := model_difference(*states):
        raise ValueError(f"the weights of ema can't be kept: {cause}")


def keep_ema(means: Means, ema: nn.Module) -> None:
    """Write the trainer's own average in place of the earlier one, even of the same step."""
    run = means.run
    step = means.progress.step
    means.write(run.form.bare_state(ema), run.place_of(step, None, TRAINER_EMA))
    run.ranks.on_leader(lambda: _keep_only(run, TRAINER_EMA, step))


def keep_as_best(run: RunFolder, step: int | None) -> None:
    """Copy the weights and the EMA of that step, if they are on show, over the earlier best's."""
    # No rank waits for this, since a trainer may tell only the first which is its best.
    if step is None or not run.ranks.leads:
        return
    for source, folder in (("", TRAINER_BEST), (TRAINER_EMA, TRAINER_BEST_EMA)):
        weights = store.find(run.path / source, step)
        if weights and not store.find(run.path / folder, step):
            run.copy(weights.path, weights.placed_in(run.path / folder))
            _keep_only(run, folder, step)


def add_best(means: Means, model: nn.Module, path: Path) -> None:
    """Copy the weights of a trainer's checkpoint and any EMA in it, unless there is a copy."""
    if not path.exists():
        raise ValueError(f"{path} doesn't exist")
    run = means.run
    trained = means.accumulator.means
    checkpoint = Source(path).open()
    for weight_set in ("", *checkpoint.versions):
        state = read_like(checkpoint, weight_set, run.form.bare_state(model), trained)
        others, by_step = run.ranks.on_leader(lambda: (run.other_bests(), _trainers_best(run)))
        if any(run.ranks.all(has_values(copy, state, trained)) for copy in others + by_step):
            continue
        name = f"{len(others) + 1}-{path.stem}{'-ema' if weight_set else ''}"
        place = run.path / OTHER_BEST / (name if run.ranks.is_sharded else f"{name}.pt")
        means.write(state, Recording(place, int(checkpoint.facts.step or 0), None))


def _trainers_best(run: RunFolder) -> list[Path]:
    """The copies of the best that the trainer goes by."""
    copies = recordings_in(run.path / TRAINER_BEST) + recordings_in(run.path / TRAINER_BEST_EMA)
    return [copy.path for copy in copies]


def _keep_only(run: RunFolder, folder: str, step: int) -> None:
    """Delete this run's files of other steps from one of the folders of copies."""
    for recording in recordings_in(run.path / folder):
        if recording.step != step and run.own_mark(recording):
            run.delete(recording.path)
