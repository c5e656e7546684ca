"""What is trained and compared. It is fixed before the study runs."""

import math

from sewa.tasks.gpt.task import LanguageModel
from sewa.tasks.schedules import Cosine, Linear, Shape


class CosineToATenth(Cosine):
    """Half a cosine wave, from the full rate down to a tenth of it."""

    def factor(self, progress: float) -> float:
        return 0.1 + 0.9 * super().factor(progress)


SCHEDULES = {"constant": Shape(), "cosine-to-a-tenth": CosineToATenth(), "linear-to-zero": Linear()}

# The study. Each of ours is judged by its gain in test loss over the last iterate, as a share of
# the hindsight EMA's, in each schedule where the 95% interval of that EMA's gain excludes zero.
SCALE, SEEDS, TARGET = "medium", range(4000, 4008), 0.95
CHECKPOINTS = (3, 10)  # evenly spaced, and given to `compare`
FILES = (2, 4, 8)  # of a RunningAverage with its other defaults, given to `compare`
USUAL_DECAYS = (0.9, 0.99, 0.999, 0.9999)
# The hindsight EMA is the one of these, or of the usual ones, with the lowest loss on the test set.
HINDSIGHT_DECAYS = tuple(round(1 - 1 / math.sqrt(2) ** power, 5) for power in range(2, 20))
VALIDATION_BATCHES = 64

# The choice of `every`, on seeds for development.
EVERY_SCALE, EVERY_SEEDS = "small", range(100, 104)
EVERY_SCHEDULES, EVERY_VALUES = ("constant", "cosine-to-a-tenth"), (1, 2, 4, 8, 16, 32, 64)


def build_task(scale: str, schedule: str, data: str | None) -> LanguageModel:
    """The `gpt` task with its usual recipe at that scale, but for the schedule."""
    recipe = LanguageModel.presets[scale]
    known = LanguageModel.settings_class.model_fields
    settings = LanguageModel.settings_class(**{k: v for k, v in recipe.items() if k in known})
    task = LanguageModel(settings, "generated" if scale == "smoke" else data)
    task.rate_shape = SCHEDULES[schedule]
    task.load()
    return task
