import sys
from functools import partial
from pathlib import Path

import pytest

from sewa.bench.engine.code_versions import version_of
from sewa.methods.core.registry import find_method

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


def test_an_entry_point_is_found_by_name(sewa, inline, records, monkeypatch):
    Path("packaged.py").write_text(PLUGIN)
    Path("packaged-1.dist-info").mkdir()
    Path("packaged-1.dist-info/METADATA").write_text("Name: packaged\nVersion: 1\n")
    Path("packaged-1.dist-info/entry_points.txt").write_text(
        "[sewa.methods]\nold = packaged:Oldest"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    assert "\nold " in sewa("list").out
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


@pytest.mark.parametrize(
    ("edited", "source"),
    [
        ("base/mine.py", "from base.mine import Oldest as Parent\nclass Oldest(Parent): pass"),
        ("base/mine.py", f"import base.mine\n{PLUGIN}"),
    ],
    ids=["a parent in a file of the same name", "a file that it imports"],
)
def test_all_of_a_plugins_own_files_are_watched(edited, source, monkeypatch):
    Path("base").mkdir()
    Path("base/mine.py").write_text(PLUGIN)
    Path("mine.py").write_text(source)
    monkeypatch.setattr(sys, "path", [*sys.path])
    kind = find_method("mine.py:Oldest")
    before = version_of(kind)
    Path(edited).write_text(PLUGIN.replace("range(0,", "range(1,"))
    assert version_of(kind) != before
    del sys.modules["base"], sys.modules["base.mine"]


def test_a_worker_refuses_a_method_that_changed_after_planning(sewa, inline, records, monkeypatch):
    Path("mine.py").write_text(PLUGIN)
    edit = partial(Path("mine.py").write_text, PLUGIN.replace("range(0,", "range(1,"))
    monkeypatch.setattr("sewa.bench.run.runner.require_space", lambda *arguments: edit())
    error = sewa(RUN, "--methods sgd,mine.py:Oldest", fails=True).err
    assert "the code of mine.py:Oldest changed after the run was planned" in error
    assert [record["method"] for record in records()] == ["sgd"]


def test_a_worker_refuses_an_engine_that_changed_after_planning(sewa, inline, monkeypatch):
    monkeypatch.setattr("sewa.bench.engine.worker.engine_version", lambda: "edited")
    assert "the code of engine changed" in sewa(RUN, "--methods sgd", fails=True).err


BOTH = """
from dataclasses import dataclass
from sewa.methods import Selection, Selector
from sewa.methods.lookahead import LookaheadRule

@dataclass(frozen=True)
class Both(LookaheadRule, Selector):
    def select(self, pool, objective, rng):
        return Selection.mean_of([len(pool) - 1], len(pool))
"""


def test_a_rule_that_selects_chooses_from_its_own_run(sewa, inline, records):
    Path("mine.py").write_text(BOTH)
    sewa(RUN, "--methods sgd,lookahead,mine.py:Both --set steps=122")
    lookahead, both, sgd = (record["metrics"] for record in records())
    assert lookahead == both != sgd
