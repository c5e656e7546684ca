"""A job, as plain data that can travel to another process or machine."""

from dataclasses import dataclass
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
    device: str
    code: dict[str, str]  # of the engine and the task
    fingerprint: str
    precision: str
    # How many jobs its back end runs on one machine at a time, and on one GPU.
    on_machine: int = 1
    on_gpu: int = 1

    @property
    def runs(self) -> set[str]:
        """The keys of all the training runs that it touches."""
        return {self.plain_run, *(item.run for item in self.items)}


def outcome_file(key: str) -> Path:
    """Where the cache holds an evaluation's numbers."""
    return cache_folder() / "outcomes" / key


def error_file(key: str) -> Path:
    """Where the cache holds the reason that an evaluation failed."""
    return cache_folder() / "outcomes" / f"{key}.error"


def schedule_of(task: Task) -> Schedule:
    """The task's plain run, in the form that methods see."""
    settings = task.settings
    return Schedule(
        steps=settings.steps,
        learning_rate=task.learning_rate,
        peak_learning_rate=settings.lr,
        drops=task.drop_steps,
        warmup=settings.warmup * settings.steps,
    )
