"""The words that tables and figures share."""

from collections import Counter
from typing import Any

from ...methods.core.registry import METHODS
from ..records.views import ALL, View
from ..spec.experiment import Where


def label(view: View, axis: str, value: Any) -> str:
    if axis == "method":
        return METHODS[value].label if value in METHODS else value.rpartition(":")[2]
    if axis == "window":
        steps = {cell["step"] for cell in view.cells if cell["window"] == value}
        return f"step {steps.pop():,}" if len(steps) == 1 else f"window {value}"
    return str(value) if axis == "task" else f"{axis} = {value}"


def describe(view: View, where: Where) -> str:
    shown = {axis: value for axis, value in where.items() if (axis, value) != ("window", ALL)}
    return ", ".join(label(view, axis, value) for axis, value in shown.items())


def seed_count(view: View) -> str:
    seeds = {(record["task"], record["method"], record["seed"]) for record in view.records}
    counts = sorted(set(Counter(place[:2] for place in seeds).values())) or [0]
    span = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else str(counts[0])
    return f"{span} seed{'' if span == '1' else 's'}"


def scale_text(view: View) -> str:
    changed = " ".join(f"{key}={value}" for key, value in view.overrides.items())
    return view.scale + (f" with {changed}" if changed else "")


def provenance(view: View, notes: bool = True) -> str:
    data = [f"{name} ({note})" if notes else name for name, note in view.data.items()]
    text = f"Scale: {scale_text(view)}; {seed_count(view)}. Data: {', '.join(data)}."
    online = {r["method"] for r in view.records if r["episodes"] and r["cost"].get("trials")}
    if names := [label(view, "method", m) for m in view.values("method") if m in online]:
        text += f" Chosen with the simulator, so not offline learning: {', '.join(names)}."
    return text
