"""Weight averaging. This package knows tensors and nothing else."""

from typing import TYPE_CHECKING

from .core.lazy import lazy_exports

if TYPE_CHECKING:
    from .checkpoints.averaging import Result as Result
    from .checkpoints.averaging import average as average
    from .checkpoints.comparing import compare as compare
    from .checkpoints.comparison import Comparison as Comparison
    from .checkpoints.recorder import Recorder as Recorder
    from .core.kinds import Averager as Averager
    from .core.kinds import Method as Method
    from .core.kinds import Observation as Observation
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
    "core.kinds": "Averager Method Observation Rule Schedule Selection Selector StepSelector "
    "SubsetSelector",
    "core.objective": "Objective",
    "core.pool": "Pool",
    "lookahead": "Lookahead",
    "slrla": "SLRLA",
}
__all__, __getattr__, __dir__ = lazy_exports(__name__, _EXPORTS)  # pyright: ignore[reportUnsupportedDunderAll]
