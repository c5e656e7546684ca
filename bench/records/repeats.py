"""Whether two computations of a record gave the same numbers."""

from collections.abc import Mapping
from typing import Any

NUMBERS = ("metrics", "episodes", "selected")  # costs and versions are the machine's own


def differences(record: Mapping[str, Any], other: Mapping[str, Any]) -> list[str]:
    """The names of the fields with numbers in which two records or outcomes differ."""
    return [name for name in NUMBERS if record.get(name) != other.get(name)]
