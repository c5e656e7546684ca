"""Weight averaging. This package knows tensors and nothing else."""

from typing import TYPE_CHECKING

from .core.lazy import lazy_exports

if TYPE_CHECKING:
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
    from .posthoc.average import average as average
    from .posthoc.compare import compare as compare
    from .posthoc.comparison import Comparison as Comparison
    from .posthoc.result import Result as Result
    from .posthoc.soup import soup as soup
    from .slrla import SLRLA as SLRLA
    from .training.recorder import Recorder as Recorder
    from .training.running import RunningAverage as RunningAverage

# Each is imported when it is first used, so that a report can do without torch.
__all__, __getattr__, __dir__ = lazy_exports(__name__)  # pyright: ignore[reportUnsupportedDunderAll]
