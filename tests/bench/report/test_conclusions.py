from dataclasses import replace

import numpy as np
import pytest
from made_up import view

from sewa.bench.report.conclusions import committed_conclusion, conclusion, what_a_run_can_tell
from sewa.bench.spec.claims import Claim, beats
from sewa.bench.spec.experiment import Published

NOISE = np.array([0, 1, -1, 0.5, -0.5])


def arm(data, seeds=5, **leads):
    returns = {"sewa": 1000 + NOISE} | {rival: 1000 - v + 0 * NOISE for rival, v in leads.items()}
    records = view(returns, data=data)
    claim = Claim("SeWA beats every baseline", "5.1", beats("sewa", leads, "return"))
    declared = replace(records.experiment, name="study", claims=(claim,), registered=True)
    return replace(records, experiment=replace(declared, seeds=seeds))


def test_the_conclusion_is_what_holds_on_both_arms():
    numbers = {"sewa": 1000, "ema": 950}
    paper = tuple(Published({"method": name}, "return", value) for name, value in numbers.items())
    arms = [arm("A", sgd=100, ema=0, lawa=5), arm("B", sgd=90, ema=0.1, lawa=6)]
    arms = [replace(one, experiment=replace(one.experiment, published=paper)) for one in arms]
    text = conclusion(arms)
    assert text.endswith(
        "The claim that SeWA beats every baseline fails: SeWA is ahead of SGD, "
        "equivalent (within ±1%) to EMA, and less than 1% ahead of LAWA. "
        "Any lead over EMA is smaller than published."
    )


def test_a_lead_that_is_small_on_one_arm_still_holds_on_both():
    text = conclusion([arm("A", sgd=100, lawa=50), arm("B", sgd=100, lawa=5)])
    assert text.endswith("SeWA is ahead of SGD and LAWA.")


def test_arms_that_disagree_are_both_named():
    text = conclusion([arm("A", sgd=100, ema=50), arm("B", sgd=100, ema=-50)])
    assert text.endswith(
        "is supported on A, but fails on B: SeWA is ahead of SGD. The sources disagree."
    )


def test_a_lead_is_smaller_than_published_only_if_both_arms_show_that():
    numbers = {"sewa": 1000, "sgd": 900, "ema": 950, "lawa": 950}
    paper = tuple(Published({"method": name}, "return", value) for name, value in numbers.items())
    arms = [arm("A", sgd=100, ema=20, lawa=20), arm("B", sgd=100, ema=20, lawa=50)]
    arms = [replace(one, experiment=replace(one.experiment, published=paper)) for one in arms]
    assert conclusion(arms).endswith("Any lead over EMA is smaller than published.")


def with_returns(data, rival, returns):
    """An arm in which one rival has these returns."""
    records = [
        record | {"metrics": {"return": returns[record["seed"]]}}
        if record["method"] == rival
        else record
        for record in data.records
    ]
    return replace(data, records=records)


def test_an_arm_that_shows_less_does_not_disagree():
    noisy = with_returns(arm("B", sgd=100, ema=0), "ema", 950 + 200 * NOISE)
    text = conclusion([arm("A", sgd=100, ema=50), noisy])
    assert "is supported on A, but is inconclusive on B: SeWA is ahead of SGD." in text
    assert "disagree" not in text


def test_a_lead_by_the_one_sided_test_is_called_a_lead():
    data = with_returns(arm("A", ema=0), "ema", 915 + 101 * NOISE)  # t = 2.4, with 4 degrees
    assert conclusion([data]).endswith("is supported: SeWA is ahead of EMA.")


def test_a_deficit_that_the_corrected_test_does_not_show_is_not_called_one():
    data = with_returns(arm("A", sgd=100, ema=0), "ema", 1110 + 101 * NOISE)  # t = -3.1
    text = conclusion([data])
    assert "is inconclusive" in text
    assert text.endswith("neither shown to lead nor to match EMA.")


def with_failure(data, method, seed):
    failure = data.records[0] | {"method": method, "seed": seed, "error": "diverged"}
    kept = [one for one in data.records if (one["method"], one["seed"]) != (method, seed)]
    return replace(data, records=kept, failures=[failure])


def test_a_failure_outside_the_registered_seeds_changes_nothing():
    data = arm("A", sgd=100)
    assert conclusion([with_failure(data, "sgd", 77)]) == conclusion([data])


def test_a_failed_registered_seed_leaves_no_answer_even_if_another_comparison_fails():
    text = conclusion([with_failure(arm("A", sgd=100, ema=-50), "sgd", 2)])
    assert text.endswith("no answer yet: on A, 4 of its 5 seeds are in, and 1 failed.")


def test_a_published_deficit_is_not_called_a_lead():
    data = arm("A", sgd=100, ema=5)
    numbers = {"sewa": 1000, "sgd": 900, "ema": 1020}
    paper = tuple(Published({"method": name}, "return", value) for name, value in numbers.items())
    data = replace(data, experiment=replace(data.experiment, published=paper))
    assert what_a_run_can_tell(data).endswith("the paper's leads are -20 to +100.")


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
    quoted = " ".join(committed_conclusion("confirm").split())
    assert f"{quoted} No committed record has the scale" in out


def test_a_run_announces_no_lead_that_could_be_luck_among_its_comparisons():
    data = with_returns(arm("A", sgd=100, ema=0), "ema", 890 + 101 * NOISE)  # t = 3.1
    assert "neither shown to lead nor to match EMA" in what_a_run_can_tell(data)
