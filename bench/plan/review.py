"""Holds a folder's records against today's code, so that its stale ones are known."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from ...methods.core.assignments import split_method
from ...methods.core.registry import METHODS, method_names
from ...tasks.base import DataInfo
from ...tasks.catalog import TASKS
from ..records.folder import RecordFolder, Study
from ..records.migration import is_retired, retrained
from ..records.record import Header, identity
from ..records.staleness import current_values, stale_reasons
from ..spec.declarations import to_json
from ..spec.experiment import Experiment
from ..spec.lookup import build_task
from .cells import Cell, Line, Request, cells_of, checkpoints_in, code_reader
from .variants import resolve


def review(
    folder: RecordFolder, request: Request, declared: Experiment | None, planned: Sequence[Cell]
) -> None:
    """Note in the folder what is current. A record whose key still holds gets today's header."""
    lines = _lines(folder, request)
    cells = [*replanned(lines, request, planned), *planned]
    begun = any(record["scale"] == request.scale for record in folder.all_records())

    def plain_runs(records: list[Header]) -> set[str]:
        return {cell.plain_run for cell in replanned([records], request, planned)}

    current_headers = retrained(lines, folder.curves, plain_runs) + [cell.header for cell in cells]
    study = Study(
        rules={} if begun else {request.scale: request.experiment.rule},
        chance={cell.header["recipe"]: cell.task.chance() for cell in cells if cell.task.chance()},
        declarations={request.scale: to_json(declared)} if declared else {},
        labels=_labels(cells),
        better={metric: way for cell in cells for metric, way in cell.task.better.items()},
        sources={cell.header["data"]: request.data for cell in planned if request.data},
        current=current_values(current_headers),
    )
    folder.note(study)
    _renew_headers(folder, cells)


def _labels(cells: list[Cell]) -> dict[str, str]:
    """Each method's heading, in the order of `sewa list`, with users' files last."""
    classes = {cell.item.method: type(cell.method) for cell in cells}
    order = {name: position for position, name in enumerate(method_names())}
    names = sorted(classes, key=lambda name: (order.get(name, len(order)), name))
    # Not inherited: a variation on LAWA isn't LAWA.
    return {name: vars(classes[name]).get("label", "") for name in names}


def _renew_headers(folder: RecordFolder, cells: list[Cell]) -> None:
    todays = {(identity(cell.header), cell.item.key, cell.header["device"]): cell for cell in cells}

    def renewed(stored: Any) -> Any:
        cell = todays.get((identity(stored), stored["key"], stored["device"]))
        if not cell:
            return stored
        outcome = {name: value for name, value in stored.items() if name not in cell.header}
        if "metrics" in stored:  # a failure has none
            outcome["checkpoints"] = checkpoints_in(cell, stored)
        return cell.header | outcome

    folder.tidy(renewed)


def replanned(
    lines: list[list[Header]], request: Request, planned: Sequence[Cell]
) -> Iterator[Cell]:
    """What today's code would make of these records.

    It needs no data: what the plan doesn't know about that is taken from the records. A plug-in
    that the request doesn't name is never loaded.
    """
    experiment = request.experiment
    code = code_reader()
    tasks = {*TASKS, *experiment.tasks}
    methods = {*METHODS, *(split_method(name)[0] for name in experiment.methods)}
    data = {
        (cell.header["task"], cell.header["data"], cell.task.settings): cell.header
        for cell in planned
    }
    machines = {cell.header["dataset"]: cell.header for cell in planned}
    with_bfloat16 = {
        cell.header["dataset"] for cell in planned if cell.header["precision"] == "bfloat16"
    }
    for records in lines:
        first = records[0]
        task_name = first["task"]
        method = first["method"]
        if task_name not in tasks or split_method(method)[0] not in methods:
            continue
        schedule = first["point"].get("schedule", "")
        if ":" in schedule and schedule not in experiment.grid.get("schedule", ()):
            continue
        with suppress(ValueError):  # its settings are no longer valid, so nothing can renew it
            layers = [experiment.settings, request.overrides]
            variant = resolve(task_name, method, request.scale, layers, first["point"])
            task = build_task(task_name, variant.task.model_dump(), None)
            source = data.get((task_name, first["data"], variant.task), first)
            info = DataInfo(
                dataset=first["dataset"],
                name=first["data"],
                fingerprint=source["fingerprint"],
                note=source["data_note"],
            )
            machine = machines.get(first["dataset"], first)
            line = Line(
                task_name=task_name,
                method_name=method,
                variant=variant,
                task=task,
                data=info,
                device=machine["device"],
                has_bfloat16=machine["precision"] != "float32" or first["dataset"] in with_bfloat16,
            )
            yield from cells_of(line, request, {record["seed"] for record in records}, code)


def _lines(folder: RecordFolder, request: Request) -> list[list[Header]]:
    """The records that differ only in seed and step, the current ones first."""
    headers = [*folder.all_records(), *folder.failures()]
    reasons = stale_reasons(headers, folder.study().current)
    lines = defaultdict(list)
    for header, _ in sorted(zip(headers, reasons, strict=True), key=lambda pair: bool(pair[1])):
        is_asked = (header["scale"], header["overrides"]) == (request.scale, request.overrides)
        if is_asked and not is_retired(header):
            *line, _seed, _step = identity(header)
            lines[tuple(line)].append(header)
    return list(lines.values())
