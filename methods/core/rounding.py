"""Rounding to a fixed grid, which makes a loop in float64 give the same numbers on any CPU.

Kernels differ in their last bits. If whatever a loop feeds back lies on a grid that is far coarser
than those, the difference vanishes before it can grow.
"""

import math
from typing import Any

# Three tenths of the way between two points of a grid may be exactly a tie, which the last bit
# would decide. This share of the grid moves the border to where no such fraction lies.
NUDGE = math.pi * 1e-5


def round_in_place(values: Any, grid: float) -> Any:
    """Round a float64 array or tensor to multiples of `grid`, a power of two, and return them."""
    large = 1.5 * 2**52 * grid  # a float64 of this size has no room for finer bits
    values += NUDGE * grid
    values += large
    values -= large
    return values
