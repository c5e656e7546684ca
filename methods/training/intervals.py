"""When a running mean is closed, and which means are joined or dropped. It needs no run length."""

from typing import NamedTuple

# An interval spans this share of the steps so far. Eight then cover half of a run, with few joins.
SHARE = 0.09
FEWEST_STEPS = 8


class Interval(NamedTuple):
    """The steps from `first` to `last`, both included."""

    first: int
    last: int

    @property
    def length(self) -> int:
        """The number of its steps."""
        return self.last - self.first + 1


def due_length(steps: int) -> float:
    """The length at which an interval is closed, after that many steps."""
    return max(FEWEST_STEPS, SHARE * steps)


def interval_to_merge(intervals: list[Interval], origin: int) -> int:
    """Choose the interval to drop or to join with the one before, when there is one too many.

    The oldest is dropped if it ended in the first half of the run. Otherwise the pair that is
    shortest for its age is joined, so that lengths grow with age. The time before the oldest counts
    as its neighbour, or else two or three means would soon reach back to the initial weights.

    `origin` is the step before the first that was averaged. It returns 0 to drop the oldest.
    """
    now = intervals[-1].last
    steps = now - origin
    if intervals[0].last - origin <= steps / 2:
        return 0

    def age(step: int) -> float:
        return now - step + due_length(steps)

    starts = [origin] + [interval.first - 1 for interval in intervals[:-1]]
    ratios = [age(start) / age(one.last) for start, one in zip(starts, intervals, strict=True)]
    return ratios.index(min(ratios))


def latest_chain(intervals: list[Interval], before: int) -> list[Interval]:
    """Intervals that end before a step and don't overlap, as late and as short as they come."""
    chain = []
    for interval in sorted(intervals, key=lambda one: (one.last, one.first), reverse=True):
        if interval.last < before:
            chain.append(interval)
            before = interval.first
    return chain[::-1]
