from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("no_figures")
RUN = "run hopper-medium --scale smoke --seeds 1"
PLUGIN = """
from dataclasses import dataclass
from sewa.methods import Selection, Selector

@dataclass(frozen=True)
class Oldest(Selector):
    count: int = 2

    def select(self, pool, objective, rng):
        return Selection.mean_of(range(0, self.count), len(pool))
"""


def test_editing_a_plugin_invalidates_only_its_own_results(sewa, inline, records):
    Path("mine.py").write_text(PLUGIN)
    assert "Oldest" in sewa(RUN, "--methods sgd,sewa,mine.py:Oldest").out
    Path("mine.py").write_text(PLUGIN.replace("range(0,", "range(1,"))
    sewa(RUN, "--methods sgd,sewa,mine.py:Oldest")
    assert [item.method for item in inline[-1].items] == ["mine.py:Oldest"]
    assert inline[-1].plain_run == inline[0].plain_run
    assert [r["selected"] for r in records() if "Oldest" in r["method"]] == [[22]]


def test_a_plugin_sweeps_in_workers_and_its_report_needs_no_code(sewa, records):
    Path("mine.py").write_text(PLUGIN)
    sewa(
        "sweep twins-convex --scale smoke --seeds 1 --methods mine.py:Oldest",
        "--grid Oldest.count=1,3",
    )
    assert [len(record["selected"]) for record in records()] == [1, 3]
    Path("mine.py").unlink()
    assert "Oldest" in next(Path("results/local").glob("*/*.md")).read_text()


def test_an_entry_point_is_found_by_name(sewa, inline, records, monkeypatch):
    Path("packaged.py").write_text(PLUGIN)
    Path("packaged-1.dist-info").mkdir()
    Path("packaged-1.dist-info/METADATA").write_text("Name: packaged\nVersion: 1\n")
    Path("packaged-1.dist-info/entry_points.txt").write_text(
        "[sewa.methods]\nold = packaged:Oldest"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    assert " old " in sewa("list").out
    sewa(
        "reproduce table2 --scale smoke --seeds 1 --tasks hopper-medium",
        "--methods old --set old.count=1",
    )
    assert records()[0]["selected"] == [21]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (None, "no such file"),
        ("def", "SyntaxError"),
        ("", "defines no"),
        ("X = 1", "not a subclass"),
    ],
)
def test_a_broken_plugin_is_named(sewa, source, cause):
    if source is not None:
        Path("mine.py").write_text(source)
    assert cause in sewa(RUN, "--methods mine.py:X", fails=True).err
