"""An experiment as JSON, so that its folder opens without the code that declared it."""

import dataclasses
import json
import math
from collections.abc import Mapping
from typing import Any

from . import claims
from .experiment import Experiment, Figure, Lookalike, Published, Result, Table, Tuning

INFINITY = "infinity"  # JSON has no number for it


def _known_classes() -> dict[str, Any]:
    classes = [Experiment, Table, Figure, Published, Result, Lookalike, Tuning]
    for value in vars(claims).values():
        if isinstance(value, type) and dataclasses.is_dataclass(value):
            classes.append(value)
    return {kind.__name__: kind for kind in classes}


CLASSES = _known_classes()


def to_json(value: Any) -> Any:
    """An experiment, or any part of one, as JSON values.

    A dataclass becomes an object with its class's name under "@", and the fields that were given.
    """
    if dataclasses.is_dataclass(value):
        return _dataclass_to_json(value)
    if isinstance(value, Mapping):
        return {key: to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [to_json(item) for item in value]
    if isinstance(value, float) and math.isinf(value):
        return {"@": INFINITY, "sign": math.copysign(1, value)}
    return json.loads(json.dumps(value))


def _dataclass_to_json(part: Any) -> dict[str, Any]:
    kind = type(part)
    stored = {"@": kind.__name__ if kind in CLASSES.values() else f"plug-in {kind.__name__}"}
    for field in dataclasses.fields(part):
        value = getattr(part, field.name)
        if value != _default(field):
            stored[field.name] = to_json(value)
    return stored


def _default(field: dataclasses.Field[Any]) -> Any:
    if field.default_factory is dataclasses.MISSING:
        return field.default
    return field.default_factory()


def from_json(declaration: dict[str, Any]) -> Experiment:
    """The experiment that `to_json` stored.

    A claim with a comparison of a plug-in's class can't be judged, and becomes a note.
    """
    known_claims = []
    notes = list(declaration.get("notes", ()))
    for claim in declaration.get("claims", ()):
        if all(comparison["@"] in CLASSES for comparison in claim["comparisons"]):
            known_claims.append(claim)
        else:
            notes.append(f"Not judged, as its comparison is a plug-in: {claim['text']}.")
    return _rebuilt({**declaration, "claims": known_claims, "notes": notes})


def _rebuilt(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_rebuilt, value))
    if not isinstance(value, dict):
        return value
    fields = {key: _rebuilt(item) for key, item in value.items() if key != "@"}
    if "@" not in value:
        return fields
    if value["@"] == INFINITY:
        return fields["sign"] * math.inf
    return CLASSES[value["@"]](**fields)
