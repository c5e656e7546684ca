"""Experiments that users declare in files of their own."""

import inspect
import os
import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from ...methods.core.plugins import load_object
from ..spec.experiment import Experiment


def named(plugin: type, **settings: Any) -> str:
    """The name by which an experiment refers to a method or task in a user's file.

    Args:
        plugin: The class.
        **settings: For a method, settings that are fixed in this entry of `methods`.

    Returns:
        `file.py:Class`, with `:key=value` after it for each setting.
    """
    path = os.path.relpath(inspect.getfile(plugin))
    assignments = [f"{key}={value}" for key, value in settings.items()]
    return ":".join([path, plugin.__name__, *assignments])


def load_study(reference: str, taken: Collection[str]) -> list[Experiment]:
    """The experiment or experiments that `file.py:NAME` names. Names in `taken` are refused."""
    found = load_object(reference)
    studies = list(found) if isinstance(found, list | tuple) else [found]
    refusal = f"{reference} is not a sewa.bench.Experiment, or a list of those"
    if not studies:
        raise ValueError(refusal)
    loaded = []
    for study in studies:
        if not isinstance(study, Experiment):
            raise ValueError(refusal)
        _check_name(study.name, taken)
        _check_tasks_and_methods(study)
        loaded.append(replace(study, declared_in=reference, title=study.title or study.name))
    return loaded


def _check_name(name: str, taken: Collection[str]) -> None:
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise ValueError(f"{name!r} names a folder: use letters, digits and dashes")
    if name in taken or name.startswith(("run-", "sweep-")):
        raise ValueError(f"the name {name!r} is taken by a built-in experiment or command")


def _check_tasks_and_methods(study: Experiment) -> None:
    for field, names in (("tasks", study.tasks), ("methods", study.methods)):
        if isinstance(names, str) or not names or not all(isinstance(name, str) for name in names):
            raise ValueError(f"{study.name}: {field} must be a tuple of names; see `named`")
