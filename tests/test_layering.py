import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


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
    assert not imported_by("sewa.methods") & others
