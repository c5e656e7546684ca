"""Measures a mean of checkpoints, with the user's model and batches or with their command."""

import math
import re
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from ..checkpoints.mean import Mean
from ..checkpoints.scores import is_higher_better
from ..checkpoints.series import Series
from ..checkpoints.state_dicts import STATISTICS
from ..checkpoints.writing import write_copy_for_reading
from ..core.batchnorm import recompute_batchnorm
from ..core.progress import Advance, progress, say
from ..objectives.command import Command
from ..objectives.spec import ObjectiveSpec, Score, find_device
from .loader import ModelLoader
from .sampling import examples_in, mixed, on_device, sample

GRADIENT = 3  # what a gradient costs, in forward passes


class OverBudget(Exception):
    """A method has used all the batches that it was allowed."""


class Meter:
    """Counts the work that is done in the user's model.

    Attributes:
        batches: Forward passes over one batch, so far.
        seconds: The time that they took.
        limit: Work that would take `batches` beyond this raises `OverBudget`.
    """

    def __init__(self) -> None:
        self.batches, self.seconds, self.limit = 0, 0.0, math.inf
        self._advance: Advance | None = None
        self._is_running = False

    @contextmanager
    def showing(self, what: str, batches: float | None = None) -> Iterator[None]:
        """Show the progress of the block's work."""
        outer = self._advance
        with progress(what, batches) as self._advance:
            try:
                yield
            finally:
                self._advance = outer

    @contextmanager
    def spending(self, batches: int) -> Iterator[None]:
        """Count the block as that many batches. Work within other work counts once."""
        if self._is_running:
            yield
            return
        if self.batches + batches > self.limit:
            raise OverBudget
        started, self._is_running = time.perf_counter(), True
        try:
            yield
        finally:
            self._is_running = False
            self.seconds += time.perf_counter() - started
            self.batches += batches
        if self._advance:
            self._advance(batches)


class Evaluator:
    """What measures means. `values` is required, and the other hooks are optional.

    Attributes:
        validation: The batches to choose on.
        held_out: The batches to report on. Until `hold_out`, they may be the same.
        measure: What the values are called.
        sign: 1 if a lower value is better, and -1 if a higher one is.
        meter: Counts the work.
    """

    validation: list[Any]
    held_out: list[Any]
    measure: str
    sign: int
    meter: Meter

    def values(self, mean: Mean, batches: Sequence[Any]) -> np.ndarray:
        """The value of a model on each batch."""
        raise NotImplementedError

    def sizes(self, batches: Sequence[Any]) -> np.ndarray:
        """How much each batch counts."""
        return np.ones(len(batches))

    def hold_out(self) -> None:
        """Make sure that the held-out batches are none of those that choose."""

    def inspect(self, last: Mean, strict: bool) -> None:
        """Let the objective check its data against the last checkpoint."""

    def require_sensitive(self, last: Mean) -> None:
        """Different weights gave the same values. Raise ValueError if all weights would."""

    def mean(self, values: np.ndarray, batches: Sequence[Any]) -> float:
        """The mean of the batches' values, by their sizes."""
        return float(np.average(values, weights=self.sizes(batches)))


class ModelEvaluator(Evaluator):
    """Measures with a model and batches. A score, if there is one, judges in the loss's place.

    Attributes:
        loader: Holds the copy of the model.
        fitting: The batches that selectors fit on, and that BatchNorm is recomputed on.
        changing: The names of all that can differ between two means of the raw weights.
    """

    def __init__(self, spec: ObjectiveSpec, series: Series, seed: int) -> None:
        assert spec.model is not None
        self.spec, self.series, self.seed, self.meter = spec, series, seed, Meter()
        self.device = find_device(spec.device)
        self.loader = ModelLoader(spec.model, series, self.device)
        self.sign = -1 if spec.score and spec.higher_is_better else 1
        name = getattr(spec.score, "__name__", "") if spec.score else "loss"
        self.measure = name if name.isidentifier() else "score"
        self._rng = np.random.default_rng(seed)
        self._draw_batches()
        self._loaded: Mean | None = None
        self._frozen_are_loaded = False  # the tensors that never change in `series`

        moved = series.moved & self.loader.keys.keys()
        factors = {name for layer in series.newest.lora_layers for name in (layer.down, layer.up)}
        self.changing = moved | self.loader.pieces.keys() | (factors & self.loader.keys.keys())

    def _draw_batches(self) -> None:
        drawn: dict[int, list[Any]] = {}
        self._seeds: dict[int, int] = {}
        for name in ("batches", "validation", "held_out"):
            given = getattr(self.spec, name)
            if given is not None and id(given) not in drawn:
                some = sample(given, self.spec.max_batches, self._rng)
                drawn[id(given)] = some.batches
                self._seeds |= {id(b): int(self._rng.integers(2**31)) for b in some.batches}
                if len(some.batches) < some.found or not self.spec.sources:
                    say(f"{name}: {some}")
        self.fitting = drawn[id(self.spec.batches)]
        self.validation = drawn.get(id(self.spec.validation), self.fitting)
        self.held_out = drawn.get(id(self.spec.held_out), self.validation)

    def hold_out(self) -> None:
        if self.held_out is self.validation:
            half, was_all = len(self.validation) // 2, self.validation is self.fitting
            self.validation, self.held_out = self.validation[:half], self.validation[half:]
            if was_all:
                self.fitting = self.validation
        if self.held_out is self.fitting:
            raise ValueError(
                "held_out must not be the same as batches, on which methods are fitted"
            )
        if not self.validation or len(self.held_out) < 2:
            raise ValueError("comparing needs at least 3 batches: one to choose on, two to report")

    def sizes(self, batches: Sequence[Any]) -> np.ndarray:
        size = self.spec.batch_weight or examples_in
        return np.array([float(size(batch)) for batch in batches])

    def load(self, mean: Mean) -> None:
        """Put a mean into the model, but for the tensors that are there already."""
        if mean is self._loaded:
            return
        mean.series.require_unchanged()
        is_of_the_series = mean.series is self.series
        names = self.changing | {n for n in self.series.shapes if n.endswith(STATISTICS)}
        if not (is_of_the_series and self._frozen_are_loaded):
            names = self.loader.keys.keys() | self.loader.pieces.keys()
        self._loaded = None
        self.loader.load(mean.tensors(names, reused=self.loader.tensors))
        self._loaded, self._frozen_are_loaded = mean, is_of_the_series

    def release(self) -> None:
        """Note that a selector has changed the model."""
        self._loaded = None

    def call(self, function: Score, model: nn.Module, batch: Any) -> Any:
        """Run the user's loss or score on one batch, and count that."""
        with self.meter.spending(1):
            value = function(model, on_device(batch, self.device))
            if self.device and self.device.type != "cpu":
                torch.accelerator.synchronize(self.device)
            return value

    def values(self, mean: Mean, batches: Sequence[Any]) -> np.ndarray:
        self.load(mean)
        return self._values_of_model(batches)

    @torch.no_grad()
    def _values_of_model(self, batches: Sequence[Any]) -> np.ndarray:
        criterion, values = self.spec.score or self.spec.loss, []
        assert criterion is not None
        for batch in batches:
            with self._same_noise(batch):
                values.append(float(self.call(criterion, self.loader.model, batch)))
        return np.array(values)

    @contextmanager
    def _same_noise(self, batch: Any) -> Iterator[None]:
        """A loss that draws noise, as a diffusion model's does, draws the same for every model."""
        seed = self._seeds.get(id(batch), self.seed)
        gpus = {t.device for t in self.loader.tensors.values() if t.is_cuda}
        with torch.random.fork_rng(devices=gpus, device_type="cuda"):
            torch.default_generator.manual_seed(seed)
            for gpu in gpus:
                torch.cuda.default_generators[gpu.index].manual_seed(seed)
            yield

    @cached_property
    def mixed_fitting(self) -> list[Any]:
        """The examples of `fitting` in batches that suit BatchNorm, however they were sorted."""
        return mixed(self.fitting, np.random.default_rng(self.seed))

    def recompute_batchnorm(self, mean: Mean, names: Iterable[str], most: int | None) -> None:
        """Measure the statistics among `names` anew for a mean, on at most `most` batches."""
        forward, layers = (
            self.spec.loss or self.spec.score,
            self.loader.batchnorm_layers(set(names)),
        )
        if not layers:
            return
        assert forward is not None
        self.load(mean)
        batches = self.mixed_fitting[:most]
        with self._same_noise(None), self.meter.showing("BatchNorm, batches", len(batches)):
            recompute_batchnorm(
                self.loader.model,
                batches,
                lambda model, batch: self.call(forward, model, batch),
                layers,
            )
        mean.give(self.loader.statistics())
        mean.is_altered = True

    @torch.no_grad()
    def inspect(self, last: Mean, strict: bool) -> None:
        def counted() -> Iterator[Any]:
            for batch in self.validation:
                with self.meter.spending(1):
                    yield on_device(batch, self.device)

        if self.spec.inspect:
            self.load(last)
            batches = counted()
            self.spec.inspect(self.loader.model, batches, strict)
            batches.close()  # pyright: ignore[reportAttributeAccessIssue]

    @torch.no_grad()
    def require_sensitive(self, last: Mean) -> None:
        before = self.values(last, self.validation)
        generator = torch.Generator().manual_seed(self.seed)
        for tensor in self.loader.tensors.values():
            if isinstance(tensor, nn.Parameter) and tensor.is_floating_point():
                tensor.copy_(torch.randn(tensor.shape, generator=generator))
        self._loaded, self._frozen_are_loaded = None, False
        if np.array_equal(before, self._values_of_model(self.validation)):
            raise ValueError(
                f"the {self.measure} is the same on every batch whatever the weights are; it must "
                "use the model that it is given as its first argument"
            )


class CommandEvaluator(Evaluator):
    """Measures by running a command on a file. Each command stands for one batch."""

    def __init__(self, spec: ObjectiveSpec) -> None:
        assert spec.command is not None
        self.validation = [Command(spec.command)]
        self.held_out = (
            [Command(spec.held_out_command)] if spec.held_out_command else self.validation
        )
        self.measure, self.meter = "score", Meter()
        self.sign = -1 if spec.higher_is_better else 1
        self._was_told = spec.higher_is_better is not None

    def hold_out(self) -> None:
        if self.held_out is self.validation:
            self.held_out = []

    def values(self, mean: Mean, batches: Sequence[Any]) -> np.ndarray:
        mean.series.require_unchanged()
        scores = []
        with tempfile.TemporaryDirectory(prefix="sewa-") as folder:
            path = write_copy_for_reading(mean, Path(folder))
            for command in batches:
                with self.meter.spending(1):
                    score, line = command.score(path)
                self._require_direction(line.replace(str(path), ""))
                scores.append(score)
        return np.array(scores)

    def _require_direction(self, line: str) -> None:
        """A forgotten flag would make the worst model win."""
        words = re.findall(r"[A-Za-z][\w-]*", line)
        if not self._was_told and words and is_higher_better(words[-1]):
            raise ValueError(
                f"the command printed {line.strip()!r}, for which more may be better; pass "
                "--higher-is-better or --lower-is-better"
            )
