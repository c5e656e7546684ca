"""Samples the rows of a table in one pass: Parquet and JSON with DuckDB, and CSV with `csv`.

DuckDB is given only a scratch file of ours, so no user's path is ever read as SQL, a glob or a URL.
Its CSV reader doesn't suit texts that span lines: in parallel it refuses valid files, and otherwise
it keeps the whole file in memory.
"""

import csv
import glob
import hashlib
import heapq
import itertools
import json
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from ..checkpoints.outputs import temporary_folder
from ..core.libraries import library

Drawn = tuple[int, dict[int, Any]]  # how many rows there are, and some of them by their number

HEADER_LINES = 30
DELIMITERS = ",;\t|"
NO_DELIMITER = "\x1f"
LARGEST_VALUE = 2**26  # of a cell or a JSON object
BLOCK = 2**20
MOST_ROWS = 999_999  # that DuckDB's min_by keeps
QUOTED_CELL = re.compile(r'"([^"]|"")*"')
# An escaped backslash, a whole surrogate pair, or half of one.
ESCAPE = re.compile(r"(\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w)|\\ud[89a-f]\w\w", re.IGNORECASE)

SAMPLE = """
    SELECT count(*), to_json(min_by([to_json(number), content], md5($seed || number), $count))
    FROM (SELECT row_number() OVER () AS number, content FROM ({rows}))
"""
PARQUET = "SELECT to_json(t) AS content FROM read_parquet($path, hive_partitioning = false) t"
JSON = """
    SELECT json(json) AS content FROM read_json_objects(
        $path, format = 'auto', maximum_object_size = $largest, hive_partitioning = false)
"""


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
    """Draw up to `count` rows as `SAMPLE` does, so that a table's format doesn't change which."""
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
    with temporary_folder() as folder:
        scratch = folder / "table"
        scratch.symlink_to(path.resolve())
        return _sample(PARQUET, {}, scratch, path, count, seed)


def sample_json(text: TextIO, path: Path, count: int, seed: int) -> Drawn:
    """Draw up to `count` rows of JSON lines, of an array, or of an object around one array."""
    with temporary_folder() as folder:
        scratch = folder / "table"
        with scratch.open("w", encoding="utf-8") as copy:
            copy.writelines(_without_cut_characters(text))
        found, rows = _sample(JSON, {"largest": LARGEST_VALUE}, scratch, path, count, seed)
    if found != 1 or not isinstance(rows[1], dict):
        return found, rows

    arrays = {key: value for key, value in rows[1].items() if isinstance(value, list) and value}
    if len(arrays) > 1:
        raise ValueError(f"{path} holds the arrays {list(arrays)!r:.200}; save the rows alone")
    inner = next(iter(arrays.values()), [])
    if not inner or (isinstance(inner[0], dict) and inner[0].keys() & {"role", "from"}):
        return found, rows  # it is one row, and any array is that row's conversation
    return sample_stream(inner, count, seed)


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


def _without_cut_characters(text: TextIO) -> Iterator[str]:
    """JSON without the halves of emoji that cutting a text leaves, which no tokenizer takes."""
    longest_escape = len(r"\ud83d\ude00")
    while block := text.read(BLOCK):
        while "\\" in block[-longest_escape:] and (more := text.read(longest_escape)):
            block += more
        yield ESCAPE.sub(r"\1", block)


def _sample(
    rows: str, settings: dict[str, Any], scratch: Path, path: Path, count: int, seed: int
) -> Drawn:
    """Each row gets a random key from its number and the seed, and the least keys stay."""
    duckdb = library("duckdb")
    config = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "temp_directory": str(scratch.with_name("spill")),
        "threads": 1,  # rows are numbered in the file's order
    }
    given = {"path": glob.escape(str(scratch)), "seed": f"{seed} ", "count": min(count, MOST_ROWS)}
    try:
        with duckdb.connect(config=config) as database:
            database.execute("SET enable_progress_bar = false")
            found, drawn = database.execute(SAMPLE.format(rows=rows), given | settings).fetchone()
    except duckdb.Error as error:
        raise ValueError(f"can't read {path}: {_cause(error, scratch, path)}") from error
    return found, dict(json.loads(drawn or "[]"))


def _cause(error: Exception, scratch: Path, path: Path) -> str:
    """DuckDB's message, without its advice on options that the user can't set."""
    message = re.split(r"\n\n|Possible |Try ", str(error))[0].replace(str(scratch), str(path))
    # It names the record after the faulty one.
    message = re.sub(
        r" in file .*, at byte \d+ in \S+ (\d+)", r" at or just before row \1", message
    )
    if "maximum_object_size" in message:
        return f"one object in it has over {LARGEST_VALUE >> 20} MB; save it with one row a line"
    lines = message.partition("Error: ")[2].strip().splitlines()
    return "; ".join(f"{line:.200}" for line in lines)
