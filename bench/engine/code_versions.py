"""Versions of the code that computes results. They are part of every cache key.

`pins.json` gives each built-in part a version and the digest of its source. While the digest
matches, the version stands, so committed records outlive a refactoring. Any other source, be it
a local edit or a plug-in, is its own version.
"""

import ast
import inspect
import json
from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path

from ... import methods
from ...tasks import base as tasks
from ...tasks.repairs import Repair
from ...tasks.storage import digest

PINS = Path(__file__).with_name("pins.json")
METHODS = Path(methods.__file__).parent
TASKS = Path(tasks.__file__).parent
ENGINE = "engine"
CORE = ("kinds", "batchnorm", "copies", "directions", "layout", "objective", "pool", "rounding")
SUPERVISED_HELPERS = ("backbones", "convolutions", "corpus", "images", "vit")
TASK_HELPERS = {
    "agnews": ("tables",),
    "cifar": ("pickles",),
    "d4rl": ("pickles",),
    "gpt": ("corpus", "tables"),
}
METHOD_HELPERS = {
    "decay": ("ema_tuned", "wsm"),
    "optimizers": ("lookahead",),
    "settle": ("power_ema",),
}
# The engine's files that compute no result.
NO_NUMBERS = ("code_versions", "conformance", "heartbeat")
LIBRARIES = ("builtins", "abc", "typing", "pydantic")  # their base classes aren't versioned


@cache
def engine_files() -> list[Path]:
    """The source files that every result depends on, whatever its task and method."""
    engine = sorted(path for path in PINS.parent.glob("*.py") if path.stem not in NO_NUMBERS)
    spec = _files(PINS.parents[1] / "spec", "job", "settings")
    core = _files(METHODS / "core", *CORE)
    bases = _files(TASKS, "base", "schedules", "shards", "transfer")
    return engine + spec + core + bases


def _files(folder: Path, *stems: str) -> list[Path]:
    return [folder / f"{stem}.py" for stem in stems]


def parts_of(plugin: type) -> dict[str, list[Path]]:
    """The source files of a method or task, and of the classes that it extends.

    A built-in part goes by its name, and a user's file by its path.
    """
    parts = {}
    user_modules = {}
    settings = getattr(plugin, "settings_class", object).__mro__
    for ancestor in (*plugin.__mro__, *settings):
        if ancestor.__module__.partition(".")[0] in LIBRARIES:
            continue
        path = Path(inspect.getfile(ancestor))
        if path in engine_files():
            continue
        if path.parent.parent == TASKS:
            helpers = _files(TASKS, *TASK_HELPERS.get(path.parent.name, ()))
            parts[f"tasks.{path.parent.name}"] = sorted(path.parent.glob("*.py")) + helpers
        elif path.parent == TASKS:
            parts["tasks.supervised"] = _files(TASKS, "supervised", *SUPERVISED_HELPERS)
        elif path.parent == METHODS:
            helpers = _files(METHODS, *METHOD_HELPERS.get(path.stem, ()))
            parts[f"methods.{path.stem}"] = [path, *helpers]
        else:
            parts[str(path)] = [path]
            if not ancestor.__module__.startswith("sewa."):
                user_modules[path] = ancestor.__module__
    seen = set(user_modules)
    for path, module in user_modules.items():
        parts[str(path)] += _imported_neighbours(path, _import_root(path, module), seen)
    return parts


def _import_root(path: Path, module: str) -> Path:
    """The folder from which the file at `path` is imported as `module`."""
    depth = module.count(".")
    if path.stem == "__init__":
        depth += 1
    return path.parents[depth]


def _imported_neighbours(path: Path, root: Path, seen: set[Path]) -> list[Path]:
    """The files beside a plug-in, or in its package, that it imports, directly or not."""
    installed = root.name.endswith("-packages")  # where its neighbours are other libraries
    home = root / path.relative_to(root).parts[0] if installed else root
    found = []
    for module in _imported_modules(path, root):
        for file in (module / "__init__.py", Path(f"{module}.py")):
            if file.is_file() and file.is_relative_to(home) and file not in seen:
                seen.add(file)
                found += [file, *_imported_neighbours(file, root, seen)]
    return found


def _imported_modules(path: Path, root: Path) -> list[Path]:
    """Where each name that the file imports would be if it were a module, without a suffix."""
    modules = []
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            modules += [root.joinpath(*alias.name.split(".")) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            start = path.parents[node.level - 1] if node.level else root
            parent = start.joinpath(*(node.module or "").split("."))
            modules += [parent, *(parent / alias.name for alias in node.names)]
    return modules


def source_digest(files: list[Path]) -> str:
    """A digest of the files' contents, whatever their line endings."""
    return _digest_of(tuple(path.read_bytes() for path in files))


@lru_cache(maxsize=256)
def _digest_of(sources: tuple[bytes, ...]) -> str:
    return digest([source.replace(b"\r\n", b"\n").hex() for source in sources])


def _version(part: str, files: list[Path]) -> str:
    pin = json.loads(PINS.read_text()).get(part)
    source = source_digest(files)
    if pin and pin["digest"] == source:
        return f"v{pin['version']}"
    return source


def engine_version() -> str:
    """The engine's pinned version, or a digest of its source if that was edited since."""
    return _version(ENGINE, engine_files())


def code_of(plugin: type, name: str) -> dict[str, str]:
    """The version of each part, as it is on disk now. A user's files go together, under `name`."""
    code: dict[str, list[str]] = {}
    for part, files in parts_of(plugin).items():
        is_users_file = Path(part).is_absolute()
        code.setdefault(name if is_users_file else part, []).append(_version(part, files))
    if name in code:
        code[name] += _repairs(plugin)
    return {part: "+".join(versions) for part, versions in code.items()}


def code_of_task(
    task: tasks.Task, name: str, read: Callable[[type, str], dict[str, str]] = code_of
) -> dict[str, str]:
    """The version of each part of a task, and of the user's schedule if it has one."""
    return read(type(task), name) | read(type(task.rate_shape), task.settings.schedule)


def _repairs(plugin: type) -> list[str]:
    """The mark of each repair of the engine that changed this plug-in's results."""
    parents = [parent for parent in plugin.__mro__ if not parent.__module__.startswith("sewa.")]
    defined = {name for parent in parents for name in vars(parent)}
    builds_optimizer = "build_optimizer" in defined or "optimizer" in defined
    selects_in_fork = issubclass(plugin, methods.Rule) and issubclass(plugin, methods.Selector)
    marks = []
    if builds_optimizer or selects_in_fork:
        marks.append(Repair.GROUP_RATES_AND_FORK_POOLS)
    if issubclass(plugin, methods.Selector) and plugin.select_at is not methods.Selector.select_at:
        marks.append(Repair.REAL_STEPS)
    return marks


def version_of(plugin: type) -> str:
    """The versions of all parts of a method or task, as one text for its keys."""
    return "+".join(code_of(plugin, "").values())
