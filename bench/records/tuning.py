"""Each method's best settings on the development seeds. They follow from the records alone."""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from .record import Header
from .views import View, coordinates

Place = tuple[str, str, str]  # a task, a method, and a point of the experiment's own grid


@dataclass(frozen=True)
class Pick:
    point: dict[str, Any]  # of the tuned axes that affect the method
    value: float
    tried: int  # points, the failed ones too
    failed: int
    at_edge: list[str]  # axes on which a value beyond the grid might be better


def place_of(task: str, method: str, point: Mapping[str, Any], tuned: Mapping[str, Any]) -> Place:
    own = {axis: value for axis, value in point.items() if axis not in tuned}
    return task, method, json.dumps(own, sort_keys=True)


def split_off_development(view: View) -> View:
    """What is left is the other seeds' records, at each method's picked settings."""
    if not (tuning := view.experiment.tuning):
        return view

    def develops(cell: Header) -> bool:
        # A value that has since left the grid is no candidate.
        own = coordinates(cell)
        grid = {a: [own.get(a)] if a in cell["overrides"] else v for a, v in tuning.grid.items()}
        on_grid = all(own[axis] in values for axis, values in grid.items() if axis in own)
        return on_grid and cell["seed"] in tuning.seed_range

    development = replace(
        view,
        records=list(filter(develops, view.records)),
        failures=list(filter(develops, view.failures)),
    )
    chosen = picks(development)

    def reports(cell: Header) -> bool:
        pick = chosen.get(place_of(cell["task"], cell["method"], cell["point"], tuning.grid))
        own = {axis: value for axis, value in cell["point"].items() if axis in tuning.grid}
        return cell["seed"] not in tuning.seed_range and own == (pick.point if pick else {})

    records, failures = (list(filter(reports, own)) for own in (view.records, view.failures))
    return replace(
        view, records=records, failures=failures, development=development, left=view.cells
    )


def picks(development: View) -> dict[Place, Pick]:
    """A point counts if it has all the development seeds."""
    tuning, points = development.experiment.tuning, defaultdict(dict)
    assert tuning is not None
    for cell in development.cells:
        if own := {axis: value for axis, value in cell["point"].items() if axis in tuning.grid}:
            place = place_of(cell["task"], cell["method"], cell["point"], tuning.grid)
            where = {
                k: v for k, v in coordinates(cell).items() if k not in ("seed", "step", "window")
            }
            points[place][json.dumps(own, sort_keys=True)] = own, where
    sign, found = development.metric(tuning.metric).sign, {}
    for place, tried in points.items():
        scored = [
            (own, sum(values.values()) / len(values))
            for own, where in tried.values()
            if len(values := development.by_seed(where, tuning.metric)) == tuning.seeds
        ]
        if scored and sign:
            point, value = max(scored, key=lambda pair: sign * pair[1])
            edges = [axis for axis in point if _at_edge(point[axis], tuning.grid[axis])]
            failed = sum(development.failed(where) for _, where in tried.values())
            found[place] = Pick(point, value, len(tried), failed, edges)
    return found


def _at_edge(value: Any, values: Any) -> bool:
    ordered = all(isinstance(one, int | float) and not isinstance(one, bool) for one in values)
    return ordered and len(values) > 1 and value in (min(values), max(values))
