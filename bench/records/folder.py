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
    """`experiment.json`: all that a report needs beside the records. A run adds to each field.

    Attributes:
        format: The version of the folder's format.
        declarations: The experiment, by scale. `sewa run` and `sewa sweep` store none.
        labels: Headings, by method.
        better: By metric, which way its task says is better.
        sources: By the data's name, what --data was.
        reference: The method that --reference last named.
        current: By scope, the value that a record must have to be current; see staleness.py.
        rules: By scale, the verdict rule under which its runs began.
        chance: By the records' `recipe`, what a guess scores in each metric.
        commits: By the data's name, the commit behind records that don't name theirs.
    """

    format: int = FORMAT
    declarations: dict[str, dict[str, Any]] = {}
    labels: dict[str, str] = {}
    better: dict[str, Literal["higher", "lower"]] = {}
    sources: dict[str, str] = {}
    reference: dict[Literal["method"], str] = {}
    current: dict[str, str] = {}
    rules: dict[str, int] = {}
    chance: dict[str, dict[str, float]] = {}
    commits: dict[str, str] = {}


class RecordFolder:
    """The files of one experiment. A lock lets several processes use them at once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = lock(digest(str(path.resolve())))

    def all_records(self) -> list[Record]:
        """Every record in the file's order, also those that repeat an evaluation."""
        return self._read("records.jsonl", Record)

    def records(self) -> list[Record]:
        """The last record of each evaluation, whether it is stale or not."""
        latest = {identity(record): record for record in self.all_records()}
        return [latest[evaluation] for evaluation in sorted(latest)]

    def failures(self) -> list[Failure]:
        """The last failure of each evaluation, unless another attempt with its key succeeded."""
        latest = {identity(failure): failure for failure in self._read("failures.jsonl", Failure)}
        if not latest:
            return []
        succeeded = {(identity(record), record["key"]) for record in self.all_records()}
        return [
            failure
            for evaluation, failure in sorted(latest.items())
            if (evaluation, failure["key"]) not in succeeded
        ]

    def curves(self) -> list[Curve]:
        """The longest curve of each run."""
        by_length = sorted(self._read("curves.jsonl", Curve), key=lambda line: len(line["curve"]))
        longest = {curve["run"]: curve for curve in by_length}
        return [longest[run] for run in sorted(longest)]

    def _read(self, name: str, kind: Any) -> list[Any]:
        with self._lock:
            return read_lines(self.path / name, kind)

    def add(
        self, records: Sequence[Record], curves: Sequence[Curve], failures: Sequence[Failure]
    ) -> None:
        """Append to the files, without reading them."""
        with self._lock:
            append_lines(self.path / "curves.jsonl", curves)
            append_lines(self.path / "records.jsonl", records)
            append_lines(self.path / "failures.jsonl", failures)

    def tidy(self, confirmed: Callable[[Any], Any] = lambda line: line) -> None:
        """Sort the files, and drop exact repeats. `confirmed` may fill in each header.

        A stale record stays until a current one takes its place, and then moves to a file apart.
        """
        with self._lock:
            records = map(confirmed, self.all_records())
            distinct = {json.dumps(record, sort_keys=True): record for record in records}
            kept, superseded = self._split_off_superseded(sorted(distinct.values(), key=identity))
            append_lines(self.path / "superseded.jsonl", superseded)
            write_lines(self.path / "failures.jsonl", map(confirmed, self.failures()))
            write_lines(self.path / "records.jsonl", kept)
            runs = {record["run"] for record in kept}
            curves = [curve for curve in self.curves() if curve["run"] in runs]
            write_lines(self.path / "curves.jsonl", curves)

    def _split_off_superseded(self, records: list[Record]) -> tuple[list[Record], list[Record]]:
        """The records to keep, and the stale ones whose evaluation has a current record."""
        judged = list(zip(records, stale_reasons(records, self.study().current), strict=True))
        renewed = {identity(record) for record, stale in judged if not stale}
        kept = []
        superseded = []
        for record, stale in judged:
            if stale and identity(record) in renewed:
                superseded.append(record)
            else:
                kept.append(record)
        return kept, superseded

    def compress(self) -> None:
        """Gzip the records and the curves. They stay so when a later run adds to them."""
        with self._lock:
            compress(self.path / "records.jsonl")
            compress(self.path / "curves.jsonl")

    def study(self) -> Study:
        """What `experiment.json` holds. Without that file, an empty study."""
        path = self.path / "experiment.json"
        if not path.exists():
            return Study()
        try:
            study = Study.model_validate(json.loads(path.read_bytes()))
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{path} is damaged: {cause(error)}") from error
        if study.format > FORMAT:
            raise ValueError(f"{path} has format {study.format}, which needs a newer sewa-bench")
        return study

    def note(self, news: Study) -> None:
        """Add to each field of `experiment.json`."""
        with self._lock:
            old = self.study().model_dump()
            new: dict[str, Any] = {"format": FORMAT}
            for name, added in news.model_dump(exclude={"format"}).items():
                new[name] = old[name] | added
            if new == old:
                return
            # A field on each line keeps a diff short.
            lines = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in new.items()]
            with replacing(self.path / "experiment.json") as scratch:
                scratch.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
