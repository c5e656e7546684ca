"""An experiment as JSON, so that its folder opens without the code that declared it."""

import dataclasses
import json
import math
from collections.abc import Mapping
from typing import Any

from . import claims
from .experiment import Experiment, Figure, Lookalike, Published, Table, Tuning

KINDS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (Experiment, Table, Figure, Published, Lookalike, Tuning, *vars(claims).values())
    if isinstance(kind, type) and dataclasses.is_dataclass(kind)
}


def to_json(value: Any) -> Any:
    """A part becomes an object that names its class, and holds the fields that were given."""
    if dataclasses.is_dataclass(value):
        given = [f.name for f in dataclasses.fields(value) if getattr(value, f.name) != _default(f)]
        kind = type(value)
        name = kind.__name__ if kind in KINDS.values() else f"plug-in {kind.__name__}"
        return {"@": name} | {field: to_json(getattr(value, field)) for field in given}
    if isinstance(value, Mapping):
        return {key: to_json(one) for key, one in value.items()}
    if isinstance(value, list | tuple | range):
        return [to_json(one) for one in value]
    if isinstance(value, float) and math.isinf(value):
        return {"@": "infinity", "sign": math.copysign(1, value)}
    return json.loads(json.dumps(value))


def _default(field: dataclasses.Field[Any]) -> Any:
    return (
        field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    )


def from_json(declaration: dict[str, Any]) -> Experiment:
    """A claim with a comparison of someone's own kind can't be judged, and becomes a note."""
    own = {**declaration, "claims": [], "notes": list(declaration.get("notes", ()))}
    for claim in declaration.get("claims", ()):
        if all(one["@"] in KINDS for one in claim["comparisons"]):
            own["claims"].append(claim)
        else:
            own["notes"].append(f"Not judged, as its comparison is a plug-in: {claim['text']}.")
    return _rebuilt(own)


def _rebuilt(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_rebuilt, value))
    if not isinstance(value, dict):
        return value
    fields = {key: _rebuilt(one) for key, one in value.items() if key != "@"}
    if value.get("@") == "infinity":
        return fields["sign"] * math.inf
    return KINDS[value["@"]](**fields) if "@" in value else fields
