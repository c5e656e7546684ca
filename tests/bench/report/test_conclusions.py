from dataclasses import replace

import numpy as np
import pytest
from made_up import view

from sewa.bench.report.conclusions import committed_conclusion, conclusion
from sewa.bench.spec.claims import Claim, beats

NOISE = np.array([0, 1, -1, 0.5, -0.5])


def arm(data, seeds=5, **leads):
    returns = {"sewa": 1000 + NOISE} | {rival: 1000 - v + 0 * NOISE for rival, v in leads.items()}
    records = view(returns, data=data)
    claim = Claim("SeWA beats every baseline", "5.1", beats("sewa", leads, "return"))
    declared = replace(records.experiment, name="study", claims=(claim,), registered=True)
    return replace(records, experiment=replace(declared, seeds=seeds))


def test_the_conclusion_is_what_holds_on_both_arms():
    text = conclusion([arm("A", sgd=100, ema=0, lawa=5), arm("B", sgd=90, ema=0.1, lawa=15)])
    assert text.endswith(
        "the claim that SeWA beats every baseline fails: SeWA is ahead of SGD, "
        "equivalent (within ±1%) to EMA, and less than 2% ahead of LAWA."
    )


def test_arms_that_disagree_are_both_named():
    text = conclusion([arm("A", sgd=100, ema=50), arm("B", sgd=100, ema=-50)])
    assert "is supported on A, but fails on B: SeWA is ahead of SGD." in text
    assert "disagree on EMA, where it is ahead of it on A, and behind it on B." in text


def test_there_is_no_conclusion_until_both_arms_are_complete():
    text = conclusion([arm("A", sgd=100), arm("B", seeds=9, sgd=100)])
    assert "no answer yet" in text
    assert "on B, 5 of its 9 seeds are in" in text


@pytest.mark.parametrize(
    ("options", "said"),
    [("--seeds 2", "With 2 seeds, SeWA is"), ("--tasks hopper-medium", "it needs all the tasks")],
)
def test_table_2_ends_with_what_it_can_tell_and_the_confirmation(
    sewa, inline, no_figures, options, said
):
    out = " ".join(sewa("reproduce table2 --scale smoke --methods sgd,sewa", options).out.split())
    assert said in out
    assert out.endswith(committed_conclusion("confirm"))
