import json
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from sewa.bench.experiments import EXPERIMENTS
from sewa.bench.records import RecordFolder, lines
from sewa.bench.records.loading import load_views
from sewa.bench.spec.claims import Beats, Claim
from sewa.bench.spec.declarations import from_json, to_json

COMMITTED = Path(__file__).parents[2] / "results"


@pytest.fixture(scope="module")
def record():
    return RecordFolder(COMMITTED / "table2").all_records()[0]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda record: json.dumps(record | {"metrics": None}), "metrics: Input should be"),
        (lambda record: json.dumps(record | {"metrics": {"loss": "1"}}), "metrics.loss"),
        (lambda record: json.dumps(record | {"metrics": {"loss": float("nan")}}), "finite"),
        (lambda record: json.dumps(record | {"seed": "0"}), "seed"),
        (lambda record: json.dumps(record | {"format": 99}), "needs a newer"),
        (lambda record: '{"format": 2}', "experiment: Field required"),
        (lambda record: "[" * 5000, "nested too deeply"),
        (lambda record: "null", "not a record"),
    ],
)
def test_a_bad_line_is_named(sewa, record, damage, cause):
    Path("records.jsonl").write_text(f"{json.dumps(record)}\n{damage(record)}\n")
    error = sewa("report .", fails=True).err
    assert ("records.jsonl, line 2" in error, cause in error) == (True, True), error


def test_adding_a_record_neither_reads_nor_rewrites_the_others(record, monkeypatch):
    folder = RecordFolder(Path("out"))
    folder.add([record], [], [])
    first = Path("out/records.jsonl").stat()
    with monkeypatch.context() as patch:
        patch.delattr(lines, "migrated")
        folder.add([record | {"seed": 1}], [], [])
    second = Path("out/records.jsonl").stat()
    assert (second.st_ino, second.st_size) == (first.st_ino, 2 * first.st_size)


def test_a_kill_in_the_middle_of_adding_leaves_the_file_whole(record, monkeypatch):
    folder = RecordFolder(Path("out"))
    folder.add([record], [], [])
    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", lambda *arguments, **more: None)  # the marker stays
        folder.add([record | {"seed": 1}], [], [])
    Path("out/records.jsonl").write_bytes(Path("out/records.jsonl").read_bytes()[:-50])
    assert folder.records() == [record]
    folder.add([record | {"seed": 2}], [], [])
    assert [one["seed"] for one in folder.records()] == [0, 2]


def test_every_declaration_survives_being_stored():
    for experiment in EXPERIMENTS.values():
        for scale in ("paper", "small", "smoke"):
            declared = experiment.at(scale)
            assert from_json(json.loads(json.dumps(to_json(declared), allow_nan=False))) == declared


def test_a_folder_opens_without_the_code_that_declared_it(sewa, inline, no_figures, monkeypatch):
    @dataclass(frozen=True)
    class Crushes(Beats):
        pass

    claims = (*EXPERIMENTS["table2"].claims, Claim("Mine", "ours", (Crushes({}, {}, "loss"),)))
    mine = replace(EXPERIMENTS["table2"], name="mine", title="My study", claims=claims)
    with monkeypatch.context() as patch:
        patch.setitem(EXPERIMENTS, "mine", mine)
        sewa("reproduce mine --scale smoke --seeds 1 --tasks hopper-medium --methods sgd")
    (view,) = load_views(Path("results/local/mine"))
    assert (view.experiment.title, view.experiment.claims) == ("My study", claims[:-1])
    assert view.experiment.notes[-1] == "Not judged, as its comparison is a plug-in: Mine."
