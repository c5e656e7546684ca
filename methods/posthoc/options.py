"""The keywords that `average`, `compare` and `soup` share."""

import difflib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from ..checkpoints.mean import Rank
from ..objectives.spec import KEYWORDS, ObjectiveSpec


@dataclass(frozen=True)
class Options:
    """How a model is made and written. Its fields are keywords of `average`, `compare` and `soup`.

    Attributes:
        output: Where to write the model. Most formats are then streamed.
        force: Whether `output` may replace a file that is no earlier average, and no input.
        hashes: Whether the manifest gets the SHA-256 of the inputs and the output.
        lora_rank: The rank to give an averaged adapter, or "exact". By default, it keeps its
            rank if that is within 5% of the exact mean.
        accept_unclear: Whether to recommend a winner that is ahead on both halves of the data,
            though the test doesn't confirm its lead.
        seed: Decides the sample of the data, its halves, and the methods' random numbers.
    """

    output: str | Path | None = None
    force: bool = False
    hashes: bool = True
    lora_rank: Rank = None
    accept_unclear: bool = True
    seed: int = 0

    def __post_init__(self) -> None:
        rank = self.lora_rank
        if not (rank in (None, "exact") or (isinstance(rank, int) and rank > 0)):
            raise ValueError(f"a LoRA rank must be positive or exact, but is {rank!r}")


OPTIONS = tuple(field.name for field in fields(Options))


def split_keywords(keywords: Mapping[str, Any]) -> tuple[Options, ObjectiveSpec, dict[str, Any]]:
    """Sort a call's keywords into the options, the objective, and all others."""
    options = Options(**{name: keywords[name] for name in OPTIONS if name in keywords})
    spec = ObjectiveSpec(**{name: keywords[name] for name in KEYWORDS if name in keywords})
    return options, spec, {k: v for k, v in keywords.items() if k not in OPTIONS + KEYWORDS}


def require_known(given: Iterable[str], known: Iterable[str], owner: str, advice: str = "") -> None:
    """Raise ValueError for a keyword that reaches nothing, with `advice` unless it is a slip."""
    if unknown := set(given) - set(known):
        name = min(unknown)
        close = difflib.get_close_matches(name, OPTIONS + KEYWORDS, n=1)
        advice = f"; did you mean {close[0]}?" if close else advice
        raise ValueError(f"{owner} has no setting {name!r}{advice}")
