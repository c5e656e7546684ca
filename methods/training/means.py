"""A run's interval means: the open one in memory, and the closed ones on disk."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from ..checkpoints.series import over_intervals
from ..checkpoints.state_dicts import State, tensors_of
from ..checkpoints.trainers.recorded import RESUME
from ..core.batchnorm import batchnorm_layers
from ..power_ema import PowerEMA
from . import store
from .accumulator import Accumulator, are_finite
from .continuity import has_values
from .files import Recording, open_tensors, read_shard
from .folder import RunFolder
from .intervals import Interval, due_length, interval_to_merge
from .ranks import local, memory_of
from .schedule_free import evaluated_point


class Means:
    """The means of one model's run.

    Attributes:
        accumulator: The mean of the open interval.
        frozen_batchnorm: The ids of the BatchNorm layers that were in eval mode at every update.
    """

    def __init__(
        self,
        run: RunFolder,
        model: nn.Module,
        step: int,
        files: int,
        every: int,
        device: torch.device | None,
    ) -> None:
        self.run = run
        self.accumulator = Accumulator(device)
        self.progress = store.Progress(run.run, files, every, step - 1, step - 1, step, step - 1)
        self._saved_step: int | None = None
        self._ahead: dict[Path, store.Progress] = {}
        self.frozen_batchnorm = {id(layer) for layer in batchnorm_layers(model)}
        if run.ranks.is_idle:
            return
        self._keys = run.form.keys(model)
        self._take_up(run.ranks.on_leader(lambda: store.resume(run, step, files, every)), model)
        self._ahead = run.ranks.on_leader(lambda: store.saves_ahead(run.path, self.progress))
        if self._ahead and not self.progress.closed:  # the files that it adopts carry that id
            run.run = self.progress.run = list(self._ahead.values())[-1].run

    def _state(self, model: nn.Module) -> State:
        return self.run.form.bare_state(model)

    def _take_up(self, progress: store.Progress, model: nn.Module) -> None:
        self.progress = progress
        state = self._state(model)
        self.accumulator.include(progress.names, state)
        self.accumulator.follow(model, state)
        if progress.open.length:
            self.accumulator.add_file(store.path_of(self.run.path, progress.open), state, 1)

    def update(self, model: nn.Module, step: int, optimizers: Callable[[], list[Any]]) -> None:
        """Take in a step that is later than any before. `optimizers` gives those to switch."""
        progress = self.progress
        progress.stride = max(progress.stride, step - progress.step)
        progress.step = step
        if self.frozen_batchnorm:
            self.frozen_batchnorm -= {id(one) for one in batchnorm_layers(model) if one.training}
        if self.run.ranks.is_idle:
            return
        if step // progress.every > progress.sampled // progress.every:
            with evaluated_point(optimizers()):
                self._sample(model, step)
        for attempt, saved in self._ahead.items():
            if (saved.step, saved.run) == (step, self.run.run):
                with evaluated_point(optimizers()):
                    self._adopt_if_repeated(model, attempt, saved)

    def _sample(self, model: nn.Module, step: int) -> None:
        """Add the weights to the open mean, counted once for each step since the last sample."""
        progress = self.progress
        state = self._state(model)
        self.accumulator.follow(model, state)
        if not self._are_finite(state):
            return
        for names in self.run.ranks.gather(self.accumulator.moved_by_hand(state)):
            self.accumulator.include(names, state)
        self.accumulator.add(state, (step - progress.sampled) / (step - progress.opened + 1))
        progress.sampled = step
        if progress.open.length >= due_length(step - progress.origin):
            self._write_mean(progress.open, state)
            progress.closed = progress.intervals
            progress.opened = step + 1
            progress.closed = self._thinned(progress.closed, state)
            self.run.ranks.on_leader(lambda: store.delete_unneeded(self.run, progress))

    def _are_finite(self, state: State) -> bool:
        names = self.accumulator.means.keys() & state.keys()
        return self.run.ranks.all(are_finite(state[name] for name in names))

    def _thinned(self, intervals: list[Interval], state: State) -> list[Interval]:
        """At most `files` of them. Joining two overwrites the accumulator."""
        intervals = list(intervals)
        while len(intervals) > self.progress.files:
            position = interval_to_merge(intervals, self.progress.origin)
            if position == 0:
                del intervals[0]
                continue
            older, newer = intervals[position - 1 : position + 1]
            share = newer.length / (older.length + newer.length)
            self.accumulator.add_file(store.path_of(self.run.path, older), state, 1)
            self.accumulator.add_file(store.path_of(self.run.path, newer), state, share)
            joined = Interval(older.first, newer.last)
            self._write_mean(joined, state)
            intervals[position - 1 : position + 1] = [joined]
        return intervals

    def _write_mean(self, interval: Interval, state: State) -> None:
        place = self.run.place_of(interval.last, interval.first, RESUME)
        self.write(self.accumulator.as_state(state), place)

    def write(self, state: State, recording: Recording) -> None:
        """Write a state of this model, under the names that its library loads."""
        progress = self.progress
        spacing = round(due_length(recording.step - progress.origin))
        spacing += max(progress.every, progress.stride)
        loadable: Any = OrderedDict((self._keys.get(n, n), value) for n, value in state.items())
        loadable._metadata = getattr(state, "_metadata", {})
        self.run.write(recording, loadable, spacing)

    def save(self, model: nn.Module) -> bool:
        """Write the live weights and the open mean, and show them. Return False for NaN."""
        progress = self.progress
        if self._saved_step == progress.step:
            return True
        state = self._state(model)
        if not self._are_finite(state):
            return False
        self.write(state, self.run.place_of(progress.step, None, RESUME))
        if progress.open.length:
            self._write_mean(progress.open, state)
        progress.shown = self._thinned(progress.intervals, state)
        if progress.open.length and len(progress.intervals) > progress.files:
            self.accumulator.add_file(store.path_of(self.run.path, progress.open), state, 1)
        progress.names = list(self.accumulator.means)
        self.run.ranks.on_leader(lambda: store.commit(self.run, progress))
        self._saved_step = progress.step
        return True

    def _adopt_if_repeated(self, model: nn.Module, attempt: Path, saved: store.Progress) -> None:
        """Take an abandoned save's means, if training has come to its very weights again.

        That is so when a kill fell between our save and the trainer's own checkpoint.
        """
        last = store.find(attempt, saved.step)
        assert last is not None
        live = tensors_of(self._state(model))
        trained = {memory_of(parameter) for parameter in model.parameters()}
        names = [name for name, tensor in live.items() if memory_of(tensor) in trained]
        if self.run.ranks.all(has_values(last.path, live, names)):
            self.run.ranks.on_leader(lambda: store.fetch(self.run, attempt, saved.intervals))
            self._take_up(replace(saved), model)

    def load_average(self, state: State, rule: PowerEMA) -> None:
        """Write the average over the live weights, which count since the last sample."""
        progress = self.progress
        if not progress.intervals:
            return
        ends = [interval.last for interval in progress.intervals] + [progress.step]
        first_step = progress.intervals[0].first
        coefficients = over_intervals(rule.coefficients_at, first_step, np.array(ends, float))
        *shares, live_share = coefficients.tolist()
        files = [
            (share, open_tensors(store.path_of(self.run.path, interval)))
            for share, interval in zip(shares, progress.closed, strict=False)
            if share
        ]
        for name, mean in self.accumulator.means.items():
            weights = local(state[name])
            average = weights.to(mean, copy=True).nan_to_num_()
            total = live_share
            for share, stored in files:
                total += share
                average.lerp_(read_shard(stored[name], state[name]).to(mean), share / total)
            if progress.open.length:
                average.lerp_(mean, shares[-1])
            weights.copy_(average)
