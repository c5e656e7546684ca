"""The marks that repairs leave in keys."""

from enum import StrEnum


class Repair(StrEnum):
    """A repair that changed only some results. Those get its mark, so that no others go stale.

    The values are hashed into stored keys, and must stay as they are.
    """

    # A plug-in that builds an optimizer had lost its groups' rates, or a fork its own pool.
    GROUP_RATES_AND_FORK_POOLS = "mended"
    # A plug-in's `select_at` had been given the steps 1, 2, 3 and so on.
    REAL_STEPS = "real-steps"
    # Training in float32 on a GPU may have used TF32.
    NO_TF32 = "without TF32"
    # `gpt` had read TSV files, and JSON files in a folder, as raw text.
    TEXT_FROM_TABLES = "as a table"
