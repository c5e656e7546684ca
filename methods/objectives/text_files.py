"""Draws a seeded sample of rows from all over a file, without holding the file in memory."""

import codecs
import gzip
import re
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from . import tables
from .common import BATCHES

PEEK = 2**16  # characters that are read to tell the format
SHORTEST_PASSAGE = 32  # characters
PLAIN = "plain text"
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson", ".jl")
TABLE_SUFFIXES = (".csv", ".tsv", ".tab")
JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"|\s*\[\s*"[^\n]*"\s*[,\]]\s*\n')
BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # it starts as UTF-16's does, so it comes first
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


@dataclass(frozen=True)
class RowSample:
    """Some rows of a file. Plain text comes as passages, in a column named `text`."""

    format: str
    found: int  # how many rows the file has
    rows: dict[int, Any]  # in a random order, by their number in the file

    @property
    def unit(self) -> str:
        """What a row is called."""
        return "passage" if self.format == PLAIN else "row"


def sample_rows(
    path: Path,
    count: int,
    seed: int,
    columns: Collection[str],
    passage: int,
    encoding: str | None = None,
) -> RowSample:
    """Draw up to `count` rows from Parquet, JSON, CSV, TSV or plain text.

    A table's header is the line that has one of `columns`, which are in lower case. Plain text is
    cut into passages of about `passage` characters.
    """
    with path.open("rb") as file:
        is_parquet = file.read(4) == b"PAR1"
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if is_parquet or suffix == ".parquet":
        return RowSample("Parquet", *tables.sample_parquet(path, count, seed))

    with _opened(path, encoding) as text:
        start = text.read(PEEK)
        if "\0" in start:
            raise UnicodeError("it holds null characters")
        if not start.strip():
            raise ValueError(f"{path} is empty")
        text.seek(0)
        if suffix in JSON_SUFFIXES or JSON_START.match(start):
            return RowSample("JSON", *tables.sample_json(text, path, count, seed))
        header = tables.find_header(start, columns)
        if header and (suffix in TABLE_SUFFIXES or (header.line == 0 and len(header.names) > 1)):
            kind = "TSV" if header.delimiter == "\t" else "CSV"
            return RowSample(kind, *tables.sample_csv(text, header, path, count, seed))
        if suffix in TABLE_SUFFIXES:
            first = start.strip().partition("\n")[0]
            raise ValueError(
                f"{path} starts with {first!r:.200}, and has no header with a column that is "
                "known or was named; name its columns with --column"
            )
        return RowSample(PLAIN, *_sample_passages(text, count, seed, passage))


@contextmanager
def _opened(path: Path, encoding: str | None) -> Iterator[TextIO]:
    """The file as text. Its encoding is never guessed."""
    with path.open("rb") as file:
        opener = gzip.open if file.read(2) == b"\x1f\x8b" else open
    try:
        with opener(path, "rb") as file:
            start = file.read(4)
        marked = [name for mark, name in BYTE_ORDER_MARKS.items() if start.startswith(mark)]
        encoding = marked[0] if marked else encoding or "utf-8"
        try:
            "".encode(encoding)
        except LookupError:
            raise ValueError(f"{encoding} is no encoding of text that Python knows") from None
        with opener(path, "rt", encoding=encoding) as text:
            yield text
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not text in {encoding} ({getattr(error, 'reason', error)}); if it is text, "
            "name its encoding with --encoding, such as cp1252 or utf-16-le"
        ) from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is a damaged gzip file: {error}") from error


def _sample_passages(text: TextIO, count: int, seed: int, size: int) -> tables.Drawn:
    start = text.read(size * BATCHES)
    text.seek(0)
    size = max(SHORTEST_PASSAGE, len(start.rstrip()) // BATCHES)
    passages = ({"text": passage} for passage in _passages(text, size))
    return tables.sample_stream(passages, count, seed)


def _passages(text: TextIO, size: int) -> Iterator[str]:
    """Blocks of about `size` characters, which end with a line or at least with a word."""
    rest = ""
    while block := rest + text.read(size):
        line_end = text.readline(size // 2)
        block, rest = block + line_end, ""
        if len(line_end) == size // 2 and not line_end.endswith("\n") and " " in line_end:
            end = block.rindex(" ")
            block, rest = block[:end], block[end:]
        if block.strip():
            yield block
