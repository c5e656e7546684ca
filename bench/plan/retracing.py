"""From a record back to the job that computed it."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..records.loading import experiment_folders, load_views
from ..records.record import Record, identity
from ..records.views import View
from ..spec.job import Job
from ..spec.values import assignments_text
from .cells import Request, jobs_for, plan


def find_record(root: Path, wanted: Mapping[str, Any]) -> tuple[View, Record]:
    """`wanted` has fields of a record, axes of its grid or overrides. By default, the last step."""
    found = {}
    for view in (view for folder in experiment_folders(root) for view in load_views(folder)):
        for record in [*view.records, *(view.development.records if view.development else ())]:
            own = _description(record)
            last = "step" in wanted or record["window"] == record["windows"]
            if last and all(own.get(name) == value for name, value in wanted.items()):
                found[record["experiment"], identity(record)] = view, record
    asked = ", ".join(f"{name} = {value}" for name, value in wanted.items())
    if not found:
        raise ValueError(f"{root} has no current record with {asked}")
    if len({record["key"] for _, record in found.values()}) > 1:
        owns = [_description(record) for _, record in found.values()]
        values = {name: {str(own.get(name)) for own in owns} for own in owns for name in own}
        choices = [f"{name}={'|'.join(sorted(v))}" for name, v in values.items() if len(v) > 1]
        raise ValueError(f"{len(found)} records have {asked}; choose with --at {' '.join(choices)}")
    return next(iter(found.values()))


def _description(record: Record) -> dict[str, Any]:
    fields = ("experiment", "task", "method", "seed", "step", "scale", "data")
    overrides = assignments_text(record["overrides"])
    own = {name: record[name] for name in fields} | {"overrides": overrides or "none"}
    return record["overrides"] | record["point"] | own


def job_behind(view: View, record: Record, data: str | None) -> Job:
    experiment = replace(
        view.experiment,
        tasks=(record["task"],),
        methods=(record["method"],),
        grid={axis: [value] for axis, value in record["point"].items()},
        seeds=1,
        first_seed=record["seed"],
    )
    data = data or view.sources.get(record["data"])
    request = Request(
        experiment, record["scale"], data, record["overrides"], record["device"] == "cuda"
    )
    cell = next((cell for cell in plan(request) if cell.item.step == record["step"]), None)
    if cell and cell.header["fingerprint"] != record["fingerprint"]:
        raise ValueError(
            f"the record was made on other data ({record['data']}); pass that as --data"
        )
    if not cell or cell.item.key != record["key"]:
        raise ValueError("the record was made by other code or settings, or under torchrun")
    return jobs_for([cell])[0]
