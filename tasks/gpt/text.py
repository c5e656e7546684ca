"""Text from a file, a folder or a Hugging Face data set, read as a stream."""

import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ..corpus import Corpus, data_folder, files_digest

TABLES = {".parquet": "parquet", ".jsonl": "json", ".json": "json", ".csv": "csv"}
PIECE = 2**20  # characters of a long file that are read at a time, up to a line's end

Piece = tuple[str, bool]  # some text, and whether its document ends there


@dataclass(frozen=True)
class Text:
    corpus: str  # the hub's owner/name or owner/name:config, for when `data` names nothing else
    data: str | None
    column: str

    @cached_property
    def on_the_hub(self) -> str:
        """`data` may name a data set too, unless it could be meant as a path."""
        looks_so = re.fullmatch(r"\w[\w.-]*/[\w-]+(:[\w.-]+)?", self.data or "")
        return looks_so[0] if looks_so and not Path(looks_so[0]).parent.exists() else self.corpus

    @cached_property
    def path(self) -> Path | None:
        if self.data in (None, "hub", self.on_the_hub):
            return data_folder(self.hub.name, self.data and "hub")
        path = Path(self.data).expanduser()
        if not path.exists():
            raise ValueError(f"data {self.data!r} is no file, folder or OWNER/NAME on the hub")
        return path / self.hub.name if (path / self.hub.name).is_dir() else path

    @cached_property
    def hub(self) -> Corpus:
        name = self.on_the_hub.partition(":")[0]
        return Corpus(re.sub(r"[^\w.-]+", "_", name.rpartition("/")[2]), name, "hub")

    @property
    def name(self) -> str:
        return self.path.resolve().stem if self.path else self.hub.name

    @cached_property
    def files(self) -> list[Path]:
        """Tables if there are any, and of those the training split's. Otherwise every file."""
        if self.path is None or self.path.is_file():
            return [self.path] if self.path else []
        inside = {
            p: f"/{p.relative_to(self.path).as_posix()}" for p in sorted(self.path.rglob("*"))
        }
        found = [path for path, name in inside.items() if path.is_file() and "/." not in name]
        tables = [path for path in found if path.suffix.lower() in TABLES.keys() - {".json"}]
        if not found:
            raise ValueError(f"{self.path} holds no files")
        return [path for path in tables if "train" in inside[path]] or tables or found

    @cached_property
    def revision(self) -> str:
        if self.path is None:
            return f"{self.on_the_hub} {self.hub.revision}"
        return files_digest(self.files, self.path if self.path.is_dir() else self.path.parent)

    def pieces(self) -> Iterator[Piece]:
        if self.path is None:
            name, _, config = self.on_the_hub.partition(":")
            yield from self._rows(name, name, name=config or None, revision=self.hub.revision)
        for file in self.files:
            kind = TABLES.get(file.suffix.lower())
            if kind and (kind != "json" or file == self.path or file.suffix.lower() == ".jsonl"):
                plain = (
                    {"keep_default_na": False, "skip_blank_lines": True} if kind == "csv" else {}
                )
                yield from self._rows(file, kind, data_files=str(file), **plain)
            else:
                yield from _plain_text(file)

    def _rows(self, origin: str | Path, source: str, **options: Any) -> Iterator[Piece]:
        import datasets

        try:
            with tempfile.TemporaryDirectory() as scratch:
                rows: Any = datasets.load_dataset(
                    source, split="train", streaming=True, cache_dir=scratch, **options
                )
                for batch in rows.iter(1000):
                    if self.column not in batch:
                        raise ValueError(f"it has {', '.join(batch)}; choose one with column=NAME")
                    if source == "csv" and "__index_level_0__" in batch:  # pandas' guess
                        raise ValueError("its rows have more cells than its header; quote the text")
                    yield from ((str(text), True) for text in batch[self.column] if text)
        except Exception as error:
            raise ValueError(f"can't read {self.column} from {origin}: {error}") from error


def _plain_text(path: Path) -> Iterator[Piece]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            piece = file.read(PIECE) + file.readline()
            while following := file.read(PIECE) + file.readline():
                yield piece, False
                piece = following
            yield piece.removesuffix("\n"), True
    except UnicodeError as error:
        raise ValueError(f"{path} is not text in UTF-8: {error}") from error
