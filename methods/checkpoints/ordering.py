"""Decides each checkpoint's place: where it lies in its run, and whether it is a baseline."""

import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

import numpy as np

from ..core.progress import progress
from .consistency import has_same_weights, model_difference
from .listing import Listing, without_numbers
from .names import ADVICE, in_order, numbers_in, rises, steps_of
from .sources import HubSource, Source
from .tensors import LazyTensor
from .trainers.recorded import BASELINE_FOLDERS

ALIAS = re.compile(r"(?<![a-z])(last|latest|best|final)(?![a-z])", re.IGNORECASE)
BEST = re.compile(r"(?<![a-z])best|best(?![a-z])", re.IGNORECASE)  # but not in "asbestos"

Role = Literal["last", "ingredient", "trainer-best", "stored-ema", "unplaced"]


@dataclass
class Order(Listing):
    """Checkpoints, oldest first.

    Attributes:
        sources: Those that have a place.
        unplaced: Those of the same model for which neither the file nor its name has a step.
        doubt: Why the order of `sources` isn't known, if it isn't.
        is_given: Whether the user listed them in this order.
    """

    sources: list[Source] = field(default_factory=list)
    unplaced: list[Source] = field(default_factory=list)
    doubt: str | None = None
    is_given: bool = True

    def add(self, sources: list[Source]) -> None:
        """Sort some checkpoints, and put them after those that are here."""
        if len(sources) > 1:
            self.is_given = False
            with progress("opening the checkpoints", len(sources)) as advance:
                for source in sources:
                    source.problem()
                    advance(1)
            sources = self._placeable(sources)
            sources = self._without_copies(self._sorted(sources))
        self.sources += sources

    def _placeable(self, sources: list[Source]) -> list[Source]:
        """Decide on the files such as `last.ckpt`, which lie beside those with numbers."""
        numbers = numbers_in([source.label for source in sources])
        numbered = [s for s, found in zip(sources, numbers, strict=True) if found]
        sound = [source for source in numbered if not source.problem()]
        if not sound:
            return sources
        placeable = list(numbered)
        for source in [source for source in sources if source not in numbered]:
            problem = source.problem()
            if not (problem or source.is_remote):
                problem = model_difference(source.open(), sound[-1].open())
            originals = (other for other in placeable + self.unplaced if _is_copy(source, other))
            if problem:
                self.left_out[source.name] = problem
            elif original := next(originals, None):
                original.copies.append(source.label)
            elif _moments([source, *sound]):
                placeable.append(source)
            else:
                self.unplaced.append(source)
        return placeable

    def _sorted(self, sources: list[Source]) -> list[Source]:
        moments = _moments(sources)
        if moments:
            # Of two copies, the one with a word such as `last` comes first, and is left out.
            ordered = sorted(sources, key=lambda s: (moments[s], not ALIAS.search(s.label.name)))
            ties = [(a, b) for a, b in pairwise(ordered) if moments[a] == moments[b]]
            ties = [(a, b) for a, b in ties if not _is_copy(a, b)]
            if not ties:
                return ordered
            first, second = ties[0]
            if first.facts.step is not None and len(set(moments.values())) > 1:
                self.doubt = f"{first.name} and {second.name} are both of step {first.facts.step:g}"
                return ordered

        by_label = {source.label: source for source in sources}
        labels = in_order(list(by_label)) if len(sources) > 1 else list(by_label)
        if labels is None:
            first, second = sources[:2]
            self.doubt = f"nothing in {first.name} and {second.name} says which is the newest"
            return sources
        ordered = [by_label[label] for label in labels]
        _require_facts_agree(ordered)
        return ordered

    def _without_copies(self, ordered: list[Source]) -> list[Source]:
        """Keep the later of two copies, as a faulty Hub branch often got the final weights."""
        moments = _moments(ordered)
        kept: list[Source] = []
        for source in reversed(ordered):
            if source.is_remote:
                original = next((later for later in kept if _is_copy(source, later)), None)
                if original:
                    self.left_out[source.name] = (
                        f"its weights are the same as those of {original.name}"
                    )
                    continue
            is_tie = kept and moments and moments[source] == moments[kept[-1]]
            if is_tie and _is_copy(source, kept[-1]):
                kept[-1].copies += [source.label, *source.copies]
                continue
            kept.append(source)
        return kept[::-1]


def _is_copy(source: Source, other: Source) -> bool:
    if isinstance(source, HubSource) and isinstance(other, HubSource):
        return sorted(source.hashes.values()) == sorted(other.hashes.values())
    if source.is_remote or other.is_remote or other.problem():
        return False
    sets = ("", *other.open().weight_sets)
    return any(has_same_weights(source.open().weights(), other.open().weights(n)) for n in sets)


def _moments(sources: Sequence[Source]) -> dict[Source, tuple[float, ...]]:
    """When each was saved, by those counters that all of them hold. It is empty for none."""
    counters = []
    for name in ("time", "epoch", "step"):
        values = [getattr(source.facts, name) for source in sources]
        if None not in values:
            counters.append(values)
    if not counters:
        return {}
    # A mean over steps comes before the weights of its last step.
    counters.append([source.facts.first_step is None for source in sources])
    return dict(zip(sources, zip(*counters, strict=True), strict=True))


def _require_facts_agree(sources: list[Source]) -> None:
    """Raise ValueError if the names decided, and those files that hold a step say otherwise."""
    moments = _moments([source for source in sources if _moments([source])])
    for older, newer in pairwise(moments):
        if moments[older] > moments[newer]:
            problems = [source.problem() for source in sources if source.problem()]
            cause = f"{older.name} is named as older than {newer.name}, but holds a later step"
            raise ValueError(problems[0] if problems else f"{cause}; {ADVICE}")


def steps_along(sources: Sequence[Source], given: Sequence[float] | None) -> tuple[np.ndarray, str]:
    """When each checkpoint of a run was saved, and the unit: "step", "epoch" or "checkpoint"."""
    count = len(sources)
    if given is not None:
        if np.shape(given) != (count,) or not (given[0] >= 0 and rises(given)):
            raise ValueError(f"at_steps must be {count} rising numbers, from 0 or more")
        return np.array(given, float), "step"

    facts = [source.facts for source in sources]
    steps = [fact.step for fact in facts if fact.step is not None and fact.step >= 0]
    ends_with_its_mean = count > 1 and facts[-2].first_step and steps[-2:-1] == steps[-1:]
    if len(steps) == count and rises(steps[:-1] if ends_with_its_mean else steps):
        return np.array(steps), "step"
    have_names = all(source.path or source.is_remote for source in sources)
    if have_names and (named := steps_of([source.label for source in sources])):
        steps, unit = named
        return np.array(steps), "epoch" if facts[-1].epoch == steps[-1] else unit
    epochs = [fact.epoch for fact in facts if fact.epoch is not None and fact.epoch >= 0]
    if len(epochs) == count > 1 and rises(epochs):
        return np.array(epochs), "epoch"
    return np.arange(1.0, count + 1), "checkpoint"


@dataclass(frozen=True)
class Baseline:
    """One set of weights that the user has."""

    source: Source
    role: Role
    weight_set: str = ""  # where the weights are in the checkpoint; empty for the trained ones


def baselines_of(order: Order) -> list[Baseline]:
    """List a run's last checkpoint, its best ones, and those without a place. None is read."""
    last = order.sources[-1]
    baselines = [Baseline(last, "last")]
    for folder, role in BASELINE_FOLDERS.items() if last.path else ():
        copies = sorted(last.label.parent.glob(f"{folder}/[!.]*"))
        baselines += [Baseline(Source(copy), role) for copy in copies]  # pyright: ignore[reportArgumentType]
    bests = _kept_as_best(order.sources + order.unplaced)
    baselines += [Baseline(source, "trainer-best") for source in bests]
    return baselines + [Baseline(one, "unplaced") for one in order.unplaced if one not in bests]


def _kept_as_best(sources: list[Source]) -> list[Source]:
    """The trainer's best checkpoints, by its own word or else by their names."""
    said = [source.facts.best for source in sources if source.facts.best]
    newest = {}  # of names that differ only in their numbers, as `best-3` and `best-7` do
    for source in sources:
        for label in (source.label, *source.copies):
            is_best = label.name == said[-1] if said else BEST.search(label.name)
            if is_best:
                newest[without_numbers(label.name)] = source
    return list(dict.fromkeys(newest.values()))


def with_every_weight_set(baselines: Iterable[Baseline]) -> list[Baseline]:
    """Open the checkpoints, and list each set of weights in them. Equal ones count once."""
    found: dict[Baseline, dict[str, LazyTensor]] = {}
    for baseline in baselines:
        if problem := baseline.source.problem():
            warnings.warn(f"a checkpoint is no baseline, as {problem}", stacklevel=2)
            continue
        for weight_set in ("", *baseline.source.open().weight_sets):
            weights = baseline.source.open().weights(weight_set)
            is_ingredient = baseline.role == "ingredient" and not weight_set
            if is_ingredient or not any(has_same_weights(weights, seen) for seen in found.values()):
                found[Baseline(baseline.source, baseline.role, weight_set)] = weights
    return list(found)
