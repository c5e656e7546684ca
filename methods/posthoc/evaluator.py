"""Measures a mean of checkpoints, with the user's model and batches or with their command."""

import math
import time
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from ..checkpoints.mean import Mean
from ..checkpoints.outputs import temporary_folder
from ..checkpoints.scores import is_higher_better
from ..checkpoints.series import Series
from ..checkpoints.state_dicts import STATISTICS
from ..checkpoints.writing import write_copy_for_reading
from ..core.batchnorm import recompute_batchnorm
from ..core.blocks import BLOCKS, halves, in_blocks
from ..core.copies import private_copy
from ..core.progress import Advance, progress, say
from ..objectives.command import Command, Reading
from ..objectives.spec import BUILT_BY_US, ObjectiveSpec, Score, find_device
from .loader import ModelLoader
from .sampling import examples_in, mixed, on_device, pieces_of, sample, spread

GRADIENT = 3  # what a gradient costs, in forward passes
FEWEST_BATCHES = 3  # one to choose on, and two to test on
SAME_VALUE = 0.02  # a batch is cut up only if its pieces give its value to within this share
NOISY_RUNS = 4  # of a command whose single score varies, for the winner and each baseline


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
        self.batches = 0
        self.seconds = 0.0
        self.limit = math.inf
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
        started = time.perf_counter()
        self._is_running = True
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
        blocks: After `hold_out`, the block of each held-out batch, which is a sample of the test.
        measure: What the values are called.
        sign: 1 if a lower value is better, and -1 if a higher one is.
    """

    validation: list[Any]
    held_out: list[Any]
    blocks: np.ndarray
    measure: str
    sign: int
    meter: Meter

    def values(self, mean: Mean, batches: Sequence[Any]) -> np.ndarray:
        """The value of a model on each batch."""
        raise NotImplementedError

    def sizes(self, batches: Sequence[Any]) -> np.ndarray:
        """How much each batch counts."""
        return np.ones(len(batches))

    def hold_out(self, last: Mean) -> None:
        """Make sure that the held-out batches are none of those that choose, and set `blocks`."""
        raise NotImplementedError

    def _test_on(self, blocks: list[list[Any]]) -> None:
        self.held_out = [batch for block in blocks for batch in block]
        self.blocks = np.repeat(np.arange(len(blocks)), [len(block) for block in blocks])

    def passes(self, batches: int) -> float:
        """What scoring that many batches has cost, in the unit of the budget."""
        return batches / len(self.validation)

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
        fitting: The batches that selectors fit on, and that BatchNorm is recomputed on.
        changing: The names of all that can differ between two means of the raw weights.
    """

    def __init__(self, spec: ObjectiveSpec, series: Series, seed: int) -> None:
        assert spec.model is not None
        self.spec = spec
        self.series = series
        self.seed = seed
        self.meter = Meter()
        self.device = find_device(spec.device)
        model = spec.model if spec.model in BUILT_BY_US else private_copy(spec.model)
        self.loader = ModelLoader(model, series, self.device)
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
                drawn[id(given)] = spread(some.batches, self._rng)
                self._give_seeds(some.batches)
                if len(some.batches) < some.found or not self.spec.sources:
                    say(f"{name}: {some}")
                self._last_drawn = some.batches  # those that a test takes, in the data's order
        self.fitting = drawn[id(self.spec.batches)]
        self.validation = drawn.get(id(self.spec.validation), self.fitting)
        self.held_out = drawn.get(id(self.spec.held_out), self.validation)
        self._batch_size = max(map(examples_in, self.fitting))

    def _give_seeds(self, batches: list[Any]) -> None:
        self._seeds |= {id(batch): int(self._rng.integers(2**31)) for batch in batches}

    def hold_out(self, last: Mean) -> None:
        if self.held_out is self.validation:
            choosing, blocks = halves(self._cut_up(self._last_drawn, BLOCKS, last), self._rng)
            was_all = self.validation is self.fitting
            self.validation = spread(choosing, self._rng)
            if was_all:
                self.fitting = self.validation
        elif self.held_out is self.fitting:
            raise ValueError("held_out must not be the same as batches, which methods fit on")
        else:
            blocks = in_blocks(self._cut_up(self._last_drawn, BLOCKS // 2, last), BLOCKS // 2)
        self._test_on(blocks)
        if not self.validation or len(blocks) < 2:
            raise ValueError(
                f"comparing needs at least {FEWEST_BATCHES} batches: one to choose on, two to test"
            )

    def _cut_up(self, batches: list[Any], wanted: int, last: Mean) -> list[Any]:
        """Make `wanted` batches of fewer, unless the measure depends on what shares a batch."""
        pieces = [pieces_of(batch, math.ceil(wanted / len(batches))) for batch in batches]
        if len(pieces[0]) == 1:
            return batches
        (whole,) = self.values(last, batches[:1])
        try:
            in_pieces = self.mean(self.values(last, pieces[0]), pieces[0])
        except Exception:  # the user's loss may need batches of its own size
            return batches
        if not math.isclose(whole, in_pieces, rel_tol=SAME_VALUE, abs_tol=1e-9):
            return batches
        smaller = [piece for some in pieces for piece in some]
        self._give_seeds(smaller)
        return smaller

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
        self._loaded = mean
        self._frozen_are_loaded = is_of_the_series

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
        criterion = self.spec.score_function or self.spec.loss
        values = []
        assert criterion is not None
        for batch in batches:
            with self._same_noise(batch):
                values.append(float(self.call(criterion, self.loader.model, batch)))
        return np.array(values)

    @contextmanager
    def _same_noise(self, batch: Any) -> Iterator[None]:
        """A loss that draws noise, as a diffusion model's does, draws the same for every model."""
        seed = self._seeds.get(id(batch), self.seed)
        devices = {tensor.device for tensor in self.loader.tensors.values() if not tensor.is_cpu}
        kind = next((device.type for device in devices), "cuda")
        with torch.random.fork_rng(devices=devices, device_type=kind):
            torch.default_generator.manual_seed(seed)
            for device in devices:
                if kind == "cuda":  # its `manual_seed` is for the current GPU alone
                    torch.cuda.default_generators[device.index].manual_seed(seed)
                else:
                    torch.get_device_module(device).manual_seed(seed)
            yield

    @cached_property
    def mixed_fitting(self) -> list[Any]:
        """The examples of `fitting` in batches that suit BatchNorm, however they were sorted."""
        return self.mixed(self.fitting)

    def mixed(self, batches: list[Any]) -> list[Any]:
        """Deal the examples of some batches out afresh, in batches of the user's size."""
        return mixed(batches, self._batch_size, np.random.default_rng(self.seed))

    def recompute_batchnorm(self, mean: Mean, names: Iterable[str], most: int | None) -> None:
        """Measure the statistics among `names` anew for a mean, on at most `most` batches."""
        forward = self.spec.loss or self.spec.score_function
        layers = self.loader.batchnorm_layers(set(names))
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
        self._loaded = None
        self._frozen_are_loaded = False
        if np.array_equal(before, self._values_of_model(self.validation)):
            raise ValueError(
                f"the {self.measure} is the same on every batch whatever the weights are; it must "
                "use the model that it is given as its first argument"
            )


class Printed(NamedTuple):
    """What stands for a batch of a command: one of the scores of one of its runs."""

    command: Command
    repeat: int
    position: int | None  # None stands for the mean of all


class CommandEvaluator(Evaluator):
    """Measures by running a command on a file. Its direction is known after its first run."""

    def __init__(self, spec: ObjectiveSpec, seed: int) -> None:
        assert spec.command is not None
        self.spec = spec
        self.meter = Meter()
        self.measure = spec.score if isinstance(spec.score, str) else "score"
        self.validation = [Printed(Command(spec.command), 0, None)]
        self.held_out = self.validation
        if spec.held_out_command:
            self.held_out = [Printed(Command(spec.held_out_command), 0, None)]
        self._rng = np.random.default_rng(seed)
        self._counts: dict[Command, int] = {}
        self._scores: weakref.WeakKeyDictionary[Mean, dict] = weakref.WeakKeyDictionary()

    def hold_out(self, last: Mean) -> None:
        (choosing,), (testing,) = self.validation, self.held_out
        examples = self._examples(last, testing)
        if testing is not choosing:
            self._test_on(in_blocks(examples, BLOCKS // 2))
        elif len(examples) > 1:
            self.validation, blocks = halves(examples, self._rng)
            self._test_on(blocks)
        else:  # the best of several noisy scores is lucky, so fresh runs decide
            first, second = self.values(last, [choosing, choosing._replace(repeat=1)])
            runs = 1 if first == second else NOISY_RUNS
            self._test_on([[choosing._replace(repeat=repeat + 1)] for repeat in range(runs)])

    def _examples(self, last: Mean, whole: Printed) -> list[Printed]:
        count = len(self._run(last, whole))
        if count < FEWEST_BATCHES:
            return [whole]
        return [whole._replace(position=position) for position in range(count)]

    def passes(self, batches: int) -> float:
        return self.meter.batches

    def values(self, mean: Mean, batches: Sequence[Any]) -> np.ndarray:
        values = []
        for batch in batches:
            scores = self._run(mean, batch)
            values.append(np.mean(scores) if batch.position is None else scores[batch.position])
        return np.array(values)

    def _run(self, mean: Mean, batch: Printed) -> list[float]:
        known = self._scores.setdefault(mean, {})
        if (batch.command, batch.repeat) not in known:
            mean.series.require_unchanged()
            name = self.spec.score if isinstance(self.spec.score, str) else None
            with temporary_folder() as folder:
                path = write_copy_for_reading(mean, folder)
                with self.meter.spending(1):
                    reading = batch.command.score(path, name)
            self._check(batch.command, reading)
            known[batch.command, batch.repeat] = reading.scores
        return known[batch.command, batch.repeat]

    def _check(self, command: Command, reading: Reading) -> None:
        count = len(reading.scores)
        if not self._counts:
            is_higher = self.spec.higher_is_better
            is_higher = is_higher_better(reading.name) if is_higher is None else is_higher
            if is_higher is None:
                raise ValueError(
                    f"the command printed {reading.line[:200]!r}, which doesn't say whether more "
                    "is better; pass --higher-is-better or --lower-is-better"
                )
            self.sign = -1 if is_higher else 1
        if command not in self._counts:
            taken = f"{reading.scores[0]:g}" if count == 1 else f"{count:,} scores"
            way = "Higher" if self.sign < 0 else "Lower"
            say(f"read {taken} from the line {reading.line[:100]!r}. {way} is better.")
        if self._counts.setdefault(command, count) != count:
            raise ValueError(
                f"`{command.text}` printed {self._counts[command]} scores, and then {count}; it "
                "must score the same examples for every model, in the same order"
            )

    def require_sensitive(self, last: Mean) -> None:
        if last.series.moved:
            raise ValueError(
                "the command gave every model the same score; it must load the path that stands "
                "for {}, and print that model's score on its last line"
            )
