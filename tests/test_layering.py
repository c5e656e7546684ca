import ast
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from sewa.methods.core.registry import METHODS

ROOT = Path(__file__).parents[1]
ORDER = ("spec", "experiments", "records", "engine", "plan", "run", "report", "pipeline", "cli")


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


def test_each_folder_of_bench_imports_only_from_those_above_it():
    assert {path.stem for path in (ROOT / "bench").glob("[!_]*")} == set(ORDER)
    for path in (ROOT / "bench").glob("*/**/*.py"):
        folder, *below = path.relative_to(ROOT / "bench").parts
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level == len(below) + 1:
                names = [node.module] if node.module else [alias.name for alias in node.names]
                assert {n.split(".")[0] for n in names} <= {*ORDER[: ORDER.index(folder) + 1]}, path


def test_the_top_of_methods_holds_only_methods():
    homes = {kind.__module__.rpartition(".")[2] for kind in METHODS.values()}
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
    assert libraries - {"pil"} <= declared  # PIL is pillow


def canonical(name):
    return name.lower().replace("_", "-")
