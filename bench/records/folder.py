"""An experiment's folder of records. They are the truth; all else is made from them."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ...tasks.storage import digest, lock, replacing

Record = dict[str, Any]

FORMAT = 1
IDENTITY = ("scale", "data", "overrides", "task", "method", "point", "seed", "step")
HEADER = (*IDENTITY, "experiment", "dataset", "data_note", "window", "windows", "key", "run")


def identity(record: Record) -> tuple[Any, ...]:
    """A new record replaces an old one only if they agree in this."""
    values = (record[name] for name in IDENTITY)
    return tuple(json.dumps(v, sort_keys=True) if isinstance(v, dict) else v for v in values)


class RecordFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def records(self) -> list[Record]:
        return self._read("records.jsonl", (*HEADER, "params", "metrics", "episodes", "cost"))

    def failures(self) -> list[Record]:
        return self._read("failures.jsonl", (*HEADER, "error"))

    def curves(self) -> list[Record]:
        return self._read("curves.jsonl", ("run", "task", "trajectory", "seed", "curve"))

    def add(self, records: list[Record], curves: list[Record], failures: list[Record]) -> None:
        with lock(digest(str(self.path.resolve()))):
            merged = {identity(record): record for record in [*self.records(), *records]}
            keys = {place: record["key"] for place, record in merged.items()}
            failed = {identity(failure): failure for failure in [*self.failures(), *failures]}
            for record in records:
                failed.pop(identity(record), None)
            failed = {place: one for place, one in failed.items() if keys.get(place) != one["key"]}
            runs = {record["run"] for record in merged.values()}
            by_length = sorted([*self.curves(), *curves], key=lambda curve: len(curve["curve"]))
            longest = {curve["run"]: curve for curve in by_length if curve["run"] in runs}
            self._write("curves.jsonl", (longest[run] for run in sorted(longest)))
            self._write("records.jsonl", (merged[place] for place in sorted(merged)))
            self._write("failures.jsonl", (failed[place] for place in sorted(failed)))

    def _read(self, name: str, required: tuple[str, ...]) -> list[Record]:
        path = self.path / name
        if not path.exists():
            return []
        records = []
        for number, line in enumerate(path.read_bytes().splitlines(), 1):
            if not line.strip():
                continue
            try:
                record = json.loads(line)
                if record["format"] > FORMAT:
                    raise ValueError(f"format {record['format']} needs a newer sewa-bench")
                if missing := [field for field in required if field not in record]:
                    raise KeyError(missing[0])
            except (ValueError, KeyError, TypeError) as error:
                cause = f"no field {error}" if isinstance(error, KeyError) else error
                raise ValueError(f"{path}, line {number}, is not a record: {cause}") from error
            records.append(record)
        return records

    def _write(self, name: str, records: Iterable[Record]) -> None:
        lines = [json.dumps(record, separators=(",", ":")) + "\n" for record in records]
        if not lines:
            (self.path / name).unlink(missing_ok=True)
            return
        with replacing(self.path / name) as scratch:
            scratch.write_text("".join(lines), "utf-8")
