"""Weight averaging. This package knows tensors and nothing else."""

from .averaging import Result, average
from .base import Averager, Method, Rule, Schedule, Selection, Selector, SubsetSelector
from .lookahead import Lookahead
from .objective import Objective
from .pool import Pool
from .recorder import Recorder
from .slrla import SLRLA

__all__ = [
    "SLRLA",
    "Averager",
    "Lookahead",
    "Method",
    "Objective",
    "Pool",
    "Recorder",
    "Result",
    "Rule",
    "Schedule",
    "Selection",
    "Selector",
    "SubsetSelector",
    "average",
]
