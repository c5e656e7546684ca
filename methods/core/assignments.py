"""Settings as people type them: `key=value`, and a method as `name:key=value`."""

import json
from collections.abc import Iterable
from typing import Any


def split_assignment(text: str) -> tuple[str, str]:
    """The two sides of `key=value`."""
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise ValueError(f"{text!r} must have the form KEY=VALUE")
    return key.strip(), value.strip()


def parse_value(text: str, key: str = "") -> Any:
    """The JSON value that `text` is, or else the text itself."""
    try:
        return json.loads({"True": "true", "False": "false"}.get(text, text))
    except ValueError:
        return text
    except RecursionError:
        raise ValueError(f"{key or text[:20]} is nested too deeply") from None


def read_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """The values of several `key=value`, by key."""
    return {key: parse_value(text, key) for key, text in map(split_assignment, assignments)}


def split_method(method: str) -> tuple[str, dict[str, Any]]:
    """The name and the settings in `lawa:K=5`, or in `file.py:Class:K=5`."""
    name, _, last = method.rpartition(":")
    if not name or "=" not in last:
        return method, {}
    name, settings = split_method(name)
    return name, settings | read_assignments([last])


def names(text: str | None) -> tuple[str, ...]:
    """The names in a list with commas, in their order and each once."""
    stripped = [name.strip() for name in (text or "").split(",")]
    return tuple(dict.fromkeys(name for name in stripped if name))
