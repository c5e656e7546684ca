"""Writes docs/api.md from the docstrings of the public names."""

import importlib
import inspect
import re
from pathlib import Path
from typing import Any

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
# None stands for all that the module exports.
PUBLIC: dict[str, list[str] | None] = {
    "sewa.methods": None,
    "sewa.methods.objectives": ["ObjectiveSpec", "text_objective", "image_objective"],
    "sewa.methods.posthoc.options": ["Options"],
    "sewa.methods.posthoc.candidates": ["Candidate"],
    "sewa.methods.callbacks.transformers": ["AverageCallback", "RecorderCallback"],
    "sewa.methods.callbacks.lightning": ["AverageCallback", "RecorderCallback"],
    "sewa.bench": None,
    "sewa.bench.engine.conformance": ["check_method", "check_task"],
    "sewa.tasks.base": ["Task", "Settings", "DataInfo", "Evaluation"],
    "sewa.tasks.presets": ["preset"],
    "sewa.tasks.schedules": ["Shape"],
    "sewa.tasks.d4rl": ["make_env"],
}
SECTION = re.compile(r"^(Args|Attributes|Returns|Yields|Raises):$")


def public_objects() -> dict[str, dict[str, Any]]:
    """By module and name."""
    found = {}
    for module_name, names in PUBLIC.items():
        module = importlib.import_module(module_name)
        found[module_name] = {name: getattr(module, name) for name in names or module.__all__}
    return found


def members(kind: type) -> dict[str, Any]:
    """The methods and properties that a class itself defines and documents."""
    found = {}
    for name, member in vars(kind).items():
        function = getattr(member, "fget", None) or getattr(member, "func", None)
        function = function or getattr(member, "__func__", member)
        if not name.startswith("_") and inspect.isfunction(function) and function.__doc__:
            is_property = hasattr(member, "fget") or hasattr(member, "attrname")
            found[name if is_property else name + parameters(function)] = function
    return found


def parameters(function: Any) -> str:
    """The names and defaults. Types would depend on the libraries' versions."""
    signature = inspect.signature(function)
    bare = []
    for parameter in signature.parameters.values():
        is_plain = isinstance(parameter.default, int | float | str | tuple | None)
        default = parameter.default if is_plain or parameter.default is parameter.empty else ...
        if parameter.name not in ("self", "cls"):
            bare.append(parameter.replace(annotation=parameter.empty, default=default))
    return str(inspect.Signature(bare)).replace("Ellipsis", "...")


def markdown(documented: Any) -> str:
    """A docstring, with its sections as lists."""
    lines, section = [], None
    for line in inspect.cleandoc(documented.__doc__).splitlines():
        entry = re.match(r" {4}([*\w, ]+): (.*)", line)
        if heading := SECTION.match(line):
            section = heading[1]
            lines += [f"**{section}**", ""]
        elif entry and section in ("Args", "Attributes", "Raises"):
            lines.append(f"- `{entry[1]}`: {entry[2]}")
        elif section and line.startswith(" "):
            lines.append(("  " if line.startswith(" " * 8) else "") + line.strip())
        else:
            section = None if line else section
            lines.append(line)
    return "\n".join(lines)


def page() -> str:
    parts = ["# The API", "`scripts/api_page.py` writes this page from the docstrings."]
    for module, objects in public_objects().items():
        parts.append(f"## `{module}`")
        for name, value in objects.items():
            parts.append(f"### `{name}`")
            if not (inspect.isclass(value) or inspect.isfunction(value)):
                parts.append(f"A constant, `{value!r}`.")
                continue
            if not hasattr(value, "model_fields"):
                parts.append(f"`{name}{parameters(value)}`")
            parts.append(markdown(value))
            for call, member in (members(value) if inspect.isclass(value) else {}).items():
                parts += [f"#### `{name}.{call}`", markdown(member)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
