"""Reads plain text, JSONL, CSV and Parquet."""

import csv
import io
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .common import library

Row = dict[str, Any]
TEXT_COLUMNS = (
    *[("text",), ("messages",), ("prompt", "completion"), ("sentence",), ("content",)],
    *[("sentence1", "sentence2"), ("premise", "hypothesis"), ("question", "sentence")],
)
LABEL_COLUMNS = (("label",), ("labels",), ("class",))
PASSAGE = 4000  # characters of plain text, after which it is cut at the next line's end


def read_rows(path: Path) -> dict[str, Row]:
    """By where they are in the file. Plain text comes as passages in a column named `text`."""
    suffix = path.suffix.lower()
    if not path.is_file():
        raise ValueError(f"{path} is no file")
    if suffix == ".parquet":
        try:
            rows = library("pyarrow.parquet").read_table(path).to_pylist()
        except library("pyarrow").ArrowException as error:
            raise ValueError(f"{path} is not readable Parquet: {error}") from error
        return {f"row {number}": row for number, row in enumerate(rows, 1)}
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeError as error:
        raise ValueError(f"{path} is not text in UTF-8: {error}") from error
    if suffix in (".jsonl", ".ndjson", ".json"):
        return _json_rows(text, path)
    if suffix in (".csv", ".tsv"):
        return _csv_rows(text, path)
    passages = re.findall(rf".{{1,{PASSAGE}}}[^\n]{{0,{PASSAGE}}}\n?", text.strip(), re.DOTALL)
    return {f"passage {number}": {"text": one} for number, one in enumerate(passages, 1)}


def _json_rows(text: str, path: Path) -> dict[str, Row]:
    is_array, rows = text.lstrip().startswith("["), {}
    for number, line in enumerate([text] if is_array else text.split("\n"), 1):
        try:
            content = json.loads(line) if line.strip() else []
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{path}, line {number}, is not JSON: {error}") from error
        for position, row in enumerate(content if isinstance(content, list) else [content], 1):
            place = f"row {position}" if is_array else f"line {number}"
            rows[place] = row if isinstance(row, dict) else {"text": row}
    return rows


def _csv_rows(text: str, path: Path) -> dict[str, Row]:
    header = text.lstrip("\n").partition("\n")[0]
    delimiter = max("\t,;" if path.suffix.lower() == ".tsv" else ",;\t", key=header.count)
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader, names, rows = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True), [], {}
    try:
        for cells in (cells for cells in reader if any(cell.strip() for cell in cells)):
            if any(cells[len(names) :]) and names:
                raise csv.Error(f"it has more cells than the header, {delimiter.join(names)!r:.60}")
            if names:
                rows[f"line {reader.line_num}"] = dict(zip(names, cells, strict=False))
            names = names or cells
    except csv.Error as error:
        raise ValueError(f"{path}, line {reader.line_num}: {error}") from error
    return rows


def find_columns(
    rows: dict[str, Row],
    usual: Sequence[Sequence[str]],
    named: Sequence[str],
    path: Path,
    option: str,
) -> list[str]:
    """Those that were `named`, or else the fullest of the `usual` sets that is there."""
    if not rows:
        raise ValueError(f"{path} holds no text")
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    spelled = {column.strip().lower(): column for column in columns} | {c: c for c in columns}
    choices = [names for names in ([named] if named else usual) if spelled.keys() >= set(names)]
    if not choices:
        wanted = " and ".join(named or usual[0])
        raise ValueError(
            f"{path} has no column {wanted}, but {columns!r:.200}; name one with {option}"
        )
    return [
        spelled[name] for name in (choices[0] if choices[0] == usual[0] else max(choices, key=len))
    ]
