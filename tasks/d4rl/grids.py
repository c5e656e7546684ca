"""The grids that a robot's states and actions are rounded to.

CPUs differ in the last bits of their arithmetic, and a robot amplifies that. On a grid the
difference vanishes before it can grow. The grids are fixed-point, since a float's own spacing is
too fine near zero.
"""

import numpy as np

STATE_GRID = 2.0**-16  # for positions and velocities
ACTION_GRID = 2.0**-14


def on_grid(values: np.ndarray, grid: float) -> np.ndarray:
    """Round to the nearest multiple of `grid`."""
    return np.rint(values / grid) * grid + 0.0  # adding 0 turns -0 into 0, for the digests
