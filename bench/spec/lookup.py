"""Finds a task by name: built in, from an entry point, or in the user's file."""

from typing import Any

from ...methods.core.plugins import installed, load_class
from ...tasks.base import Task
from ...tasks.catalog import TASKS
from ...tasks.schedules import Shape


def task_names() -> list[str]:
    """The built-in tasks, and then those of installed packages."""
    return [*TASKS, *installed("sewa.tasks")]


def find_task(name: str) -> type[Task]:
    """The class behind a task's name, or behind file.py:Class."""
    if name in TASKS:
        return load_class(f"sewa.tasks.{TASKS[name].reference}", Task)
    reference = installed("sewa.tasks").get(name, name)
    if ":" not in reference:
        raise ValueError(f"unknown task {name!r}; choose from {', '.join(task_names())}")
    return load_class(reference, Task)


def build_task(name: str, settings: dict[str, Any], data: str | None) -> Task:
    """Create a task with these settings, and load the user's schedule if they name one."""
    task_class = find_task(name)
    task = task_class(task_class.settings_class(**settings), data)
    schedule = task.settings.schedule
    if ":" in schedule:
        task.rate_shape = load_class(schedule, Shape)()
    return task
