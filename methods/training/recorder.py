"""Keeps the last k checkpoints of any training loop on disk."""

from collections import deque
from pathlib import Path
from typing import Any

from torch import nn

from .accumulator import are_finite
from .continuity import CHECKPOINTS
from .files import Recording, recordings_in
from .folder import RunFolder, prepare, stopping_on_failure, whole_step
from .schedule_free import evaluated_point, schedule_free_optimizers, watch_if_needed


class Recorder:
    """Call `record(model, step)` after each optimizer step, and later `compare(folder, ..)`.

    A new Recorder on the same folder carries on if it is given the same run. Another run's files,
    and those beyond the step that training has gone back to, move to `superseded/N/`.

    Args:
        folder: Where the checkpoints go.
        k: How many to keep. Those that were recorded under a larger k stay as well.
        every: Only steps that are multiples of this are recorded.
        start: Earlier steps aren't recorded.
        optimizer: As for `RunningAverage`, whose `has_stopped` it has too.
    """

    def __init__(
        self,
        folder: str | Path,
        k: int = 1000,
        every: int = 1,
        start: int = 0,
        optimizer: Any = None,
    ) -> None:
        if k < 1 or every < 1:
            raise ValueError(f"k and every must be at least 1, but are {k} and {every}")
        self.folder = Path(folder)
        self.k = k
        self.every = every
        self.start = start
        self.optimizer = optimizer
        self.has_stopped = False
        watch_if_needed(optimizer)
        prepare(self.folder)
        self._run: RunFolder | None = None
        self._step = 0  # of the latest call
        self._window: deque[Recording] = deque()  # the files that have yet to rotate out

    def __getstate__(self) -> dict[str, Any]:
        # A copy has to take the folder for itself.
        return vars(self) | {"_run": None, "optimizer": None}

    @property
    def steps(self) -> list[int]:
        """The steps of the checkpoints in the folder, oldest first."""
        return [recording.step for recording in recordings_in(self.folder)]

    @property
    def paths(self) -> list[Path]:
        """The checkpoints in the folder, oldest first."""
        return [recording.path for recording in recordings_in(self.folder)]

    def record(self, model: nn.Module, step: int, tokenizer: Any = None) -> None:
        """Save the weights if this step is due, and delete the checkpoint that then rotates out.

        The arguments are those of `RunningAverage.update`. A sharded model needs a call on every
        rank.
        """
        step = whole_step(step)
        if self.has_stopped:
            return
        if self._run:
            self._run.require_held()
        if self._run is None or step < self._step or not self._run.is_of(model):
            self._run = self._begin(model, step, tokenizer)
        self._step = step
        if self._run.ranks.is_idle or step < self.start or step % self.every:
            return
        optimizers = schedule_free_optimizers(model, self.optimizer)
        with stopping_on_failure(self), evaluated_point(optimizers):
            if self._run.ranks.all(are_finite(p for p in model.parameters() if p.requires_grad)):
                self._write(self._run, model, step)

    def _write(self, run: RunFolder, model: nn.Module, step: int) -> None:
        if self._window and self._window[-1].step == step:
            self._window.pop()
        spacing = max(self.every, step - self._window[-1].step if self._window else 0)
        new = run.place_of(step, None)
        run.write(new, run.form.state(model), int(spacing), k=int(self.k))
        self._window.append(new)
        leaving = [self._window.popleft() for _ in range(len(self._window) - self.k)]
        run.ranks.on_leader(lambda: self._rotate_out(run, leaving))

    def close(self) -> None:
        """Let another process record into the folder, which it otherwise can once this one ends."""
        if self._run:
            self._run.release()
        self._run = None

    def _begin(self, model: nn.Module, step: int, tokenizer: Any) -> RunFolder:
        self.close()
        watch_if_needed(self.optimizer)
        run = RunFolder(self.folder, model, step, CHECKPOINTS, self.every, tokenizer)

        def carry_on() -> list[Recording]:
            beyond = [found.path for found in run.recordings() if found.step >= step]
            if beyond:
                run.supersede(beyond, f"training has gone back to step {step}")
            return run.recordings()

        self._window = deque(() if run.ranks.is_idle else run.ranks.on_leader(carry_on))
        return run

    def _rotate_out(self, run: RunFolder, leaving: list[Recording]) -> None:
        for recording in leaving:
            mark = run.own_mark(recording)
            if mark and mark["k"] <= self.k:
                run.delete(recording.path)
