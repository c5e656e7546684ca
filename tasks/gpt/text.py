"""Text from a file, a folder or a Hugging Face data set, read as a stream."""

import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from .. import tables
from ..corpus import Corpus, data_folder, files_digest
from ..repairs import Repair
from ..storage import digest

FILE_SUFFIXES = (*tables.SUFFIXES, ".txt", ".md", ".gz")
TRAINING_SPLIT = re.compile(r"(?<![a-z])train(ing)?(?![a-z])", re.IGNORECASE)
ABOUT_THE_DATA = re.compile(r"readme|licen[cs]e", re.IGNORECASE)
MOST_LISTED = 3
PIECE = 2**20  # characters of a long file that are read at a time, up to a line's end

Piece = tuple[str, bool]  # some text, and whether its document ends there


@dataclass(frozen=True)
class Text:
    """The text that `--data` and the settings name: local files, or a data set on the hub."""

    corpus: str  # the hub's owner/name or owner/name:config, for when `data` names nothing else
    data: str | None
    column: str

    @cached_property
    def on_the_hub(self) -> str:
        """The data set's name on the hub: `data` if that is one and no path, or else `corpus`."""
        name = self.data or ""
        looks_so = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*(:[\w.-]+)?", name)
        if not looks_so or Path(name).parent.exists() or name.lower().endswith(FILE_SUFFIXES):
            return self.corpus
        return name

    @cached_property
    def path(self) -> Path | None:
        """The local file or folder, or None if the text comes from the hub."""
        if self.data in (None, "hub", self.on_the_hub):
            return None if self.data else data_folder(self.hub.name, self.data)
        path = Path(self.data).expanduser()
        if not path.exists():
            raise ValueError(f"data {self.data!r} is no file, folder or OWNER/NAME on the hub")
        return path / self.hub.name if (path / self.hub.name).is_dir() else path

    @cached_property
    def hub(self) -> Corpus:
        """The hub's copy, which knows its revision."""
        name = self.on_the_hub.partition(":")[0]
        return Corpus(re.sub(r"[^\w.-]+", "_", name.rpartition("/")[2]), name, "hub")

    @property
    def name(self) -> str:
        """A short name for the text, for records and messages."""
        return self.path.resolve().stem if self.path else self.hub.name

    @cached_property
    def files(self) -> list[Path]:
        """The files to read. In a folder: any training split, in the form with more text."""
        if self.path is None:
            return []
        if self.path.is_file():
            return [self.path]
        names = {}
        for path in sorted(self.path.rglob("*")):
            name = f"/{path.relative_to(self.path).as_posix()}"
            if path.is_file() and "/." not in name:
                names[path] = name
        if not names:
            raise ValueError(f"{self.path} holds no files")
        files = [path for path in names if not ABOUT_THE_DATA.fullmatch(path.stem)] or list(names)
        # A .json file in a folder is most often its metadata.
        files = [path for path in files if tables.form_of(path) != ".json"] or files
        files = [path for path in files if TRAINING_SPLIT.search(names[path])] or files
        tabular = [path for path in files if tables.form_of(path) in tables.SUFFIXES]
        texts = [path for path in files if tables.form_of(path) not in tables.SUFFIXES]
        return max(tabular, texts, key=lambda paths: sum(path.stat().st_size for path in paths))

    @property
    def origin(self) -> str:
        """The files that are read, or the name on the hub."""
        if self.path is None:
            return self.on_the_hub
        names = ", ".join(path.name for path in self.files[:MOST_LISTED])
        more = len(self.files) - MOST_LISTED
        return f"{names} and {more:,} more files" if more > 0 else names

    @cached_property
    def revision(self) -> str:
        """A name for the text's content, which changes when it does."""
        if self.path is None:
            return f"{self.on_the_hub} {self.hub.revision}"
        revision = files_digest(self.files, self.path if self.path.is_dir() else self.path.parent)
        if any(self._was_read_as_text(file) for file in self.files):
            return digest(revision, Repair.TEXT_FROM_TABLES)
        return revision

    def _was_read_as_text(self, file: Path) -> bool:
        """Stored tokens and results may come from these tables as raw text, so need other keys."""
        suffix = file.suffix.lower()
        return suffix == ".tsv" or (suffix == ".json" and file != self.path)

    def pieces(self) -> Iterator[Piece]:
        """Stream the text, a document or a part of a long file at a time."""
        if self.path is None:
            yield from self._documents(self.on_the_hub, self._hub_column())
        for file in self.files:
            if tables.form_of(file) in tables.SUFFIXES:
                yield from self._documents(file, tables.column_of(file, self.column))
            else:
                yield from _plain_text(file)

    def _documents(self, origin: str | Path, column: Iterator[Any]) -> Iterator[Piece]:
        try:
            yield from ((str(text), True) for text in column if text)
        except Exception as error:
            raise ValueError(f"can't read {self.column} from {origin}: {error}") from error

    def _hub_column(self) -> Iterator[Any]:
        import datasets

        name, _, config = self.on_the_hub.partition(":")
        with tempfile.TemporaryDirectory() as scratch:
            rows: Any = datasets.load_dataset(
                name,
                config or None,
                split="train",
                streaming=True,
                cache_dir=scratch,
                revision=self.hub.revision,
            )
            for batch in rows.iter(1000):
                tables.require_column(self.column, batch)
                yield from batch[self.column]


def _plain_text(path: Path) -> Iterator[Piece]:
    with tables.open_text(path) as file:
        piece = file.read(PIECE) + file.readline()
        while following := file.read(PIECE) + file.readline():
            yield piece, False
            piece = following
        yield piece.removesuffix("\n"), True
