"""Gains of one cell over another, paired by seed."""

import numpy as np

from ..spec.experiment import Where
from ..spec.intervals import Interval, mean_interval, ratio_of_means_interval
from .views import View

FEWEST_FOR_EMPHASIS = 3  # seeds; with two, a spread is luck


def relative_gain(view: View, a: Where, b: Where, metric: str) -> tuple[Interval, int] | None:
    """In percent of b, with gains positive; and the number of seeds."""
    first, second = view.paired(a, b, metric)
    if not len(first) or not (sign := view.metric(metric).sign) or not second.mean():
        return None
    return mean_interval(100 * sign * (first - second) / abs(second.mean())), len(first)


def full_gain(view: View, where: Where, target: Where, metric: str) -> Interval | None:
    """`target` minus the reference."""
    own, base = view.paired({**where, **target}, {**where, "method": view.reference}, metric)
    return mean_interval(own - base) if len(own) else None


def share_recovered(view: View, where: Where, target: Where, metric: str) -> Interval | None:
    """A cell's gain over the reference, in percent of `target`'s.

    It is None unless the target's gain is clear, since a ratio to what may be zero says nothing.
    """
    cells = where, {**where, **target}, {**where, "method": view.reference}
    values, targets, references = (view.by_seed(cell, metric) for cell in cells)
    seeds = [seed for seed in values if seed in targets and seed in references]
    gains = np.array([values[seed] - references[seed] for seed in seeds])
    full_gains = np.array([targets[seed] - references[seed] for seed in seeds])
    if view.metric(metric).sign * full_gains.sum() < 0:
        return None
    return ratio_of_means_interval(100 * gains, full_gains)


def extra_cost(view: View, where: Where) -> float:
    """Batches through the network beyond the plain run's, in percent of its steps."""
    shares = [
        (record["cost"].get("extra_steps", 0) + record["cost"].get("loss_evaluations", 0))
        / record["step"]
        for record in view.select(where)
    ]
    return 100 * float(np.mean(shares))
