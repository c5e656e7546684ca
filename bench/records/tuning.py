"""Each method's best settings on the development seeds. They follow from the records alone."""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ..spec.experiment import Tuning
from .record import Header
from .views import View, coordinates

Place = tuple[str, str, str]  # a task, a method, and a point of the grid that isn't tuned


@dataclass(frozen=True)
class Pick:
    """The best settings of one method on one task.

    Attributes:
        point: The values of the tuned axes that affect the method.
        value: The mean of the tuning's metric there.
        tried: The number of points that were tried, with those that failed.
        failed: The number that failed.
        at_edge: The axes on which a value beyond the grid might be better.
    """

    point: dict[str, Any]
    value: float
    tried: int
    failed: int
    at_edge: list[str]


@dataclass(frozen=True)
class _Candidate:
    point: dict[str, Any]  # of the tuned axes
    where: dict[str, Any]  # the cell that holds its records


def place_of(task: str, method: str, point: Mapping[str, Any], tuned: Mapping[str, Any]) -> Place:
    """What a pick is made for: all of a record's coordinates but the `tuned` axes."""
    untuned = {axis: value for axis, value in point.items() if axis not in tuned}
    return task, method, json.dumps(untuned, sort_keys=True)


def split_off_development(view: View) -> View:
    """Move a tuned study's development seeds into `development`.

    The view keeps the other seeds' records, at each method's picked settings.
    """
    tuning = view.experiment.tuning
    if not tuning:
        return view
    development = replace(
        view,
        records=[record for record in view.records if _is_development(record, tuning)],
        failures=[failure for failure in view.failures if _is_development(failure, tuning)],
    )
    chosen = picks(development)
    return replace(
        view,
        records=[record for record in view.records if _is_reported(record, tuning, chosen)],
        failures=[failure for failure in view.failures if _is_reported(failure, tuning, chosen)],
        development=development,
        left=view.cells,
    )


def _is_development(line: Header, tuning: Tuning) -> bool:
    position = coordinates(line)
    for axis, values in tuning.grid.items():
        if axis in position and axis not in line["overrides"] and position[axis] not in values:
            return False  # a value that has since left the grid is no candidate
    return line["seed"] in tuning.seed_range


def _is_reported(line: Header, tuning: Tuning, chosen: dict[Place, Pick]) -> bool:
    pick = chosen.get(place_of(line["task"], line["method"], line["point"], tuning.grid))
    picked_point = pick.point if pick else {}
    return line["seed"] not in tuning.seed_range and _tuned_point(line, tuning) == picked_point


def _tuned_point(line: Header, tuning: Tuning) -> dict[str, Any]:
    return {axis: value for axis, value in line["point"].items() if axis in tuning.grid}


def picks(development: View) -> dict[Place, Pick]:
    """The best settings at each place, among the points that have all the development seeds."""
    tuning = development.experiment.tuning
    assert tuning is not None
    chosen = {}
    for place, candidates in _candidates(development, tuning).items():
        pick = _best(candidates, development, tuning)
        if pick:
            chosen[place] = pick
    return chosen


def _candidates(development: View, tuning: Tuning) -> dict[Place, list[_Candidate]]:
    by_point = defaultdict(dict)
    for line in development.cells:
        point = _tuned_point(line, tuning)
        if not point:
            continue
        where = coordinates(line)
        for axis in ("seed", "step", "window"):
            del where[axis]
        place = place_of(line["task"], line["method"], line["point"], tuning.grid)
        by_point[place][json.dumps(point, sort_keys=True)] = _Candidate(point, where)
    return {place: list(candidates.values()) for place, candidates in by_point.items()}


def _best(candidates: list[_Candidate], development: View, tuning: Tuning) -> Pick | None:
    scored = []
    for candidate in candidates:
        values = development.by_seed(candidate.where, tuning.metric)
        if len(values) == tuning.seeds:
            scored.append((candidate.point, sum(values.values()) / len(values)))
    sign = development.metric(tuning.metric).sign
    if not scored or not sign:
        return None
    point, value = max(scored, key=lambda pair: sign * pair[1])
    return Pick(
        point=point,
        value=value,
        tried=len(candidates),
        failed=sum(development.failed(candidate.where) for candidate in candidates),
        at_edge=[axis for axis in point if _at_edge(point[axis], tuning.grid[axis])],
    )


def _at_edge(picked: Any, values: Any) -> bool:
    ordered = all(
        isinstance(value, int | float) and not isinstance(value, bool) for value in values
    )
    return ordered and len(values) > 1 and picked in (min(values), max(values))
