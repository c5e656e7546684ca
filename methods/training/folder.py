"""The folder of one run, which the Recorder and RunningAverage both write through.

It has one writer. A file appears whole or not at all, and is deleted only if it carries this run's
mark. What an earlier attempt left in the way moves to `superseded/N/`.
"""

import math
import shutil
import uuid
import warnings
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import nn

from ..checkpoints.folders import MODEL_FILES
from ..checkpoints.outputs import manifest_path
from ..checkpoints.state_dicts import State
from ..checkpoints.trainers.recorded import (
    BASELINE_FOLDERS,
    COPIES_BY_STEP,
    FORMAT,
    OTHER_BEST,
    RESUME,
    SUPERSEDED,
)
from ..core.libraries import is_a, unwrapped
from .continuity import distance_to, why_another_run
from .files import NAME, Recording, age_order, file_name, recordings_in, write_marked
from .lock import LOCK_FILE, WriterLock
from .ranks import Ranks, require_readable
from .saved_form import SavedForm, lightning_header

LAST_SAVE = f"{RESUME}/saved.json"
BEING_SUPERSEDED = f"{SUPERSEDED}/.partial"
BEING_WRITTEN = ".next.partial"
BEING_COPIED = ".copy.partial"
BEING_DELETED = ".old.partial"


class RunFolder:
    """A folder, from the first step that one model records into it.

    `write` is for every rank that takes part. The other methods that change files are for the
    leader, through `ranks.on_leader`.
    """

    def __init__(
        self, path: Path, model: nn.Module, step: int, kind: str, every: int, tokenizer: Any
    ) -> None:
        """Take the folder, and set aside what it holds if that is another run.

        Args:
            path: The folder.
            model: The model that trains.
            step: The first step that it has come with.
            kind: What is recorded: "checkpoints" or "means".
            every: The steps between files, for those that don't say.
            tokenizer: Is saved with the model's config, unless it is None.
        """
        require_readable(model)
        self.path = path
        self.ranks = Ranks.of(model)
        self.form = SavedForm()
        self.run = ""  # the id in this run's marks
        self.about: dict[str, Any] = {}
        if is_a(unwrapped(model), "LightningModule") and not self.ranks.is_sharded:
            self.about["lightning"] = lightning_header(unwrapped(model))
        self._kind = kind
        self._model = weakref.ref(unwrapped(model))
        self._lock: WriterLock | None = None
        if self.ranks.is_idle:
            return
        self.ranks.on_leader(self._claim)
        if not self.ranks.all((path / LOCK_FILE).exists() or not self.ranks.is_sharded):
            raise ValueError(f"each rank writes its shards into {path}, so all must share it")
        self.run, self.form = self.ranks.on_leader(lambda: self._settle(model, step, every))
        self.ranks.on_leader(lambda: self._describe(model, tokenizer))

    def _claim(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        self._lock = WriterLock(self.path)
        for scratch in (BEING_WRITTEN, BEING_COPIED, BEING_DELETED):
            _remove(self.path / scratch)
        self._bring_back()

    def _bring_back(self) -> None:
        """Move what is on its way to `superseded/N/` back. After a kill, the next call goes on."""
        scratch = self.path / BEING_SUPERSEDED
        for folder in ("", RESUME, *BASELINE_FOLDERS):
            for path in sorted((scratch / folder).glob("*")):
                place = self.path / folder / path.name
                if path.name not in (RESUME, *BASELINE_FOLDERS) and not place.exists():
                    place.parent.mkdir(exist_ok=True)
                    path.rename(place)
        self.delete(scratch)  # what is left are copies

    def _set_all_aside(self, cause: str) -> None:
        if self.contents() or self.other_bests() or (self.path / MODEL_FILES).is_dir():
            self.supersede(self.other_bests() + self.contents(), cause)
            self.delete(self.path / MODEL_FILES)  # it has been copied

    def _take_turns(self, model: nn.Module, step: int, every: int) -> None:
        """If the model carries on a run that another has displaced, give that the folder back."""
        state = self.form.state(model)
        ours = [recording for recording in self.recordings() if recording.step < step]
        distances = {self.path: distance_to(ours[-1].path, state) if ours else math.inf}
        runs = {recording.mark().get("run") for recording in self.recordings()[-1:]}
        for attempt in attempts_in(self.path):
            theirs = recordings_in(attempt)
            is_earlier = theirs and theirs[-1].step < step
            if is_earlier and theirs[-1].mark().get("run") not in runs:
                is_another = why_another_run(theirs, state, step, self._kind, every)
                distances[attempt] = math.inf if is_another else distance_to(theirs[-1].path, state)
        nearest = min(distances, key=distances.__getitem__)
        if nearest != self.path:
            self._set_all_aside(f"training carries on the run that was in {nearest}")
            copy = shutil.copytree(nearest, self.path / BEING_COPIED)
            copy.rename(self.path / BEING_SUPERSEDED)
            self._bring_back()

    def _settle(self, model: nn.Module, step: int, every: int) -> tuple[str, SavedForm]:
        if attempts_in(self.path):
            self._take_turns(model, step, every)
        recordings = self.recordings()
        cause = "they were left by a run that recorded nothing"
        if recordings:
            recordings[-1].mark()  # it raises for a newer format
            # Whole state dicts have to go on as such.
            form = SavedForm(as_library=(self.path / MODEL_FILES).is_dir())
            cause = why_another_run(recordings, form.state(model), step, self._kind, every)
            if cause is None:
                nearest = [recording for recording in recordings if recording.step < step][-1]
                return nearest.mark().get("run") or uuid.uuid4().hex, form
        self._set_all_aside(cause)
        return uuid.uuid4().hex, SavedForm()

    def _describe(self, model: nn.Module, tokenizer: Any) -> None:
        if self.form.has_files(model) and not (self.path / MODEL_FILES).exists():
            self.form.write_files(model, tokenizer, self.path / BEING_WRITTEN)
            (self.path / BEING_WRITTEN).rename(self.path / MODEL_FILES)

    def is_of(self, model: nn.Module) -> bool:
        """Whether this is the model that took the folder, with or without its wrappers."""
        return isinstance(model, nn.Module) and self._model() is unwrapped(model)

    def require_held(self) -> None:
        """Raise ValueError if a newer writer in this process has taken the folder."""
        if self._lock and self._lock.was_taken_over:
            raise ValueError(
                f"a newer Recorder or RunningAverage has taken {self.path} over; "
                "give each a folder of its own"
            )

    def release(self) -> None:
        """Let another process write here."""
        if self._lock:
            self._lock.release()

    def recordings(self) -> list[Recording]:
        """All that the folder holds, on show or not, oldest first."""
        found = []
        for folder in (*COPIES_BY_STEP, "", RESUME):  # a step's live weights come last
            found += recordings_in(self.path / folder)
        return sorted(found, key=age_order)

    def other_bests(self) -> list[Path]:
        """The copies of best checkpoints that belong to no step of these means."""
        return sorted(self.path.glob(f"{OTHER_BEST}/[!.]*"))

    def contents(self) -> list[Path]:
        """The recordings, and the note of a running average's last save."""
        note = [self.path / LAST_SAVE] if (self.path / LAST_SAVE).exists() else []
        return [recording.path for recording in self.recordings()] + note

    def place_of(self, step: int, first_step: int | None, folder: str = "") -> Recording:
        """Where the weights of a step go, or the mean from `first_step` to it."""
        name = file_name(step, first_step, self.ranks.is_sharded)
        return Recording(self.path / folder / name, step, first_step)

    def own_mark(self, recording: Recording) -> dict[str, Any]:
        """Its mark, if that says that this run wrote it under this name. Otherwise it is empty."""
        mark = recording.mark()
        found = mark.get("run"), mark.get("step"), mark.get("first_step")
        return mark if found == (self.run, recording.step, recording.first_step) else {}

    def write(self, recording: Recording, state: State, spacing: int, **more: Any) -> None:
        """Write a file. The next is due after `spacing` steps, and its mark gets `more`."""
        mark = {"format": FORMAT, "kind": self._kind, "run": self.run, "step": recording.step}
        if recording.first_step is not None:
            mark["first_step"] = recording.first_step
        scratch = self.path / BEING_WRITTEN
        write_marked(state, mark | self.about | {"spacing": spacing} | more, scratch, self.ranks)
        self.ranks.on_leader(lambda: self.move(scratch, recording))

    def move(self, source: Path, place: Recording) -> None:
        """Move a file to its place. What is there is replaced only if it is this run's."""
        if place.path.exists():
            manifest = manifest_path(place.path)
            if manifest.exists() or not self.own_mark(place):
                in_the_way = [path for path in (place.path, manifest) if path.exists()]
                self.supersede(in_the_way, "this run needs that name")
            elif place.path.is_dir():
                self.delete(place.path)
        place.path.parent.mkdir(exist_ok=True)
        source.replace(place.path)

    def copy(self, source: Path, place: Recording) -> None:
        """Like `move`, but the source stays. Other ranks may begin to `write` meanwhile."""
        scratch = self.path / BEING_COPIED
        (shutil.copytree if source.is_dir() else shutil.copyfile)(source, scratch)
        self.move(scratch, place)

    def delete(self, path: Path) -> None:
        """Delete a file or a folder, so that a kill leaves no part of it under its name."""
        if path.is_dir():
            path = path.rename(self.path / BEING_DELETED)
        _remove(path)

    def supersede(self, paths: Sequence[Path], cause: str, staying: Sequence[Path] = ()) -> None:
        """Move files to a new `superseded/N/`, all or none, and say so. `staying` are copied."""
        scratch = self.path / BEING_SUPERSEDED
        copies = [*staying, *self.path.glob(MODEL_FILES)]
        for path in dict.fromkeys([*copies, *paths]):
            place = scratch / path.relative_to(self.path)
            place.parent.mkdir(parents=True, exist_ok=True)
            if path in copies:
                (shutil.copytree if path.is_dir() else shutil.copyfile)(path, place)
            else:
                path.rename(place)
        number = max((int(attempt.name) for attempt in attempts_in(self.path)), default=0) + 1
        attempt = scratch.rename(scratch.with_name(str(number)))
        warnings.warn(f"moved earlier files of {self.path} to {attempt}: {cause}", stacklevel=2)


@contextmanager
def stopping_on_failure(writer: Any) -> Iterator[None]:
    """If the block fails, a Recorder or RunningAverage says so and stops, and training goes on."""
    try:
        yield
    except BaseException as error:
        if not (isinstance(error, Exception) or is_a(error, "CheckpointException")):  # DCP's
            raise
        writer.close()
        writer.has_stopped = True
        warnings.warn(
            f"nothing more goes into {writer.folder}, and training goes on without that: {error}",
            stacklevel=4,
        )


def attempts_in(folder: Path) -> list[Path]:
    """The folders of abandoned attempts, oldest first."""
    numbered = [path for path in (folder / SUPERSEDED).glob("*") if path.name.isdecimal()]
    return sorted(numbered, key=lambda path: int(path.name))


def prepare(folder: Path) -> None:
    """Make a folder to record into. It raises ValueError if a trainer's files could mix in."""
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file, and must be a folder")
    folder.mkdir(parents=True, exist_ok=True)
    for path in folder.glob("step-*.pt"):
        if path.stem.removeprefix("step-").isdigit() and not NAME.fullmatch(path.name):
            raise ValueError(f"{folder} holds checkpoints that no Recorder wrote, as {path.name}")


def whole_step(step: Any) -> int:
    """A step as an int, also from NumPy or torch. It raises ValueError for anything else."""
    try:
        if int(step) == step >= 0:
            return int(step)
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"the step must be a whole number from 0, but is {step!r:.60}")


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
