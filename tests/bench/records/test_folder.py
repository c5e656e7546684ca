import json
from pathlib import Path

import pytest

from sewa.bench.records import lines
from sewa.bench.records.folder import RecordFolder

COMMITTED = Path(__file__).parents[3] / "results"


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
    assert "records.jsonl, line 2" in error
    assert cause in error


def test_adding_a_record_neither_reads_nor_rewrites_the_others(record, monkeypatch):
    folder = RecordFolder(Path("out"))
    folder.add([record], [], [])
    first = Path("out/records.jsonl").stat()
    with monkeypatch.context() as patch:
        patch.delattr(lines, "migrated")
        folder.add([record | {"seed": 1}], [], [])
    second = Path("out/records.jsonl").stat()
    assert (second.st_ino, second.st_size) == (first.st_ino, 2 * first.st_size)


@pytest.fixture
def killed_while_adding(record, monkeypatch):
    folder = RecordFolder(Path("out"))
    folder.add([record], [], [])
    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", lambda *arguments, **more: None)  # the marker stays
        folder.add([record | {"seed": 1}], [], [])
    Path("out/records.jsonl").write_bytes(Path("out/records.jsonl").read_bytes()[:-50])
    return folder


def test_a_record_that_a_kill_cut_short_is_ignored(killed_while_adding, record):
    assert killed_while_adding.records() == [record]


def test_the_next_record_takes_the_place_of_one_that_was_cut_short(killed_while_adding, record):
    killed_while_adding.add([record | {"seed": 2}], [], [])
    assert [kept["seed"] for kept in killed_while_adding.records()] == [0, 2]
