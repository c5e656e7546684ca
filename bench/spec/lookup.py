"""Finds a task by name: built in, from an entry point, or in the user's file."""

from typing import Any

from ...methods.core.plugins import installed, load_object
from ...tasks.base import Task
from ...tasks.catalog import TASKS
from ...tasks.schedules import Shape


def task_names() -> list[str]:
    """The built-in tasks, and then those of installed packages."""
    return [*TASKS, *installed("sewa.tasks")]


def find_task(name: str) -> type[Task]:
    """The class behind a task's name, or behind file.py:Class."""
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
    """Create a task with these settings, and load the user's schedule if they name one."""
    task_class = find_task(name)
    task = task_class(task_class.settings_class(**settings), data)
    schedule = task.settings.schedule
    if ":" in schedule:
        found = load_object(schedule)
        if not (isinstance(found, type) and issubclass(found, Shape)):
            raise ValueError(f"{schedule} is not a subclass of sewa.tasks.schedules.Shape")
        task.rate_shape = found()
    return task
