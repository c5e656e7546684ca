"""Samples the rows of a table in one pass: Parquet, JSON, CSV or TSV."""

import csv
import hashlib
import heapq
import itertools
import json
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from .common import library

Drawn = tuple[int, dict[int, Any]]  # how many rows there are, and some of them by their number

HEADER_LINES = 30
DELIMITERS = ",;\t|"
NO_DELIMITER = "\x1f"
LARGEST_VALUE = 2**26  # characters, of a cell or a JSON object
BLOCK = 2**20
QUOTED_CELL = re.compile(r'"([^"]|"")*"')
BETWEEN_ROWS = re.compile(r"[\s,]*")
LISTS_ON_LINES = re.compile(r"\]\s*\n\s*\[")  # within one array, a comma would part them


@dataclass(frozen=True)
class Header:
    """The line of a CSV or TSV file that names its columns."""

    line: int  # how many come before it, such as a title or Excel's `sep=;`
    delimiter: str
    names: list[str]
    is_spaced: bool  # whether a space follows each delimiter


def find_header(start: str, columns: Collection[str]) -> Header | None:
    """Find the first of a file's early lines that names one of `columns`, given in lower case."""
    for number, line in enumerate(start.split("\n")[:HEADER_LINES]):
        readings = []
        for delimiter in DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            names = [cell.strip() for cell in cells]
            if any(name.lower() in columns for name in names):
                used = delimiter if names[1:] else NO_DELIMITER
                readings.append(Header(number, used, names, f"{used} " in line))
        if readings:
            return max(readings, key=lambda header: len(header.names))
    return None


def sample_stream(rows: Iterable[Any], count: int, seed: int) -> Drawn:
    """Draw up to `count` rows by their numbers alone, so that the format doesn't change which."""
    found = 0

    def keyed() -> Iterator[tuple[bytes, int, Any]]:
        nonlocal found
        for found, row in enumerate(rows, 1):
            key = hashlib.md5(f"{seed} {found}".encode(), usedforsecurity=False)
            yield key.digest(), found, row

    drawn = heapq.nsmallest(count, keyed())
    return found, {number: row for _, number, row in drawn}


def sample_parquet(path: Path, count: int, seed: int) -> Drawn:
    """Draw up to `count` rows of a Parquet file."""
    parquet = library("pyarrow.parquet")
    try:
        with path.open("rb") as file:  # as a path, it could be taken for a URL
            table = parquet.ParquetFile(file)
            found, rows = sample_stream(range(table.metadata.num_rows), count, seed)
            first = 1
            for batch in table.iter_batches(1000):
                for number in rows.keys() & range(first, first + len(batch)):
                    (rows[number],) = batch.slice(number - first, 1).to_pylist()
                first += len(batch)
    except (library("pyarrow").ArrowException, OSError) as error:
        raise ValueError(f"can't read {path}: {error}") from error
    return found, rows


def sample_json(text: TextIO, path: Path, count: int, seed: int) -> Drawn:
    """Draw up to `count` rows of JSON lines, of an array, or of an object around one array."""
    found, rows = sample_stream(_json_rows(text, path), count, seed)
    # Cutting a text can leave half of an emoji, which no tokenizer takes.
    for number, row in rows.items():
        rows[number] = json.loads(json.dumps(row, ensure_ascii=False).encode(errors="ignore"))
    if found != 1 or not isinstance(rows[1], dict):
        return found, rows

    arrays = {key: value for key, value in rows[1].items() if isinstance(value, list) and value}
    if len(arrays) > 1:
        raise ValueError(f"{path} holds the arrays {list(arrays)!r:.200}; save the rows alone")
    inner = next(iter(arrays.values()), [])
    if not inner or (isinstance(inner[0], dict) and inner[0].keys() & {"role", "from"}):
        return found, rows  # it is one row, and any array is that row's conversation
    return sample_stream(inner, count, seed)


def _json_rows(text: TextIO, path: Path) -> Iterator[Any]:
    """The items of one array, or else the values that follow each other."""
    decoder = json.JSONDecoder()
    block = text.read(BLOCK).lstrip()
    is_array = block.startswith("[") and not LISTS_ON_LINES.search(block)
    position = 1 if is_array else 0
    number = 1
    while True:
        position = BETWEEN_ROWS.match(block, position).end()  # pyright: ignore[reportOptionalMemberAccess]
        try:
            row, position = decoder.raw_decode(block, position)
        except (ValueError, RecursionError) as error:  # the row may go on in the next block
            rest = block[position:]
            more = text.read(min(max(BLOCK, len(rest)), LARGEST_VALUE - len(rest)))
            if not more and rest.strip() == ("]" if is_array else ""):
                return
            if not more:
                cause = getattr(error, "msg", error)
                raise ValueError(
                    f"{path}, row {number}: it is no JSON of up to 64 MB ({cause})"
                ) from error
            block, position = rest + more, 0
        else:
            yield row
            number += 1


def sample_csv(text: TextIO, header: Header, path: Path, count: int, seed: int) -> Drawn:
    """Draw up to `count` rows of a CSV or TSV file. Every cell stays text."""
    named = [name for name in header.names if name]
    if len(set(named)) < len(named):
        raise ValueError(f"{path} has two columns named {max(named, key=named.count)}")
    found, rows = sample_stream(_csv_rows(text, header, path), count, seed)
    return found, {n: dict(zip(header.names, row, strict=False)) for n, row in rows.items()}


def _csv_rows(text: TextIO, header: Header, path: Path) -> Iterator[list[str]]:
    """The cells of each row that isn't blank, filled up to the header's number."""
    width = len(header.names)
    quoting = csv.QUOTE_NONE if _has_stray_quotes(text, header) else csv.QUOTE_MINIMAL
    csv.field_size_limit(max(csv.field_size_limit(), LARGEST_VALUE))
    reader = csv.reader(
        _below(header, text),
        delimiter=header.delimiter,
        quoting=quoting,
        skipinitialspace=header.is_spaced,
        strict=True,
    )
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[width:]):
                raise csv.Error(f"it has {len(cells)} cells, but the header has {width}")
            if any(cell.strip() for cell in cells):
                yield cells + [""] * (width - len(cells))
    except csv.Error as error:
        raise ValueError(f"{path}, line {header.line + 1 + reader.line_num}: {error}") from error


def _below(header: Header, text: TextIO) -> Iterator[str]:
    text.seek(0)
    return itertools.islice(text, header.line + 1, None)


def _has_stray_quotes(text: TextIO, header: Header) -> bool:
    """Whether it is a TSV with a whole row on each line, in which quotes are part of the text."""
    if header.delimiter != "\t":
        return False
    is_stray = False
    for line in _below(header, text):
        if '"' in line:
            cells = line.removesuffix("\n").split("\t")
            if len(cells) < len(header.names) or any(cells[len(header.names) :]):
                return False  # a quoted cell holds a line's end, or a tab
            is_stray |= any(c.startswith('"') and not QUOTED_CELL.fullmatch(c) for c in cells)
    return is_stray
