"""Takes a leaderboard's rivals from the committed records, so that only a new method has to run."""

from pathlib import Path

from ..plan.cells import Cell
from ..records.folder import RecordFolder
from ..records.record import Header, Record, identity
from ..records.repeats import differences, is_exact
from ..spec.experiment import Experiment

COMMITTED = Path(__file__).resolve().parents[2] / "results"  # a clone has it, and a wheel doesn't


def committed_folder(experiment: Experiment) -> RecordFolder:
    """Where an experiment's committed records are, if it has any."""
    return RecordFolder(COMMITTED / experiment.name)


def fitting_records(committed: RecordFolder, cells: list[Cell]) -> list[Record]:
    """The exact records of the planned runs and methods, at whatever settings tuning picked."""
    planned = {_run_and_method(cell.header) for cell in cells}
    records = committed.records()
    return [record for record in records if is_exact(record) and _run_and_method(record) in planned]


def _run_and_method(header: Header) -> tuple:
    return identity({**header, "point": {}})


def cells_to_check(records: list[Record], cells: list[Cell], reference: str) -> list[Cell]:
    """For each task, the reference method's first cell that has a committed record."""
    keys = {record["key"] for record in records}
    first = {}
    for cell in cells:
        if cell.header["method"] == reference and cell.item.key in keys:
            first.setdefault(cell.header["task"], cell)
    return list(first.values())


def agree(records: list[Record], folder: RecordFolder, checks: list[Cell]) -> bool:
    """Whether the folder's records of those cells have the committed numbers."""
    theirs = {record["key"]: record for record in records}
    ours = {record["key"]: record for record in folder.records()}
    keys = [cell.item.key for cell in checks]
    return all(key in ours and not differences(ours[key], theirs[key]) for key in keys)


def copy(records: list[Record], committed: RecordFolder, folder: RecordFolder) -> None:
    """Add those records that the folder lacks, with their training curves."""
    held = {(identity(record), record["key"]) for record in folder.all_records()}
    new = [record for record in records if (identity(record), record["key"]) not in held]
    runs = {record["run"] for record in new}
    folder.add(new, [curve for curve in committed.curves() if curve["run"] in runs], [])
