"""From a record back to the cell that computed it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..records.loading import experiment_folders, load_views
from ..records.migration import is_retired
from ..records.record import Record, identity
from ..records.views import View
from ..spec.values import assignments_text
from .cells import Cell, Request, plan


def matching_records(root: Path, wanted: Mapping[str, Any]) -> Iterator[tuple[View, Record]]:
    """The current records under `root` that fit `wanted`, each with its view.

    `wanted` has fields of a record, axes of its grid or overrides.
    """
    for folder in experiment_folders(root):
        for view in load_views(folder):
            tuning_records = view.development.records if view.development else []
            for record in [*view.records, *tuning_records]:
                description = _description(record)
                if all(description.get(name) == value for name, value in wanted.items()):
                    yield view, record


def find_record(root: Path, wanted: Mapping[str, Any]) -> tuple[View, Record]:
    """The one of `matching_records`. The default step is the last."""
    found = {}
    for view, record in matching_records(root, wanted):
        if "step" in wanted or record["window"] == record["windows"]:
            found[record["experiment"], identity(record)] = view, record
    asked = ", ".join(f"{name} = {value}" for name, value in wanted.items())
    if not found:
        raise ValueError(f"{root} has no current record with {asked}")
    records = [record for _, record in found.values()]
    if len({record["key"] for record in records}) > 1:
        raise ValueError(f"{len(found)} records have {asked}; choose with --at {_choices(records)}")
    return next(iter(found.values()))


def _choices(records: list[Record]) -> str:
    """What the records differ in, as in "seed=0|1 K=5|10"."""
    descriptions = [_description(record) for record in records]
    choices = []
    for name in dict.fromkeys(name for description in descriptions for name in description):
        values = {str(description.get(name)) for description in descriptions}
        if len(values) > 1:
            choices.append(f"{name}={'|'.join(sorted(values))}")
    return " ".join(choices)


def _description(record: Record) -> dict[str, Any]:
    fields = ("experiment", "task", "method", "seed", "step", "scale", "data")
    overrides = assignments_text(record["overrides"])
    described = {name: record[name] for name in fields} | {"overrides": overrides or "none"}
    return record["overrides"] | record["point"] | described


def cell_behind(view: View, record: Record, data: str | None) -> Cell:
    """The cell that computes this record again. It raises if today's plan has another key."""
    if is_retired(record):
        raise ValueError(
            f"the record's data ({record['data']}) can no longer be generated; use the commit "
            "that made it, or run the experiment again"
        )
    experiment = replace(
        view.experiment,
        tasks=(record["task"],),
        methods=(record["method"],),
        grid={axis: [value] for axis, value in record["point"].items()},
        seeds=1,
        first_seed=record["seed"],
    )
    request = Request(
        experiment,
        scale=record["scale"],
        data=data or view.sources.get(record["data"]),
        overrides=record["overrides"],
        gpu=record["device"] == "cuda",
        bfloat16=record["precision"] != "float32",
    )
    cell = next((cell for cell in plan(request) if cell.item.step == record["step"]), None)
    if cell and cell.header["fingerprint"] != record["fingerprint"]:
        raise ValueError(
            f"the record was made on other data ({record['data']}); pass that as --data"
        )
    if not cell or cell.item.key != record["key"]:
        raise ValueError("the record was made by other code or settings, or under torchrun")
    return cell
