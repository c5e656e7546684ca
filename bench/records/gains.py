"""Gains of one cell over another, paired by seed."""

import numpy as np

from ..spec.experiment import Where
from ..spec.intervals import Interval, mean_interval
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
    """In percent: 0 is the reference, and 100 is `target`.

    The interval is that of the difference from the target, so it excludes 100 just when the two
    can be told apart. It takes the full gain as exact.
    """
    own, aim = view.paired(where, {**where, **target}, metric)
    gain = full_gain(view, where, target, metric)
    if not (len(own) and gain and gain.estimate):
        return None
    return mean_interval(100 * (1 + (own - aim) / gain.estimate))


def extra_cost(view: View, where: Where) -> float:
    """Batches through the network beyond the plain run's, in percent of its steps."""
    shares = [
        (record["cost"].get("extra_steps", 0) + record["cost"].get("loss_evaluations", 0))
        / record["step"]
        for record in view.select(where)
    ]
    return 100 * float(np.mean(shares))
