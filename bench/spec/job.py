"""A job, as plain data that can travel to another process or machine."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...methods.core.kinds import Schedule
from ...tasks.base import Task
from ...tasks.storage import cache_folder
from .settings import Protocol


@dataclass(frozen=True)
class Item:
    """One evaluation: a method with its settings, at one step."""

    key: str
    method: str
    settings: dict[str, Any]
    version: str  # of the method's code
    protocol: Protocol
    step: int
    run: str  # names the trajectory that it needs


@dataclass(frozen=True)
class Job:
    """The evaluations of one task and seed that share training."""

    name: str
    task: str
    settings: dict[str, Any]
    data: str | None
    seed: int
    plain_run: str
    items: tuple[Item, ...]
    # What the plan counted on, and a worker has to find too.
    device: str = "cpu"
    code: dict[str, str] = field(default_factory=dict)  # of the engine and the task
    fingerprint: str = ""
    precision: str | None = None

    @property
    def runs(self) -> set[str]:
        return {self.plain_run, *(item.run for item in self.items)}


def outcome_file(key: str) -> Path:
    return cache_folder() / "outcomes" / key


def error_file(key: str) -> Path:
    return cache_folder() / "outcomes" / f"{key}.error"


def schedule_of(task: Task) -> Schedule:
    own = task.settings
    return Schedule(own.steps, task.learning_rate, own.lr, task.drop_steps, own.warmup * own.steps)
