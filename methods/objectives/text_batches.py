"""Takes examples from a sample of rows, in two halves that share no row, and batches them."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor

from ..core.blocks import BLOCKS, in_blocks
from .common import BATCHES, EXAMPLES, batch_size, require_enough
from .rows import Form, Row, Skipped
from .text_files import RowSample
from .tokens import IGNORED, Encoder, Example

ENOUGH_SCORED = 2**15  # tokens, at which a sample of the default size stops growing
BATCH_TOKENS = 2048

Batch = dict[str, Tensor]


class Halves:
    """The examples to choose on, and those to report on.

    Every row gives one example before any gives a second. Neighbouring rows may be of one
    document, so the halves take turns at whole blocks of the file.

    Attributes:
        examples: Those of both halves.
        blocks: The same, in blocks that follow each other in the file.
        forms: How many rows were used in each form.
        skipped: How many had nothing to score, by the reason.
        left_over: How many further examples the rows that were used could have given.
    """

    def __init__(
        self,
        sample: RowSample,
        forms: Sequence[Form],
        encoder: Encoder,
        wanted: int | None,
        file: Path,
    ) -> None:
        self.examples: list[Example] = []
        self.forms: Counter[Form] = Counter()
        self.skipped: Counter[str] = Counter()
        self.left_over = 0

        by_row: dict[int, list[Example]] = defaultdict(list)
        scored = 0
        for number, example in _in_rounds(self._encoded(sample, forms, encoder, file)):
            by_row[number].append(example)
            self.examples.append(example)
            scored += example.scored
            count = len(self.examples)
            is_plenty = wanted is None and count >= BATCHES and scored >= ENOUGH_SCORED
            if is_plenty or count == (wanted or EXAMPLES):
                break
        self.left_over -= len(self.examples)
        require_enough(self.forms.total(), f"{sample.unit}s", file, self.skipped)
        self.blocks = [
            [example for number in block for example in by_row[number]]
            for block in in_blocks(sorted(by_row), BLOCKS)
        ]

    def _encoded(
        self, sample: RowSample, forms: Sequence[Form], encoder: Encoder, file: Path
    ) -> Iterator[tuple[int, list[Example]]]:
        """Each row that has examples, by its number. A row is tokenized only when it is needed."""
        for number, content in sample.rows.items():
            row = Row.of(content)
            try:
                form = row.form(forms)
                made = encoder.encode(row, form)
            except Skipped as reason:
                self.skipped[str(reason)] += 1
                continue
            except ValueError as error:
                raise ValueError(f"{file}, {sample.unit} {number}: {error}") from error
            examples = [example for example in made if example.scored and len(example)]
            if examples:
                self.forms[form] += 1
                self.left_over += len(examples)
                yield number, examples
            elif any(example.is_cut for example in made):
                self.skipped[f"whose prompt fills all {encoder.length:,} tokens"] += 1
            else:
                self.skipped["without a token to score"] += 1

    def batches(self, padding: int, is_classified: bool) -> tuple[list[Batch], list[Batch]]:
        """Return the batches to choose on and those to report on, filled up with `padding`."""
        choosing = []
        held_out = []
        for position, block in enumerate(self.blocks):
            for group in _of_like_length(block, batch_size(len(self.examples))):
                batch = _padded(group, padding)
                if is_classified:
                    batch["labels"] = batch["labels"][:, 0]
                (choosing if position % 2 else held_out).append(batch)
        return choosing, held_out


def _in_rounds(rows: Iterator[tuple[int, list[Example]]]) -> Iterator[tuple[int, Example]]:
    """Each row's first example, then each one's second, and so on, with the row's number."""
    later = {}
    for number, examples in rows:
        yield number, examples[0]
        later[number] = examples[1:]
    for examples in itertools.zip_longest(*later.values()):
        for number, example in zip(later, examples, strict=True):
            if example is not None:
                yield number, example


def _of_like_length(examples: list[Example], most: int) -> list[list[Example]]:
    """Groups that need little padding."""
    groups: list[list[Example]] = []
    for example in sorted(examples, key=len):
        size = len(groups[-1]) + 1 if groups else 0
        if not 0 < size <= most or size * len(example) > BATCH_TOKENS:
            groups.append([])
        groups[-1].append(example)
    return groups


def _padded(examples: list[Example], padding: int) -> Batch:
    def stacked(sequences: list[list[int]], fill: int) -> Tensor:
        width = max(map(len, sequences))
        return torch.tensor([values + [fill] * (width - len(values)) for values in sequences])

    batch = {}
    for key in examples[0].inputs:
        fill = padding if key == "input_ids" else 0
        batch[key] = stacked([example.inputs[key] for example in examples], fill)
    batch["attention_mask"] = stacked([[1] * len(example) for example in examples], 0)
    batch["labels"] = stacked([example.labels for example in examples], IGNORED)
    return batch
