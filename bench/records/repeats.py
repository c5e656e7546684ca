"""Whether two computations of a record gave the same numbers."""

from collections.abc import Mapping
from typing import Any

from ...tasks.storage import digest
from .record import Header

NUMBERS = ("metrics", "episodes", "selected")  # costs and versions are the machine's own


def is_exact(record: Header) -> bool:
    """Whether any CPU should give its numbers. Minari's environments don't round their states."""
    return record["precision"] == "float64" and record["data"] != "minari"


def numbers_digest(record: Mapping[str, Any]) -> str:
    """A digest that two records share if they have no `differences`."""
    return digest([record.get(name) for name in NUMBERS])


def differences(record: Mapping[str, Any], other: Mapping[str, Any]) -> list[str]:
    """The names of the fields with numbers in which two records or outcomes differ."""
    return [name for name in NUMBERS if record.get(name) != other.get(name)]
