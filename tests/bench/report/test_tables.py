import csv
from pathlib import Path

import pytest

from sewa.bench import load_results

pytestmark = pytest.mark.usefixtures("inline", "no_figures")


def table(pattern):
    (path,) = Path("results/local").glob(f"*/*-{pattern}.csv")
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.mark.parametrize(("option", "reference"), [("", "sgd"), ("--reference lawa", "lawa")])
def test_gains_are_over_the_last_checkpoint_or_the_reference(sewa, option, reference):
    sewa("run gpt --scale smoke --seeds 5-7 --methods sgd,lawa,ema")
    sewa("report", option)
    losses = load_results().pivot(index="seed", columns="method", values="loss")
    assert list(losses.index) == [5, 6, 7]
    (row,) = table("loss-paired")
    assert float(row["EMA"]) == pytest.approx((losses["ema"] - losses[reference]).mean(), rel=1e-3)


def test_a_reference_without_records_is_refused(sewa):
    sewa("run twins-convex --scale smoke --seeds 1 --methods sgd")
    assert "no records of twa" in sewa("report --reference twa", fails=True).err


def test_a_cell_is_not_compared_with_itself(sewa):
    Path("mine.py").write_text("""
from sewa.bench import Experiment, Table
TABLE = Table("loss", columns=("K",), versus={"method": "lawa", "K": 2})
STUDY = Experiment("mine", "Mine", ("gpt",), ("lawa",), {"K": (2, 9)}, seeds=2, tables=(TABLE,))
""")
    sewa("reproduce mine.py:STUDY --scale smoke")
    (means,), (paired,) = table("loss"), table("loss-paired")
    assert not paired.get("K = 2")
    difference = float(means["K = 2"]) - float(means["K = 9"])
    assert float(paired["K = 9"]) == pytest.approx(difference, abs=1e-4)
