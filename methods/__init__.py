"""Weight averaging. This package knows tensors and nothing else."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from .core import moved as moved  # it keeps the earlier module paths importing

if TYPE_CHECKING:
    from .checkpoints.averaging import Result as Result
    from .checkpoints.averaging import average as average
    from .checkpoints.comparing import compare as compare
    from .checkpoints.comparison import Comparison as Comparison
    from .checkpoints.recorder import Recorder as Recorder
    from .core.kinds import Averager as Averager
    from .core.kinds import Method as Method
    from .core.kinds import Rule as Rule
    from .core.kinds import Schedule as Schedule
    from .core.kinds import Selection as Selection
    from .core.kinds import Selector as Selector
    from .core.kinds import StepSelector as StepSelector
    from .core.kinds import SubsetSelector as SubsetSelector
    from .core.objective import Objective as Objective
    from .core.pool import Pool as Pool
    from .lookahead import Lookahead as Lookahead
    from .slrla import SLRLA as SLRLA

# Each is imported when it is first used, so that a report can do without torch.
_EXPORTS = {
    "checkpoints.averaging": "Result average",
    "checkpoints.comparing": "compare",
    "checkpoints.comparison": "Comparison",
    "checkpoints.recorder": "Recorder",
    "core.kinds": "Averager Method Rule Schedule Selection Selector StepSelector SubsetSelector",
    "core.objective": "Objective",
    "core.pool": "Pool",
    "lookahead": "Lookahead",
    "slrla": "SLRLA",
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}
__all__ = sorted(_HOMES)  # pyright: ignore[reportUnsupportedDunderAll]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f".{_HOMES[name]}", __name__), name)
    if name.isidentifier() and find_spec(f".{name}", __name__):
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
