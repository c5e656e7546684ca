"""The lines of an experiment's files."""

import json
from typing import Any, NotRequired

from pydantic import FiniteFloat
from typing_extensions import TypedDict  # pydantic refuses the standard one before Python 3.12

FORMAT = 2
LARGEST_RESULT = 1e30  # beyond it, a metric comes from a run that blew up


class Header(TypedDict):
    """What was evaluated, and all that its numbers depend on."""

    format: int
    experiment: str
    task: str
    method: str
    scale: str
    data: str
    dataset: str
    data_note: str
    fingerprint: str
    overrides: dict[str, Any]
    point: dict[str, Any]
    params: dict[str, Any]
    code: dict[str, str]  # the version of each part
    recipe: str  # a digest of the task's settings
    device: str
    precision: str
    setup: str  # a digest of all but the seed; empty while format 1 leaves it unknown
    seed: int
    step: int
    window: int
    windows: int
    key: str
    run: str


class Record(Header):
    """The result of one evaluation: a method on a task, with a seed, at a step."""

    metrics: dict[str, FiniteFloat]
    episodes: list[float]
    cost: dict[str, FiniteFloat]
    checkpoints: NotRequired[int]  # in the average; 0 if an averager hasn't started
    selected: NotRequired[list[int]]
    details: NotRequired[dict[str, Any]]
    landscape: NotRequired[dict[str, Any]]
    versions: NotRequired[dict[str, str]]
    commit: NotRequired[str]  # of the code that computed it


class Failure(Header):
    """An evaluation that gave no result, and why."""

    error: str
    log: str


class Curve(TypedDict):
    """The training loss along one run."""

    format: int
    run: str
    task: str
    trajectory: str
    seed: int
    settings: NotRequired[dict[str, Any]]
    curve: list[list[float]]


IDENTITY = ("scale", "data", "overrides", "task", "method", "point", "seed", "step")


def identity(record: Header) -> tuple[Any, ...]:
    """Which evaluation a record is of. A new one takes an old one's place only if these agree."""
    values = []
    for name in IDENTITY:
        value = record[name]
        values.append(json.dumps(value, sort_keys=True) if isinstance(value, dict) else value)
    return tuple(values)
