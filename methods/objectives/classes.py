"""Which of a classifier's outputs each label of the data stands for, and a check of that."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..core.progress import say
from .common import Predict

MOST_SHOWN = 12
FLOAT = re.compile(r"-?[0-9]+(\.[0-9]*|(\.[0-9]*)?[eE][-+][0-9]+)")
CLEAR = 4.0  # standard errors that settle a question early
FEWEST_LOOKED_AT = 32  # examples

Numbering = dict[str, int]  # the model's output for each label


def spelled(label: Any) -> str:
    """A label as text, in which 4, 4.0 and "4.0e+00" are the same."""
    text = str(label).strip()
    if FLOAT.fullmatch(text) and float(text).is_integer():
        return str(int(float(text)))
    return text


def by_name(labels: Sequence[str], names: Mapping[int, str]) -> Numbering | None:
    """Look labels up among a model's names, exactly or else in any case. None if one is missing."""
    for spelling in (spelled, lambda name: spelled(name).replace("_", " ").casefold()):
        numbers = {spelling(name): int(number) for number, name in names.items()}
        if all(spelling(label) in numbers for label in labels):
            return {label: numbers[spelling(label)] for label in labels}
    return None


def by_number(labels: Sequence[str], classes: int) -> Numbering | None:
    """Take labels such as `3` and `LABEL_3` as the outputs' own numbers. None if one is not."""
    numbers = {}
    for label in labels:
        digits = {"true": "1", "false": "0"}.get(label.lower(), label)
        found = re.fullmatch(r"(?:label_)?([0-9]{1,9})", digits, re.IGNORECASE)
        if not found or int(found[1]) >= classes:
            return None
        numbers[label] = int(found[1])
    return numbers


def say_numbering(rule: str, numbering: Numbering) -> None:
    """Tell the user which output each label stands for."""
    pairs = [
        f"{label} = {numbering[label]}" for label in sorted(numbering, key=numbering.__getitem__)
    ]
    more = f", and {len(pairs) - MOST_SHOWN:,} more" if len(pairs) > MOST_SHOWN else ""
    say(f"classes, {rule}: {', '.join(pairs[:MOST_SHOWN])}{more}")


class ClassCheck:
    """Lets the last checkpoint choose among the possible numberings, and tests it against chance.

    Each numbering is given by its rule in words, and batches follow the first.
    """

    def __init__(
        self, predict: Predict, numberings: dict[str, Numbering], classes: int, source: Path
    ) -> None:
        self._predict = predict
        self._classes = classes
        self._source = source
        self.numberings = numberings
        self.rule = next(iter(numberings))
        self._translations = {}
        for rule, numbering in numberings.items():
            self._translations[rule] = torch.arange(classes)
            for label, number in numberings[self.rule].items():
                self._translations[rule][number] = numbering[label]
        if len(numberings) == 1:
            say_numbering(self.rule, numberings[self.rule])

    def predict(self, model: nn.Module, batch: Any) -> tuple[Tensor, Tensor]:
        """A batch's logits, and its labels by the numbering that is in force."""
        logits, labels = self._predict(model, batch)
        return logits, self._translations[self.rule].to(labels.device)[labels]

    def inspect(self, model: nn.Module, batches: Iterable[Any], strict: bool) -> None:
        """The `inspect` hook of `ObjectiveSpec`. It reads only as many batches as it needs."""
        hits = {rule: torch.zeros(0) for rule in self.numberings}
        for batch in batches:
            logits, labels = self._predict(model, batch)
            for rule, translation in self._translations.items():
                is_right = logits.argmax(-1).cpu() == translation[labels.cpu()]
                hits[rule] = torch.cat([hits[rule], is_right.float()])
            self.rule = max(hits, key=lambda rule: float(hits[rule].sum()))
            if self._is_settled(hits):
                break

        if len(self.numberings) > 1:
            rule = f"{self.rule}, which suits the last checkpoint best"
            say_numbering(rule, self.numberings[self.rule])
        right = int(hits[self.rule].sum())
        count = len(hits[self.rule])
        if strict and right * self._classes <= count:
            raise ValueError(
                f"the last checkpoint gets {right} of {count} examples of {self._source} right, "
                f"which is no better than chance among {self._classes} classes. They were numbered "
                f"{self.rule}; name them by the numbers that they had in training. If those are "
                "right, the run has not learned this data"
            )

    def _is_settled(self, hits: dict[str, Tensor]) -> bool:
        """Whether the leading rule is clearly above chance, and clearly ahead of the others."""
        best = hits[self.rule]
        chance = 1 / self._classes
        if len(best) < FEWEST_LOOKED_AT:
            return False
        if best.mean() - chance <= CLEAR * math.sqrt(chance * (1 - chance) / len(best)):
            return False
        leads = [best - other for rule, other in hits.items() if rule != self.rule]
        return all(lead.sum() > CLEAR * lead.abs().sum().sqrt() for lead in leads)
