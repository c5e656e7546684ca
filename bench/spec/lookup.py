"""Finds a task by name: built in, from an entry point, or in the user's file."""

from typing import Any

from ...methods.core.plugins import installed, load_object
from ...tasks.base import Task
from ...tasks.catalog import TASKS
from ...tasks.schedules import Shape


def task_names() -> list[str]:
    return [*TASKS, *installed("sewa.tasks")]


def find_task(name: str) -> type[Task]:
    if name in TASKS:
        return TASKS[name].load()
    reference = installed("sewa.tasks").get(name, name)
    if ":" not in reference:
        raise ValueError(f"unknown task {name!r}; choose from {', '.join(task_names())}")
    found = load_object(reference)
    if not (isinstance(found, type) and issubclass(found, Task)):
        raise ValueError(f"{reference} is not a subclass of sewa.tasks.base.Task")
    return found


def build_task(name: str, settings: dict[str, Any], data: str | None) -> Task:
    task_class = find_task(name)
    task = task_class(task_class.settings_class(**settings), data)
    if ":" in (schedule := task.settings.schedule):
        found = load_object(schedule)
        if not (isinstance(found, type) and issubclass(found, Shape)):
            raise ValueError(f"{schedule} is not a subclass of sewa.tasks.schedules.Shape")
        task.rate_shape = found()
    return task
