"""Contiguous blocks of data. Neighbouring rows may be alike, so a test counts blocks, not rows."""

from collections.abc import Sequence
from itertools import pairwise
from typing import TypeVar

import numpy as np

BLOCKS = 16  # of both halves together

T = TypeVar("T")


def in_blocks(items: Sequence[T], most: int) -> list[list[T]]:
    """Cut items into up to `most` blocks of nearly equal length."""
    count = min(most, len(items))
    borders = [len(items) * i // count for i in range(count + 1)]
    return [list(items[start:end]) for start, end in pairwise(borders)]


def halves(items: Sequence[T], rng: np.random.Generator) -> tuple[list[T], list[list[T]]]:
    """Give one of each two neighbouring blocks to choosing. Return those items, and the others."""
    blocks = in_blocks(items, BLOCKS)
    chosen = [2 * pair + int(rng.integers(2)) for pair in range(len(blocks) // 2)]
    choosing = [item for position in chosen for item in blocks[position]]
    return choosing, [block for position, block in enumerate(blocks) if position not in chosen]
