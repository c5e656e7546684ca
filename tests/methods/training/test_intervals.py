import pytest

from sewa.methods.training.intervals import Interval, due_length, interval_to_merge, latest_chain


def kept_over_time(steps, files):
    intervals, first = [], 1
    for step in range(1, steps + 1):
        if step - first + 1 >= due_length(step):
            intervals.append(Interval(first, step))
            first = step + 1
            if len(intervals) > files:
                position = interval_to_merge(intervals, origin=0)
                newer = intervals.pop(position)
                if position:
                    intervals[position - 1] = Interval(intervals[position - 1].first, newer.last)
            yield step, intervals


@pytest.mark.parametrize("files", [2, 3, 4, 8])
def test_the_means_reach_well_back_but_not_to_the_start_at_any_length_of_run(files):
    reaches = [
        1 - kept[0].first / step for step, kept in kept_over_time(50_000, files) if step > 500
    ]
    assert 0.1 < min(reaches) <= max(reaches) < 0.8


def test_eight_means_have_a_short_one_at_the_end():
    shares = [kept[-1].length / step for step, kept in kept_over_time(50_000, 8) if step > 500]
    assert max(shares) < 0.1


def test_an_interval_that_ended_in_the_first_half_is_dropped():
    assert interval_to_merge([Interval(41, 50), Interval(51, 52), Interval(53, 100)], origin=0) == 0


def test_a_chain_has_no_overlaps_and_ends_in_time():
    left = [Interval(1, 8), Interval(1, 16), Interval(9, 16), Interval(17, 24)]
    assert latest_chain(left, before=20) == [Interval(1, 8), Interval(9, 16)]
