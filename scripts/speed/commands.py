"""Whole commands, started as a user starts them."""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

REPEATS = 2
NO_SHA_INSTRUCTIONS = {"OPENSSL_ia32cap": ":~0x20000000"}
HASHING = """
import hashlib, os, sys
from concurrent.futures import ThreadPoolExecutor
def digest(name):
    with open(name, "rb") as file:
        return hashlib.file_digest(file, "sha256")
list(ThreadPoolExecutor(os.cpu_count()).map(digest, sys.argv[1:]))
"""


@dataclass(frozen=True, order=True)
class Cost:
    seconds: float
    peak_mb: float


def quickest(
    words: list[str | Path],
    output: Path | None,
    environment: dict[str, str],
    repeats: int = REPEATS,
) -> Cost:
    """Without the workers' settings of threads and allocator."""
    usual = {k: v for k, v in os.environ.items() if "MALLOC" not in k and "THREADS" not in k}
    costs = []
    for _ in range(repeats):
        started, quiet = time.perf_counter(), subprocess.DEVNULL
        process = subprocess.Popen(words, stdout=quiet, stderr=quiet, env=usual | environment)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise RuntimeError(f"this failed: {' '.join(map(str, words))}")
        unit = 1e6 if sys.platform == "darwin" else 1e6 / 1024
        costs.append(Cost(time.perf_counter() - started, usage.ru_maxrss / unit))
        if output:
            shutil.rmtree(output)
    return min(costs)


def hashing(run: Path, **environment: str) -> Cost:
    return quickest(
        [sys.executable, "-c", HASHING, *run.glob("*/*.safetensors")], None, environment
    )


def average(run: Path, *options: str, **environment: str) -> Cost:
    output = run.with_name("mean")
    command = [sys.executable, "-m", "sewa.bench", "average", run, "--method", "all", *options]
    return quickest([*command, "-o", output], output, environment)


def compare(run: Path, tokens: int) -> tuple[Cost, Cost, dict[str, Any]]:
    """The cost of `sewa compare`, that of the plain script, and the former's JSON."""
    script, numbers = Path(__file__).with_name("scoring.py"), run.with_suffix(".json")
    output, environment = run.with_name("best"), {"RUN": str(run), "TOKENS": str(tokens)}
    command = [sys.executable, "-m", "sewa.bench", "compare", run, "--json", numbers, "-o", output]
    ours = quickest([*command, "--objective", f"{script}:objective"], output, environment, 1)
    plain = quickest([sys.executable, script], None, environment, 1)
    return ours, plain, json.loads(numbers.read_text())


def mergekit(run: Path) -> Cost | None:
    if not (program := shutil.which("mergekit-yaml")):
        return None
    models = [{"model": str(path), "parameters": {"weight": 1}} for path in sorted(run.iterdir())]
    recipe, output = run.with_name("merge.yaml"), run.with_name("merged")
    recipe.write_text(json.dumps({"merge_method": "linear", "dtype": "float32", "models": models}))
    return quickest([program, recipe, output, "--no-copy-tokenizer"], output, {})
