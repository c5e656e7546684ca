"""Values of settings: read from the command line or a TOML file, and checked by type."""

import json
import re
import reprlib
import tomllib
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

_adapter = cache(TypeAdapter)


def validated(kind: type, values: dict[str, Any], owner: str) -> Any:
    """Build a class of settings from values, or raise a ValueError that starts with `owner`."""
    for name, value in values.items():  # pydantic would take true for 1
        if isinstance(value, bool) and not isinstance(_default(kind, name), bool):
            raise ValueError(f"{owner}: {name} can't be {str(value).lower()}")
    try:
        return _adapter(kind).validate_python(values)
    except ValidationError as error:
        problem = error.errors()[0]
        message = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "string_pattern_mismatch":
            message = "it holds a character that can't go into a job script"
        if problem["loc"]:
            message = f"{problem['loc'][0]} = {reprlib.repr(problem['input'])}: {message}"
        raise ValueError(f"{owner}: {message}") from None


def _default(kind: Any, name: str) -> Any:
    if hasattr(kind, "model_fields"):
        return getattr(kind.model_fields.get(name), "default", None)
    return getattr(kind, name, None)


def assignments_text(values: Mapping[str, Any]) -> str:
    """Settings as the command line takes them, such as `K=10 t=0.5`."""
    return " ".join(f"{key}={value}" for key, value in values.items())


def read_config(path: Path) -> dict[str, Any]:
    """The settings in a TOML file. A key in a table is named `table.key`."""
    try:
        settings = dict(_flattened(tomllib.loads(path.read_text("utf-8-sig"))))
        json.dumps(settings)  # TOML has dates, and no setting takes one
    except (OSError, ValueError, TypeError) as error:
        raise ValueError(f"{path} is not a readable TOML file in UTF-8: {error}") from error
    except RecursionError:
        raise ValueError(f"{path} holds a value that is nested too deeply") from None
    return settings


def _flattened(table: Mapping[str, Any], prefix: str = "") -> Iterable[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def read_seeds(text: str | int) -> tuple[int | None, int]:
    """The first seed and the count in --seeds: (100, 10) for `100-109`, (None, 10) for `10`."""
    given = re.fullmatch(r"\s*(\d{1,9})\s*(?:-\s*(\d{1,9})\s*)?", str(text))
    if not given:
        raise ValueError(f"--seeds must be at least 1, or a range like 100-109, but is {text}")
    if given[2]:
        first = int(given[1])
        count = int(given[2]) + 1 - first
    else:
        first = None
        count = int(given[1])
    if count < 1:
        raise ValueError(f"--seeds must be at least 1, or a rising range, but is {text}")
    return first, count
