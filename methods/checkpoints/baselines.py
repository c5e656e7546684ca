"""The models that the user has without averaging. Every command takes them from here."""

import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from .consistency import has_same_weights
from .listing import without_numbers
from .ordering import Order
from .sources import Source
from .trainers.recorded import BASELINE_FOLDERS

BEST = re.compile(r"(?<![a-z])best|best(?![a-z])", re.IGNORECASE)  # but not in "asbestos"

Role = Literal["last", "ingredient", "trainer-best", "stored-ema", "unplaced"]


@dataclass(frozen=True)
class Baseline:
    """One set of weights that the user has.

    Attributes:
        source: Its checkpoint.
        role: Why that checkpoint counts.
        weight_set: Where the weights are in it. It is empty for the trained ones.
    """

    source: Source
    role: Role
    weight_set: str = ""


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
    found: list[Baseline] = []
    for baseline in baselines:
        if problem := baseline.source.problem():
            warnings.warn(f"a checkpoint is no baseline, as {problem}", stacklevel=2)
            continue
        for weight_set in ("", *baseline.source.open().weight_sets):
            new = Baseline(baseline.source, baseline.role, weight_set)
            is_ingredient = new.role == "ingredient" and not weight_set
            if is_ingredient or not any(_are_equal(new, other) for other in found):
                found.append(new)
    return found


def _are_equal(first: Baseline, second: Baseline) -> bool:
    return has_same_weights(
        first.source.open().weights(first.weight_set),
        second.source.open().weights(second.weight_set),
    )
