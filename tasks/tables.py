"""The one reader of tables: CSV, TSV, JSON and Parquet. A text file may be gzipped."""

import csv
import gzip
import itertools
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

SUFFIXES = (".parquet", ".jsonl", ".json", ".csv", ".tsv")
OTHER_DELIMITERS = ";\t"
LONGEST_CELL = 2**30

NumberedRow = tuple[int, list[str]]  # its line in the file, and its cells


def form_of(path: Path) -> str:
    """The file's suffix in lower case, without any .gz after it."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def open_text(path: Path, newline: str | None = None) -> Iterator[TextIO]:
    """Open a file of text in UTF-8."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", newline=newline) as file:
            yield file
    except UnicodeError as error:
        raise ValueError(f"{path} is not text in UTF-8: {error}") from error
    except (gzip.BadGzipFile, EOFError, csv.Error) as error:
        raise ValueError(f"{path} is damaged: {error}") from error


def delimited_rows(path: Path, is_first_row: Callable[[list[str]], bool]) -> Iterator[NumberedRow]:
    """The rows of a CSV or TSV file that aren't blank. In a TSV file, quotes are text.

    A CSV file's delimiter is a comma, unless `is_first_row` holds with a semicolon or a tab.
    """
    csv.field_size_limit(LONGEST_CELL)
    if form_of(path) == ".tsv":
        return _rows(path, delimiter="\t", quoting=csv.QUOTE_NONE)
    for delimiter in OTHER_DELIMITERS:
        _, first = next(_rows(path, delimiter=delimiter), (0, []))
        if len(first) > 1 and is_first_row(first):
            return _rows(path, delimiter=delimiter)
    return _rows(path)


def _rows(path: Path, **dialect: Any) -> Iterator[NumberedRow]:
    with open_text(path, newline="") as file:
        reader = csv.reader(file, **dialect)
        for row in reader:
            if "".join(row).strip():
                yield reader.line_num, row


def column_of(path: Path, name: str) -> Iterator[Any]:
    """Stream one column of a table with a header. A row that lacks it gives None."""
    form = form_of(path)
    if form == ".parquet":
        return _parquet_column(path, name)
    return _json_column(path, name) if form in (".json", ".jsonl") else _csv_column(path, name)


def require_column(name: str, names: Any) -> None:
    """Raise ValueError unless `name` is among the columns' names."""
    if name not in names:
        raise ValueError(f"it has {', '.join(names)}; choose one with column=NAME")


def _parquet_column(path: Path, name: str) -> Iterator[Any]:
    from pyarrow import parquet

    with parquet.ParquetFile(path) as file:
        require_column(name, file.schema_arrow.names)
        for batch in file.iter_batches(1000, columns=[name]):
            yield from batch[name].to_pylist()


def _json_column(path: Path, name: str) -> Iterator[Any]:
    with open_text(path) as file:
        lines = (line for line in file if line.strip())
        first = next(lines, "")
        if first.lstrip().startswith("["):
            rows = json.loads(first + file.read())
        else:
            rows = map(json.loads, itertools.chain([first] if first else [], lines))
        names = {}
        for row in rows:
            if not isinstance(row, dict):
                raise ValueError("its rows are not JSON objects")
            if name not in names:
                names |= row
            yield row.get(name)
        require_column(name, names)


def _csv_column(path: Path, name: str) -> Iterator[str | None]:
    rows = delimited_rows(path, lambda header: name in header)
    _, header = next(rows, (0, [name]))
    require_column(name, header)
    position = header.index(name)
    for line, row in rows:
        if "".join(row[len(header) :]).strip():
            raise ValueError(f"line {line} has more cells than its header; quote the text")
        yield row[position] if position < len(row) else None
