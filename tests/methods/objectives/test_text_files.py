"""However a file was saved, the same rows are read, and a sample comes from all over it."""

import csv
import gzip
import io
import json
import sys
from pathlib import Path

import pytest

from sewa.methods.objectives.rows import Row
from sewa.methods.objectives.text_files import sample_rows

TEXTS = ["NA", "007", 'she said "no", twice', "two\nlines", "é; 😀", "'tis", "# no comment"]
ROWS = [{"text": text, "label": str(number % 2)} for number, text in enumerate(TEXTS)]
JSONL = "".join(json.dumps(row) + "\n" for row in ROWS)


def table(delimiter=","):
    text = io.StringIO()
    writer = csv.DictWriter(text, ["text", "label"], delimiter=delimiter, lineterminator="\n")
    writer.writeheader()
    writer.writerows(ROWS)
    return text.getvalue()


def sample(name, content=None, count=100, seed=0, encoding=None):
    if content is not None:
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return sample_rows(Path(name), count, seed, {"text"}, 200, encoding)


def read(name, content=None, **options):
    rows = sample(name, content, **options).rows
    return [rows[number] for number in sorted(rows)]


FILES = {
    "plain.csv": table(),
    "semicolons.csv": table(";"),
    "excel.csv": "\ufeffsep=;\r\n" + table(";").replace("\n", "\r\n"),
    "title.csv": "Validation set\n\n" + table(),
    "padded-title.csv": "Validation set,\n,\n" + table() + ",\n\n",
    "quoted.tsv": table("\t"),
    "unicode-text.txt": table("\t").encode("utf-16"),
    "packed.csv.gz": gzip.compress(table().encode()),
    "plain.jsonl": JSONL,
    "lines.jl": JSONL,
    "lines.txt": JSONL,
    "packed.jsonl.gz": gzip.compress(JSONL.encode()),
    "wide.jsonl": JSONL.encode("utf-16"),
    "cut-emoji.jsonl": JSONL.replace("NA", "NA\\ud83d"),
    "array.json": json.dumps(ROWS, indent=1),
    "wrapped.json": json.dumps({"version": 1, "data": ROWS}),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_reads_as_the_clean_one(name):
    assert read(name, FILES[name]) == ROWS


@pytest.mark.parametrize("name", ["v.parquet", "v*.parquet", "it's\\[1]; --.parquet"])
def test_parquet_is_read_by_its_exact_name(name):
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS[:1]), "v2.parquet")
    with Path(name).open("wb") as file:
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), file)
    assert read(name) == ROWS


def test_stray_quotes_in_a_tsv_join_no_rows():
    texts = ['"an opening', "between", 'a closing"', '"whole"']
    content = "text\tlabel\n" + "".join(f"{text}\t1\n" for text in texts)
    assert [row["text"] for row in read("v.tsv", content)] == texts


def test_quoted_line_ends_are_read_all_through_a_long_csv():
    words = "some words here " * 125
    lines = [f'"{words}\n{number},x\n""q""",{number}\n' for number in range(1, 10_001)]
    drawn = sample("v.csv", "text,label\n" + "".join(lines))
    assert drawn.found == 10_000
    assert all(row["label"] == str(number) for number, row in drawn.rows.items())


def test_a_single_column_keeps_its_commas():
    assert read("v.csv", "text\na, b\nc, d\n") == [{"text": "a, b"}, {"text": "c, d"}]


def test_an_escaped_backslash_is_no_cut_emoji():
    rows = [{"text": "\\ud83d"}, {"text": "😀"}]
    assert read("v.json", json.dumps(rows)) == rows


def test_one_conversation_is_one_row():
    row = {"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]}
    assert read("v.json", json.dumps(row)) == [row]


def test_a_text_that_is_nan_is_a_blank_cell():
    missing, present = read("v.jsonl", '{"text": NaN}\n{"text": "nan"}\n')
    assert not Row.of(missing).has("text")
    assert Row.of(present).has("text")


def test_a_parquet_file_gives_its_maps_and_its_json_as_objects():
    import pyarrow.parquet

    turn = {"role": "user", "content": "a"}
    columns = {
        "messages": pyarrow.array([[json.dumps(turn)]]).cast(pyarrow.list_(pyarrow.json_())),
        "translation": pyarrow.array([{"en": "b"}], pyarrow.map_(pyarrow.utf8(), pyarrow.utf8())),
    }
    pyarrow.parquet.write_table(pyarrow.table(columns), "v.parquet")
    assert read("v.parquet") == [{"messages": [turn], "translation": {"en": "b"}}]


def test_a_named_encoding_is_used():
    assert read("v.csv", "text\ncafé €\n".encode("cp1252"), encoding="cp1252") == [
        {"text": "café €"}
    ]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("v.csv", "text\ncafé\n".encode("cp1252"), "--encoding"),
        ("v.txt", "some text".encode("utf-16-le"), "--encoding"),
        ("v.csv", "Title\ntext,label\na,1\nb,c,1\n", r"v\.csv, line 4: it has 3 cells"),
        ("v.csv", "story,topic\na,1\n", "story,topic.*--column"),
        ("v.csv", "text,text\na,b\n", "two columns named text"),
        ("v.jsonl", '{"text": "a"}\n{"text": \n{"text": "b"}\n', r"v\.jsonl: Malformed JSON at"),
        ("v.json", '{"train": [{}], "test": [{}]}', "train.*test"),
        ("v.parquet", "text", r"can't read v\.parquet"),
        ("v.txt.gz", gzip.compress(b"some text")[:-6], "damaged gzip"),
        ("v.txt", " \n", "is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.startswith("v.") else "",
)
def test_a_bad_file_is_refused_with_its_cause(name, content, cause):
    with pytest.raises(ValueError, match=cause):
        sample(name, content)


def test_passages_hold_all_of_a_plain_text_and_split_no_word():
    content = "".join(f"word{n}" + ("\n" if n % 50 == 0 else " ") for n in range(1000))
    passages = [row["text"] for row in read("v.txt", content, count=1000)]
    assert len(passages) > 40
    assert [word for passage in passages for word in passage.split()] == content.split()


@pytest.mark.parametrize("name", ["v.jsonl", "v.csv", "v.txt"])
def test_a_sample_is_seeded_and_spread_over_the_file(name):
    line = {"v.jsonl": '{"text": "a"}\n', "v.csv": "text\n", "v.txt": "word " * 50 + "\n"}[name]
    drawn = sample(name, line * 10_000)
    assert drawn.found >= 9_999
    assert {number * 5 // (drawn.found + 1) for number in drawn.rows} == set(range(5))
    assert list(sample(name).rows) == list(drawn.rows) != list(sample(name, seed=1).rows)


@pytest.mark.parametrize("name", ["plain.jsonl", "wrapped.json"])
def test_the_format_does_not_change_the_sample(name):
    as_json, as_csv = sample(name, FILES[name], count=3), sample("v.csv", table(), count=3)
    assert list(as_json.rows.items()) == list(as_csv.rows.items())


def test_a_missing_library_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "duckdb", None)
    with pytest.raises(ValueError, match="needs the library duckdb"):
        sample("v.jsonl", JSONL)
