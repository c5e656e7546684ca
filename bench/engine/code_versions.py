"""Versions of the code that computes results. They are part of every cache key.

`pins.json` gives each built-in part a version and the digest of its source. While the digest
matches, the version stands, so committed records outlive a refactoring. Any other source, be it
a local edit or a plug-in, is its own version.
"""

import inspect
import json
from functools import cache
from pathlib import Path

from ... import methods
from ...tasks import base as tasks
from ...tasks.storage import digest

PINS = Path(__file__).with_name("pins.json")
METHODS, TASKS = Path(methods.__file__).parent, Path(tasks.__file__).parent
ENGINE = "engine"
SUPERVISED_HELPERS = ("corpus", "images", "vit")
METHOD_HELPERS = {"newton": ("core/quadratic",), "optimizers": ("lookahead",)}


def engine_files() -> list[Path]:
    shared = ("kinds", "batchnorm", "directions", "layout", "objective", "pool")
    own = sorted(PINS.parent.glob("*.py"))
    return [*own, *(METHODS / "core" / f"{name}.py" for name in shared), TASKS / "base.py"]


def parts_of(plugin: type) -> dict[str, list[Path]]:
    """The source files of a method or task, and of the classes that it extends."""
    parts = {}
    for ancestor in plugin.__mro__:
        if ancestor.__module__ in ("builtins", "abc", "typing"):
            continue
        path = Path(inspect.getfile(ancestor))
        if path in engine_files():
            continue
        if path.parent.parent == TASKS:
            parts[f"tasks.{path.parent.name}"] = sorted(path.parent.glob("*.py"))
        elif path == TASKS / "supervised.py":
            parts["tasks.supervised"] = [
                path,
                *(TASKS / f"{name}.py" for name in SUPERVISED_HELPERS),
            ]
        elif path.parent in (METHODS, TASKS):
            helpers = [METHODS / f"{name}.py" for name in METHOD_HELPERS.get(path.stem, ())]
            parts[f"{path.parent.name}.{path.stem}"] = [path, *helpers]
        else:
            parts[path.name] = [path]
    return parts


def source_digest(files: list[Path]) -> str:
    return digest([path.read_bytes().replace(b"\r\n", b"\n").hex() for path in files])


def _version(part: str, files: list[Path]) -> str:
    pin, source = json.loads(PINS.read_text()).get(part), source_digest(files)
    return f"v{pin['version']}" if pin and pin["digest"] == source else source


@cache
def engine_version() -> str:
    return _version(ENGINE, engine_files())


@cache
def version_of(plugin: type) -> str:
    return "+".join(_version(part, files) for part, files in parts_of(plugin).items())
