from dataclasses import replace

import numpy as np
import pytest
from made_up import view

from sewa.bench.records.verdicts import judge
from sewa.bench.spec.claims import Claim, GainsMore, Smoother, Sooner, Wins, beats
from sewa.bench.spec.experiment import Published

X, Y, Z = {"method": "x"}, {"method": "y"}, {"method": "z"}


@pytest.fixture
def curves():
    """One seed of three methods, over four windows."""
    by_seed = view({"x": [3, 5, 6, 6], "y": [1, 4, 2, 5], "z": [0, 0, 1, 1]})
    records = [
        record | {"seed": 0, "window": record["seed"] + 1, "windows": 4}
        for record in by_seed.records
    ]
    return replace(by_seed, records=records)


def test_sooner_counts_the_windows_to_the_baselines_final_value(curves):
    assert Sooner(X, Y, "return").pairs(curves) == {0: [(2, 4)]}


def test_a_curve_that_never_gets_there_counts_one_window_more(curves):
    assert Sooner(Z, Y, "return").pairs(curves) == {0: [(5, 4)]}


def test_smoother_measures_second_differences(curves):
    assert Smoother(X, Y, "return").pairs(curves)[0][0] == pytest.approx((2**0.5, 50**0.5))


def test_gains_more_subtracts_the_baseline_on_each_side(curves):
    comparison = GainsMore(X | {"window": 1}, X | {"window": 4}, "return", baseline="y")
    assert comparison.pairs(curves) == {0: [(2, 1)]}


def test_wins_count_every_task_and_seed():
    data = view({"x": [[1, 1], [1, -9]], "y": np.zeros((2, 2))}, tasks=("a", "b"))
    claim = Claim("", "", (Wins({"method": "x"}, {"method": "y"}, "return"),))
    assert judge(claim, data).deciding.interval.estimate == 0.75


@pytest.mark.parametrize(("printed", "gap"), [(12, 3), (9, None)])
def test_one_printed_number_for_both_sides_is_no_gap(printed, gap):
    means = [Published({"method": m}, "return", v) for m, v in {"x": printed, "y": 9}.items()]
    data = view({"x": [0, 1], "y": [1, 0]}, published=means)
    assert judge(Claim("", "", beats("x", "y", "return")), data).deciding.paper == gap
