"""A running average's files: where each lies, what a save commits, and what a restart finds.

The top of the folder shows the latest save. Every other mean lies in `.resume/`, where
`saved.json` names those that resuming from that save needs. Replacing that note commits a save.
"""

import json
import warnings
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from ..checkpoints.folders import read_json
from ..checkpoints.trainers.recorded import COPIES_BY_STEP, FORMAT, RESUME, require_known_format
from .files import Recording, recordings_in
from .folder import BEING_WRITTEN, LAST_SAVE, RunFolder, attempts_in
from .intervals import Interval, latest_chain


@dataclass
class Progress:
    """How far a running average has come.

    Attributes:
        run: The id in its files' marks.
        files: Its setting.
        every: Its setting.
        origin: The step before the first that it was given.
        step: The latest that it was given.
        stride: The most steps that have passed between two calls.
        opened: The first step of the open interval.
        sampled: The last step of the open interval, which is empty if this is before `opened`.
        closed: The intervals before that, oldest first.
        shown: The intervals at the top of the folder, as of the latest save.
        names: The tensors that have a mean, as of the latest save.
    """

    run: str
    files: int
    every: int
    origin: int
    step: int
    opened: int
    sampled: int
    stride: int = 1
    closed: list[Interval] = field(default_factory=list)
    shown: list[Interval] = field(default_factory=list)
    names: list[str] = field(default_factory=list)

    @property
    def open(self) -> Interval:
        """The steps that the accumulator stands for."""
        return Interval(self.opened, self.sampled)

    @property
    def intervals(self) -> list[Interval]:
        """The closed ones, and the open one unless it is empty."""
        return [*self.closed, self.open] if self.open.length else list(self.closed)


def last_save(folder: Path) -> Progress | None:
    """The progress at a folder's latest save, if there was one."""
    note = read_json(folder / LAST_SAVE)
    if not note:
        return None
    require_known_format(note, folder)
    try:
        for key in ("closed", "shown"):
            note[key] = [Interval(*pair) for pair in note[key]]
        return Progress(**{key: value for key, value in note.items() if key != "format"})
    except (KeyError, TypeError) as error:
        raise ValueError(f"{folder / LAST_SAVE} is damaged; delete it to carry on") from error


def find(folder: Path, step: int, first_step: int | None = None) -> Recording | None:
    """The weights of a step, or the mean from `first_step` to it, on show or not."""
    for recording in recordings_in(folder / RESUME) + recordings_in(folder):
        if (recording.step, recording.first_step) == (step, first_step):
            return recording
    return None


def path_of(folder: Path, interval: Interval) -> Path:
    """Where the mean of an interval lies."""
    recording = find(folder, interval.last, interval.first)
    if recording is None:
        steps = f"steps {interval.first} to {interval.last}"
        raise ValueError(f"the mean of {steps} has been removed from {folder} during training")
    return recording.path


def commit(run: RunFolder, progress: Progress) -> None:
    """Make a save the latest one, once its files are written."""
    scratch = run.path / BEING_WRITTEN
    scratch.write_text(json.dumps({"format": FORMAT, **asdict(progress)}) + "\n", "utf-8")
    scratch.replace(run.path / LAST_SAVE)
    _show(run, progress)
    delete_unneeded(run, progress)


def _show(run: RunFolder, saved: Progress) -> None:
    wanted = [*saved.shown, (None, saved.step)]
    for recording in recordings_in(run.path):
        if _steps(recording) in wanted or not run.own_mark(recording):
            continue
        if find(run.path, recording.step, recording.first_step) == recording:
            run.move(recording.path, recording.placed_in(run.path / RESUME))
        else:  # it has been made anew since
            run.delete(recording.path)
    for recording in recordings_in(run.path / RESUME):
        if _steps(recording) in wanted:
            run.move(recording.path, recording.placed_in(run.path))


def delete_unneeded(run: RunFolder, progress: Progress) -> None:
    """Delete this run's hidden files that neither its progress nor its latest save needs."""
    saved = last_save(run.path)
    needed = [*progress.closed, *(saved.intervals if saved else [])]
    for recording in recordings_in(run.path / RESUME):
        if _steps(recording) not in needed and run.own_mark(recording):
            run.delete(recording.path)


def resume(run: RunFolder, step: int, files: int, every: int) -> Progress:
    """The progress to carry on from at `step`, in a folder that holds this run or nothing."""
    saved = last_save(run.path)
    is_next = saved and saved.step < step <= saved.step + saved.stride
    if saved and is_next and saved.files <= files and _is_whole(run.path, saved):
        _show(run, saved)
        delete_unneeded(run, saved)
        return replace(saved, files=files, every=every)

    means = [Interval(r.first_step, r.step) for r in run.recordings() if r.first_step is not None]
    chain = latest_chain(means, before=step)
    if saved and (saved.step >= step or saved.files > files):
        went_back = f"training has gone back to step {step}"
        cause = went_back if saved.step >= step else f"files is now {files}, and was {saved.files}"
        staying = [path_of(run.path, interval) for interval in chain]
        for folder in COPIES_BY_STEP:
            staying += [copy.path for copy in recordings_in(run.path / folder) if copy.step < step]
        run.supersede(run.contents(), cause, staying)
        for recording in recordings_in(run.path):  # nothing is on show until the next save
            run.move(recording.path, recording.placed_in(run.path / RESUME))
    elif chain and chain[-1].last < step - 1:
        warnings.warn(
            f"{run.path} has no save of step {step - 1}, so its means lack the steps from "
            f"{chain[-1].last + 1} to there; call save() just before each checkpoint",
            stacklevel=2,
        )
    origin = chain[0].first - 1 if chain else step - 1
    origin = min(origin, saved.origin) if saved else origin
    return Progress(run.run, files, every, origin, step - 1, step, step - 1, closed=chain)


def saves_ahead(folder: Path, progress: Progress) -> dict[Path, Progress]:
    """The abandoned attempts whose latest save a resumed run may yet come to again."""
    ahead = {}
    for attempt in attempts_in(folder):
        saved = last_save(attempt)
        if saved is None or (saved.files, saved.every) != (progress.files, progress.every):
            continue
        if saved.origin < progress.step < saved.step and _is_whole(attempt, saved):
            ahead[attempt] = saved
    return ahead


def fetch(run: RunFolder, attempt: Path, intervals: list[Interval]) -> None:
    """Copy means back from an abandoned attempt."""
    for interval in intervals:
        source = path_of(attempt, interval)
        run.copy(source, Recording(run.path / RESUME / source.name, interval.last, interval.first))


def _is_whole(folder: Path, saved: Progress) -> bool:
    has_means = all(find(folder, one.last, one.first) for one in saved.intervals)
    return has_means and find(folder, saved.step) is not None


def _steps(recording: Recording) -> tuple[int | None, int]:
    return recording.first_step, recording.step
