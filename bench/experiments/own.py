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
    """What an experiment calls a class of one's own: `file.py:Class`, with any settings."""
    place = os.path.relpath(inspect.getfile(plugin))
    return ":".join([place, plugin.__name__, *(f"{key}={v}" for key, v in settings.items())])


def load_study(reference: str, taken: Collection[str]) -> list[Experiment]:
    """`reference` names an experiment, or a list of them."""
    found = load_object(reference)
    studies = list(found) if isinstance(found, list | tuple) else [found]
    for study in studies or [None]:
        if not isinstance(study, Experiment):
            raise ValueError(f"{reference} is not a sewa.bench.Experiment, or a list of those")
        if not re.fullmatch(r"\w[\w.-]*", study.name):
            raise ValueError(f"{study.name!r} names a folder: use letters, digits and dashes")
        if study.name in taken or study.name.startswith(("run-", "sweep-")):
            raise ValueError(
                f"the name {study.name!r} is taken by a built-in experiment or command"
            )
        for field in ("tasks", "methods"):
            names = getattr(study, field)
            if isinstance(names, str) or not names or not all(isinstance(n, str) for n in names):
                raise ValueError(f"{study.name}: {field} must be a tuple of names; see `named`")
    return [replace(one, declared_in=reference, title=one.title or one.name) for one in studies]
