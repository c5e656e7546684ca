"""Earlier formats, brought up to today's as they are read."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..experiments import EXPERIMENTS
from ..spec.declarations import to_json
from ..spec.experiment import Experiment
from .record import FORMAT, Curve, Header

# Rollouts in float32, which differed from CPU to CPU, and the sources that have taken their place.
SUCCESSORS = {"builtin-v1": "builtin-v2", "policies-2cf7c6": "d4rl-policies-v2"}
# Format 1 stored no headings. These are the ones that it was shown with, in their order.
FORMAT_1_LABELS = {
    "sgd": "SGD",
    "sgd-own-bn": "SGD (own BN)",
    "sgd-extended": "SGD (extended)",
    "swa": "SWA",
    "swa-all": "SWA (all steps)",
    "ema": "EMA",
    "lawa": "LAWA",
    "random": "Random",
    "all": "All k",
    "topk": "Top K",
    "best": "Best by loss",
    "greedy": "Greedy soup",
    "twa": "TWA",
    "twa-layer": "TWA (per layer)",
    "lookahead": "Lookahead",
    "lookahead-matched": "Lookahead (matched lr)",
    "slrla": "SLRLA",
    "slrla-code": "SLRLA (code)",
    "sewa": "SeWA",
    "ema-tuned": "EMA (tuned)",
    "newton": "Newton (ours)",
    "search": "Search (ours)",
    "search-random": "Best of N",
    "search-single": "Best single",
    "sgd-own-lr": "SGD (own lr)",
    "polyak": "Polyak",
    "adam": "Adam",
    "adabound": "AdaBound",
    "radam": "RAdam",
    "adamw": "AdamW",
    "adabelief": "AdaBelief",
    "lookahead-adam": "Lookahead (Adam)",
}


def is_retired(line: Header) -> bool:
    """Whether its data can no longer be generated. Nothing renews such a record."""
    return line["dataset"] == "d4rl" and line["data"].startswith(("builtin-v1", "policies-"))


def across_sources(scale: str, overrides: str, what: str, place: tuple[str, ...]) -> tuple:
    """A scope of staleness as earlier releases noted it. Three kinds lacked the source of data."""
    is_wider = what.startswith("code of ") or what in ("device", "precision")
    return scale, overrides, what, place[:-1] if is_wider else place


def with_results(stored: Experiment, scale: str) -> Experiment:
    """Give a built-in experiment that was stored before claims had ids today's, by their texts."""
    if stored.results or stored.declared_in or stored.name not in EXPERIMENTS:
        return stored
    todays = EXPERIMENTS[stored.name].at(scale)
    ids = {claim.text: claim.id for claim in todays.claims}
    claims = tuple(replace(claim, id=ids.get(claim.text, "")) for claim in stored.claims)
    return replace(stored, claims=claims, results=todays.results)


def with_off_grid_overrides(line: Any, experiment: Experiment | None) -> Any:
    """A value off the grid counts as an override. Format 1 filed it under the table itself."""
    grid = experiment.grid if experiment else {}
    off_grid = {}
    for axis, value in line["point"].items():
        if axis in grid and value not in to_json(grid[axis]):
            off_grid[axis] = value
    return line | {"overrides": off_grid | line["overrides"]} if off_grid else line


def retrained(
    lines: list[list[Header]],
    curves: Callable[[], list[Curve]],
    todays_runs: Callable[[list[Header]], set[str]],
) -> list[Header]:
    """Headers that no record matches, for format 1's lines on tasks whose training has changed.

    That tells of a plug-in's records without its code: they name the run that SGD would have.
    """
    in_format_1 = [[record for record in records if not record["setup"]] for records in lines]
    old_lines = [records for records in in_format_1 if records]
    if not old_lines:
        return []
    plain = {curve["run"] for curve in curves() if curve["trajectory"] == "sgd"}
    changed = set()
    for records in old_lines:
        if records[0]["run"] not in plain:
            continue
        runs = todays_runs([{**record, "method": "sgd"} for record in records])
        if runs and runs.isdisjoint(record["run"] for record in records):
            changed.add((records[0]["data"], records[0]["task"]))
    firsts = [first for first, *_ in old_lines if (first["data"], first["task"]) in changed]
    return [{**first, "setup": "retrained"} for first in firsts]


def migrated(line: dict[str, Any]) -> dict[str, Any]:
    """A line of any format, in today's.

    Format 1 holds its code and recipe only inside the key, so they start out unknown. A run
    recomputes the keys, and fills them in where the key is still the same.
    """
    if line["format"] > FORMAT:
        raise ValueError(f"format {line['format']} needs a newer sewa-bench")
    if line["format"] == FORMAT:
        return line
    line = line | {"format": FORMAT}
    if "curve" in line:
        return line
    on_gpu = dict(line.get("versions") or {}).get("device", "cpu") != "cpu"
    device, precision = ("cuda", "bfloat16") if on_gpu else ("cpu", "float32")
    return line | {"code": {}, "recipe": "", "device": device, "precision": precision, "setup": ""}
