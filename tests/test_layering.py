import ast
import collections
import functools
import graphlib
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from sewa.bench.engine.code_versions import engine_files, parts_of
from sewa.bench.spec.lookup import find_task
from sewa.methods.core.registry import METHODS, find_method
from sewa.tasks.catalog import TASKS

ROOT = Path(__file__).parents[1]
ORDERS = {
    "methods": ("core", "checkpoints", "objectives", "posthoc", "training", "callbacks"),
    "bench": (
        "spec",
        "experiments",
        "records",
        "engine",
        "plan",
        "run",
        "report",
        "pipeline",
        "cli",
    ),
}


@pytest.mark.parametrize("package", ["methods", "tasks"])
def test_a_package_imports_neither_of_the_others(package):
    for path in (ROOT / package).rglob("*.py"):
        depth = len(path.relative_to(ROOT / package).parts)
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                assert node.level <= depth, path
                assert not (node.module or "").startswith("sewa.") or node.level, path
            elif isinstance(node, ast.Import):
                assert all(alias.name.split(".")[0] != "sewa" for alias in node.names), path


def imported_by(module):
    code = f"import sys, {module}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


def test_help_needs_no_heavy_library():
    assert not imported_by("sewa.bench.cli") & {"torch", "numpy", "matplotlib", "wandb"}


def test_methods_need_only_torch_numpy_and_safetensors():
    others = {"scipy", "pydantic", "pooch", "timm", "lightning", "transformers", "rich"}
    assert not imported_by("sewa.methods; from sewa.methods import *") & others


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


@functools.cache
def imports():
    """For each of our modules, those that it imports, whether at its top or in a function."""
    paths = [path for name in ("methods", "tasks", "bench") for path in (ROOT / name).rglob("*.py")]
    graph = {module_name(path): set() for path in paths}
    for path in paths:
        package = ["sewa", *path.relative_to(ROOT).parts[:-1]]
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level:
                start = package[1 : len(package) - node.level + 1] + [node.module] * bool(
                    node.module
                )
                for alias in node.names:
                    inner = ".".join([*start, alias.name])
                    graph[module_name(path)].add(inner if inner in graph else ".".join(start))
    return graph


@pytest.mark.parametrize("package", ORDERS)
def test_each_folder_imports_only_from_those_above_it(package):
    order = ORDERS[package]
    folders = {path.parent.name for path in (ROOT / package).glob("*/__init__.py")}
    assert folders == set(order) - {"pipeline"}

    def level(module):
        name = [*module.split("."), ""][1]
        return order.index(name) if name in order else -1

    for module, imported in imports().items():
        if module.startswith(f"{package}.") and level(module) >= 0:
            within = [other for other in imported if other.startswith(f"{package}.")]
            assert all(level(other) <= level(module) for other in within), module


# What a versioned part may import without its version covering that.
UNVERSIONED = {
    "bench.engine.code_versions": "it only names versions",
    "bench.engine.heartbeat": "it only measures time",
    "bench.records.record": "it only has types and a limit",
    "bench.spec.commit": "it only names the commit",
    "bench.spec.lookup": "it only finds tasks",
    "methods.core.registry": "it only finds methods",
    "methods.sgd": "the engine only asks whether a method is SGD",
    "tasks.download": "its files have checksums",
    "tasks.presets": "their values are in the keys",
    "tasks.repairs": "their values are in the keys",
    "tasks.storage": "it only stores",
}
ONLY_FINDS_A_FOLDER = {("tasks.d4rl.sources", "tasks.corpus"), ("tasks.ptb.task", "tasks.corpus")}


def test_every_import_of_a_part_is_versioned_or_exempt():
    for plugin in [*map(find_method, METHODS), *map(find_task, TASKS)]:
        files = [path for part in (engine_files(), *parts_of(plugin).values()) for path in part]
        versioned = {module_name(path) for path in files}
        for module in versioned:
            outside = imports()[module] - versioned - UNVERSIONED.keys()
            assert {(module, other) for other in outside} <= ONLY_FINDS_A_FOLDER


def test_no_modules_import_each_other_in_a_circle():
    assert len(list(graphlib.TopologicalSorter(imports()).static_order())) == len(imports())


def test_no_folder_but_that_of_the_methods_has_many_modules():
    files = [path for name in ORDERS | {"tasks": ()} for path in (ROOT / name).rglob("[!_]*.py")]
    counts = collections.Counter(path.parent.name for path in files)
    assert {folder for folder, count in counts.items() if count > 17} == {"methods"}


def test_the_top_of_methods_holds_only_methods():
    homes = {kind.__module__.rpartition(".")[2] for kind in map(find_method, METHODS)}
    assert {path.stem for path in (ROOT / "methods").glob("[!_]*.py")} == homes


def test_a_report_imports_no_torch():
    shutil.copytree(ROOT / "results/table10", "table10")
    found = imported_by("sewa.bench.cli; sewa.bench.cli.report(__import__('pathlib').Path())")
    assert ("torch" in found, Path("report.html").exists()) == (False, True)


def test_every_library_that_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = (one for name, own in project["optional-dependencies"].items() for one in own)
    declared = {
        canonical(re.match(r"[\w-]+", one)[0]) for one in [*project["dependencies"], *extras]
    }
    imported = set()
    for path in (
        path for name in ("methods", "tasks", "bench") for path in (ROOT / name).rglob("*.py")
    ):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.split(".")[0])
    libraries = {canonical(name) for name in imported - sys.stdlib_module_names}
    other_names = {
        "pil": "pillow",
        "markdown-it": "markdown-it-py",
        "pytorch-lightning": "lightning",
    }
    assert {other_names.get(name, name) for name in libraries} <= declared


def canonical(name):
    return name.lower().replace("_", "-")
