"""An experiment's folder of records. They are the truth; all else is made from them."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from ...tasks.storage import digest, lock, replacing
from .lines import append_lines, cause, compress, read_lines, write_lines
from .record import FORMAT, Curve, Failure, Record, identity
from .staleness import stale_reasons


class Study(BaseModel):
    """`experiment.json`: all that a report needs beside the records. A run adds to each field."""

    format: int = FORMAT
    declarations: dict[str, dict[str, Any]] = {}  # by scale; none for `sewa run` and `sewa sweep`
    labels: dict[str, str] = {}  # by method
    better: dict[str, Literal["higher", "lower"]] = {}  # by metric: higher or lower
    sources: dict[str, str] = {}  # by the data's name, what --data was
    reference: dict[Literal["method"], str] = {}  # what --reference last named
    current: dict[str, str] = {}  # see staleness.py
    rules: dict[str, int] = {}  # by scale, the verdict rule under which its runs began
    chance: dict[str, dict[str, float]] = {}  # by the records' `recipe`, each metric of a guess


class RecordFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = lock(digest(str(path.resolve())))

    def all_records(self) -> list[Record]:
        """Line by line, with any that repeat an evaluation."""
        return self._read("records.jsonl", Record)

    def records(self) -> list[Record]:
        """The last one for each evaluation, stale or not."""
        latest = {identity(record): record for record in self.all_records()}
        return [latest[place] for place in sorted(latest)]

    def failures(self) -> list[Failure]:
        """Those that no later attempt made good."""
        latest = {identity(one): one for one in self._read("failures.jsonl", Failure)}
        done = {(identity(one), one["key"]) for one in self.all_records()} if latest else ()
        return [one for place, one in sorted(latest.items()) if (place, one["key"]) not in done]

    def curves(self) -> list[Curve]:
        """The longest of each run."""
        by_length = sorted(self._read("curves.jsonl", Curve), key=lambda one: len(one["curve"]))
        return [curve for _, curve in sorted({one["run"]: one for one in by_length}.items())]

    def _read(self, name: str, kind: Any) -> list[Any]:
        with self._lock:
            return read_lines(self.path / name, kind)

    def add(
        self, records: Sequence[Record], curves: Sequence[Curve], failures: Sequence[Failure]
    ) -> None:
        with self._lock:
            append_lines(self.path / "curves.jsonl", curves)
            append_lines(self.path / "records.jsonl", records)
            append_lines(self.path / "failures.jsonl", failures)

    def tidy(self, confirmed: Callable[[Any], Any] = lambda line: line) -> None:
        """Sort the files, and drop exact repeats. `confirmed` may fill in each header.

        A stale record stays until a current one takes its place, and then moves to a file apart.
        """
        with self._lock:
            every = {json.dumps(r, sort_keys=True): r for r in map(confirmed, self.all_records())}
            records = sorted(every.values(), key=identity)
            judged = list(zip(records, stale_reasons(records, self.study().current), strict=True))
            renewed = {identity(record) for record, stale in judged if not stale}
            kept, superseded = [], []
            for record, stale in judged:
                (superseded if stale and identity(record) in renewed else kept).append(record)
            runs = {record["run"] for record in kept}
            append_lines(self.path / "superseded.jsonl", superseded)
            write_lines(self.path / "failures.jsonl", map(confirmed, self.failures()))
            write_lines(self.path / "records.jsonl", kept)
            write_lines(self.path / "curves.jsonl", [c for c in self.curves() if c["run"] in runs])

    def compress(self) -> None:
        """Gzip the records and the curves. They stay so when a later run adds to them."""
        with self._lock:
            compress(self.path / "records.jsonl")
            compress(self.path / "curves.jsonl")

    def study(self) -> Study:
        if not (path := self.path / "experiment.json").exists():
            return Study()
        try:
            study = Study.model_validate(json.loads(path.read_bytes()))
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{path} is damaged: {cause(error)}") from error
        if study.format > FORMAT:
            raise ValueError(f"{path} has format {study.format}, which needs a newer sewa-bench")
        return study

    def note(self, news: Study) -> None:
        with self._lock:
            old, added = self.study().model_dump(), news.model_dump(exclude={"format"})
            new = {"format": FORMAT} | {name: old[name] | added[name] for name in added}
            if new != old:
                fields = (f"{json.dumps(name)}: {json.dumps(one)}" for name, one in new.items())
                with replacing(self.path / "experiment.json") as scratch:
                    scratch.write_text("{\n" + ",\n".join(fields) + "\n}\n", "utf-8")
