"""The checkpoints that an average is taken over, each checked against the newest."""

import copy
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..core.progress import progress
from .checkpoint import Checkpoint
from .consistency import differ, model_difference, why_not_one_run
from .digests import Digests
from .listing import Input
from .ordering import Baseline, Order, baselines_of, steps_along
from .sources import Source
from .tensors import LazyTensor, all_finite, is_averaged, same_values
from .torch_state import is_extra_state
from .trainers.recorded import SIDE_FOLDERS

Inputs = Sequence[Input] | str | Path
SMALL_POOL = 2**28  # bytes of checkpoints that are worth keeping in memory
MOST_NAMED = 6
# transformers reads the LayerNorms of BERT's own files under other names than it writes.
OLDER_NAMES = {"LayerNorm.gamma": "LayerNorm.weight", "LayerNorm.beta": "LayerNorm.bias"}


class Series:
    """Checkpoints of one model, oldest first. Each is opened when it is first needed.

    Attributes:
        steps: When each was saved. Where that isn't known, they count from 1.
        unit: What `steps` count: "step", "epoch", or "checkpoint" for their positions.
        skipped: How many older checkpoints were given, and aren't among `sources`.
        order: All that the inputs held, in their order.
        paths: All that is on disk of the inputs, which no output may replace.
        baselines: The models that the user has, of which the last checkpoint is the first.
        template: The checkpoint whose form an average takes, which is the newest.
        weight_set: The set of weights that is read. It is empty for the trained ones.
        has_base: Whether the first is the base of the others, and may lack some of their tensors.
        digests: If set, files are hashed as they are read.
    """

    def __init__(self, order: Order, at_steps: Sequence[float] | None = None) -> None:
        if not order.sources:
            raise ValueError("there are no checkpoints to average")
        self.order = order
        self.sources = order.sources
        self.steps, self.unit = steps_along(self.sources, at_steps)
        self.baselines: list[Baseline] = baselines_of(order)
        self.paths = order.paths + [b.source.path for b in self.baselines[1:] if b.source.path]
        self.template = self.sources[-1]
        self.skipped = 0
        self.weight_set = ""
        self.has_base = False
        self.digests: Digests | None = None
        self._checked: set[Source] = set()
        self._stacks: dict[str, tuple[Tensor, Tensor]] = {}

    def why_not_one_run(self, used: Sequence[int] = ()) -> str | None:
        """Give a reason to doubt that these are one run, of which `used` get a weight."""
        for index in {*used, *range(len(self))[-2:]}:
            self.checkpoint(index)
        return why_not_one_run(self.sources, self.steps, used, self.order.is_given)

    @property
    def first_steps(self) -> np.ndarray | None:
        """Where each interval starts, if these are means of intervals and then the last iterate."""
        *means, last = (source.facts for source in self.sources)
        starts = [mean.first_step for mean in means if mean.step is not None]
        if not starts or None in starts or len(starts) < len(means) or last.first_step is not None:
            return None
        return np.array(starts)

    def by_length(self, coefficients: np.ndarray) -> np.ndarray:
        """Coefficients that count files, made to count steps where the files are interval means.

        The last iterate stands for the steps since the last mean, which may be none. It also keeps
        what it was given beyond its neighbour's share, as in a blend.
        """
        first_steps = self.first_steps
        if first_steps is None or self.unit != "step" or coefficients.min() < 0:
            return coefficients
        lengths = np.append(self.steps[:-1] - first_steps + 1, self.steps[-1] - self.steps[-2])
        own = np.zeros(len(self))
        own[-1] = max(0, coefficients[-1] - coefficients[-2])
        shared = (coefficients - own) * lengths
        if not shared.any():
            return coefficients
        return own + shared * (coefficients - own).sum() / shared.sum()

    def last(self, k: int) -> "Series":
        """The newest k of them."""
        if not 1 <= k <= len(self):
            raise ValueError(f"k = {k} must be between 1 and the {len(self)} checkpoints given")
        series = self._of(self.sources[-k:], self.steps[-k:])
        series.skipped = self.skipped + len(self) - k
        return series

    def only(self, source: Source) -> "Series":
        """A baseline that is none of these checkpoints, to be written in the newest's form."""
        series = self._of([source], np.array([source.facts.step or 0.0]))
        series.skipped = 0
        series.has_base = False
        return series

    def _of(self, sources: list[Source], steps: np.ndarray) -> "Series":
        series = self.reading(self.weight_set)
        series.sources = sources
        series.steps = steps
        series._stacks = {}
        return series

    def reading(self, weight_set: str) -> "Series":
        """The same checkpoints, read from one of their sets of weights."""
        series = copy.copy(self)
        series.weight_set = weight_set
        series._stacks = self._stacks
        vars(series).pop("moved", None)
        return series

    def shared_versions(self) -> list[str]:
        """The further versions of the model, such as an EMA, that every checkpoint has."""
        opened = [self.checkpoint(index) for index in self.ingredients]
        return [v for v in self.newest.versions if all(v in one.weight_sets for one in opened)]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_stacks": {}}

    def __len__(self) -> int:
        return len(self.sources)

    @property
    def ingredients(self) -> list[int]:
        """The positions of all but the base."""
        return list(range(1 if self.has_base else 0, len(self)))

    def name(self, index: int) -> str:
        """What messages call a checkpoint."""
        return self.sources[index].name

    @property
    def newest(self) -> Checkpoint:
        """The checkpoint whose form an average takes."""
        return self.template.open()

    def checkpoint(self, index: int) -> Checkpoint:
        """Open a checkpoint, and check that it is of the newest's model."""
        source = self.sources[index]
        if source not in self._checked and not self._is_base(index):
            if cause := model_difference(source.open(), self.newest):
                raise ValueError(cause)
            self._checked.add(source)
        return source.open()

    def _is_base(self, index: int) -> bool:
        return self.has_base and index % len(self) == 0

    def require_unchanged(self) -> None:
        """Raise ValueError if a trainer has removed or replaced a checkpoint meanwhile."""
        for source in (*self.sources, self.template):
            source.require_unchanged()

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shapes of the model's tensors, by their names."""
        return {name: self.newest.tensors[name].shape for name in self.newest.names}

    @cached_property
    def owners(self) -> dict[str, str]:
        """The first name of each tensor, which is its own unless it is tied."""
        return {name: self.newest.ties.get(name, name) for name in self.newest.tensors}

    def find(self, index: int, name: str) -> LazyTensor | None:
        """A checkpoint's counterpart of the newest's tensor, if it has one of that shape."""
        if self._is_base(index):
            tensors = self._base_tensors
        else:
            tensors = self.checkpoint(index).tensors
            if self.weight_set and self.weight_set not in self.checkpoint(index).weight_sets:
                raise ValueError(f"{self.name(index)} lacks {self.weight_set}")
        names = (name, self.owners[name])
        stored = (*(f"{self.weight_set}/{one}" for one in names if self.weight_set), *names)
        tensor = next((tensors[one] for one in stored if one in tensors), None)
        return tensor if tensor and tensor.shape == self.newest.tensors[name].shape else None

    def tensor(self, index: int, name: str) -> LazyTensor:
        """Like `find`. The newest's tensor stands in for one that may be missing."""
        tensor = self.find(index, name)
        may_lack = self._is_base(index) or name in self.newest.parts or is_extra_state(name)
        if tensor is None and not may_lack:
            raise ValueError(f"{self.name(index)} lacks {name}")
        return tensor or self.newest.tensors[name]

    @cached_property
    def _base_tensors(self) -> Mapping[str, LazyTensor]:
        """The base's tensors under the newest's names, which a head may have put a prefix on."""
        if self.newest.lora_layers and not self.checkpoint(0).lora_layers:
            return {}  # the base of an adapter is its update of zero
        tensors = {}
        for name, tensor in self.checkpoint(0).tensors.items():
            for older, newer in OLDER_NAMES.items():
                name = name.replace(older, newer)
            tensors[name] = tensor
        readings = [tensors]
        for prefix in {name.partition(".")[0] + "." for name in self.shapes}:
            readings.append({prefix + name: tensor for name, tensor in tensors.items()})
        for prefix in {name.partition(".")[0] + "." for name in tensors}:
            readings.append({name.removeprefix(prefix): t for name, t in tensors.items()})

        def shared(reading: Mapping[str, LazyTensor]) -> int:
            fitting = [t for name, t in reading.items() if self.shapes.get(name) == t.shape]
            return sum(tensor.size for tensor in fitting)

        best = max(readings, key=shared)
        if 2 * shared(best) < shared({name: self.newest.tensors[name] for name in self.shapes}):
            raise ValueError(f"{self.name(0)} is no base of {self.name(-1)}: few tensors match")
        return best

    @cached_property
    def moved(self) -> set[str]:
        """The model's tensors that aren't equal in every checkpoint. Of a single one, all."""
        moved = set()
        with progress("looking for frozen tensors", len(self.shapes)) as advance:
            for name in self.shapes:
                if len(self) == 1 or self.differs(name, range(len(self))):
                    moved.add(name)
                advance(1)
        return moved

    def differs(self, name: str, indices: Iterable[int]) -> bool:
        """Whether a tensor has other values in some of those checkpoints than in the rest."""
        tensors = [self.tensor(index, name) for index in indices]
        return differ(tensors, glance=True) or differ(tensors)

    def keep_in_memory(self, names: Iterable[str]) -> None:
        """Read these tensors once, if they are small enough. That pays if many means follow."""
        tensors = {name: self.tensor(-1, name) for name in names}
        tensors = {name: t for name, t in tensors.items() if t.dtype.is_floating_point}
        size = sum(tensor.size * max(4, tensor.dtype.itemsize) for tensor in tensors.values())
        held = sum(offsets.nbytes for _, offsets in self._stacks.values())
        if held + len(self) * size > SMALL_POOL:
            return
        with progress("reading the checkpoints", len(tensors)) as advance:
            for name, tensor in tensors.items():
                self._stack(name, tensor)
                advance(1)

    def _stack(self, name: str, newest: LazyTensor) -> None:
        last = newest.read().to(torch.promote_types(newest.dtype, torch.float32))
        if last.layout != torch.strided or f"{self.weight_set}/{name}" in self._stacks:
            return
        offsets = last.new_empty((len(self), *last.shape))
        for index in range(len(self)):
            offsets[index] = self.tensor(index, name).read().to(last) - last
        if all_finite(offsets):
            self._stacks[f"{self.weight_set}/{name}"] = last, offsets

    def release(self) -> None:
        """Free what `keep_in_memory` holds."""
        self._stacks.clear()

    def stack(self, name: str) -> tuple[Tensor, Tensor] | None:
        """If a tensor is kept in memory: the newest's, and each checkpoint's difference from it."""
        return self._stacks.get(f"{self.weight_set}/{name}")

    def require_finite(self, index: int, name: str) -> None:
        """Raise ValueError for a NaN, or an infinity that isn't constant like a mask's."""
        tensor = self.tensor(index, name).read()
        if not is_averaged(tensor) or all_finite(tensor):
            return
        others = {0, len(self) - 1, len(self) // 2} - {index % len(self)}
        is_constant = all(same_values(self.tensor(i, name).read(), tensor) for i in others)
        if not (is_constant and same_values(tensor, tensor)):
            raise ValueError(f"{self.name(index)}: {name} holds NaN or infinite values")


def over_intervals(
    coefficients_at: Callable[[np.ndarray], np.ndarray], first_step: float, ends: np.ndarray
) -> np.ndarray:
    """A rule's coefficients for intervals with these last steps, the oldest from `first_step`.

    The rule weighs the steps since the checkpoint before, so it is shown one before the oldest.
    """
    if not ends[-1]:  # nothing has been trained
        return np.eye(len(ends))[-1]
    coefficients = coefficients_at(np.append(max(0, first_step - 1), ends))[1:]
    return coefficients / coefficients.sum()


def open_series(
    checkpoints: Inputs | Series,
    k: int | None = None,
    ema: bool = False,
    at_steps: Sequence[float] | None = None,
    sort: bool = False,
) -> Series:
    """Find the checkpoints of a run, by the arguments of `compare`. A `Series` stays as it is.

    With `sort`, several inputs are put in order, as those within a folder always are.
    """
    if isinstance(checkpoints, Mapping):
        raise ValueError("checkpoints must be a sequence of state dicts or paths, not one dict")
    if isinstance(checkpoints, Series):
        series = checkpoints
    else:
        inputs = [checkpoints] if isinstance(checkpoints, str | Path) else list(checkpoints)
        series = Series(discover(inputs, sort), at_steps)
    if k is not None:
        series = series.last(k)
    if not ema:
        return series
    if series.newest.ema is None:
        raise ValueError(f"{series.name(-1)} holds no EMA weights beside its raw ones")
    return series.reading(series.newest.ema)


def discover(inputs: Sequence[Input], sort: bool = False, name: str = "") -> Order:
    """List inputs and put them in order, and warn of any that are left out."""
    order = Order()
    groups = []
    for position, given in enumerate(inputs):
        is_side_folder = not isinstance(given, Mapping) and Path(given).name in SIDE_FOLDERS
        if not (is_side_folder and len(inputs) > 1):  # a shell's `means/*` names those too
            groups.append(order.sources_in(given, name or f"checkpoint {position}"))
    if sort:
        sources = [source for group in groups for source in group]
        if len({s.path.resolve() if s.path else s.name for s in sources}) < len(sources):
            raise ValueError("a checkpoint is named twice among the inputs")
        groups = [sources]
    for group in groups:
        order.add(group)

    notes = [f"{file}, as {why}" for file, why in order.left_out.items()]
    for source in order.unplaced:
        notes.append(
            f"{source.name}, as neither it nor its name has a step, so it is only a baseline"
        )
    if notes:
        more = f"; and {len(notes) - MOST_NAMED} more" if len(notes) > MOST_NAMED else ""
        warnings.warn(f"left out: {'; '.join(notes[:MOST_NAMED])}{more}", stacklevel=4)
    return order
