"""Gains of one cell over another, paired by seed."""

from collections.abc import Iterable

import numpy as np

from ..spec.claims import Where
from ..spec.intervals import Interval, mean_interval, ratio_of_means_interval
from .views import View

FEWEST_FOR_EMPHASIS = 3  # seeds; with two, a spread is luck


def relative_gain(view: View, a: Where, b: Where, metric: str) -> tuple[Interval, int] | None:
    """The gain of a over b in percent of b, positive if a is better, and its number of seeds."""
    values, baselines = view.paired(a, b, metric)
    sign = view.metric(metric).sign
    if not len(values) or not sign or not baselines.mean():
        return None
    return mean_interval(100 * sign * (values - baselines) / abs(baselines.mean())), len(values)


def share_recovered(view: View, where: Where, target: Where, metric: str) -> Interval | None:
    """A cell's gain over the reference, in percent of `target`'s.

    It is None unless the target's gain is clear, since a ratio to what may be zero says nothing.
    """
    values = view.by_seed(where, metric)
    targets = view.by_seed({**where, **target}, metric)
    references = view.by_seed({**where, "method": view.reference}, metric)
    seeds = [seed for seed in values if seed in targets and seed in references]
    gains = np.array([values[seed] - references[seed] for seed in seeds])
    full_gains = np.array([targets[seed] - references[seed] for seed in seeds])
    if view.metric(metric).sign * full_gains.sum() < 0:
        return None
    return ratio_of_means_interval(100 * gains, full_gains)


def ranked_shares(
    view: View, methods: Iterable[str], target: Where, metric: str
) -> dict[str, Interval]:
    """The `share_recovered` of each method that has one, from the largest down."""
    shares = {}
    for method in methods:
        share = share_recovered(view, {"method": method}, target, metric)
        if share:
            shares[method] = share
    return dict(sorted(shares.items(), key=lambda item: -item[1].estimate))


def extra_cost(view: View, where: Where) -> float:
    """Batches through the network beyond the plain run's, in percent of its steps."""
    ratios = []
    for record in view.select(where):
        batches = record["cost"].get("extra_steps", 0) + record["cost"].get("loss_evaluations", 0)
        ratios.append(batches / record["step"])
    return 100 * float(np.mean(ratios))
