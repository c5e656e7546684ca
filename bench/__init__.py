"""Joins tasks and methods: experiments, the runner, records, statistics and reports."""

from typing import TYPE_CHECKING

from ..methods.core.lazy import lazy_exports

if TYPE_CHECKING:
    from .experiments.own import named as named
    from .records.frames import load_results as load_results
    from .run.exports import load_export as load_export
    from .spec.claims import ALL as ALL
    from .spec.claims import Beats as Beats
    from .spec.claims import Claim as Claim
    from .spec.claims import Ratio as Ratio
    from .spec.claims import all_beat as all_beat
    from .spec.claims import beats as beats
    from .spec.claims import within as within
    from .spec.experiment import Experiment as Experiment
    from .spec.experiment import Figure as Figure
    from .spec.experiment import Published as Published
    from .spec.experiment import Table as Table
    from .spec.experiment import Tuning as Tuning

# Each is imported when it is first used, so that `sewa --help` answers at once.
__all__, __getattr__, __dir__ = lazy_exports(__name__)  # pyright: ignore[reportUnsupportedDunderAll]
