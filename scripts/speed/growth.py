"""Time and memory against the number of checkpoints, seeds and records."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from probe import timed
from torch import nn

from sewa.methods import Objective
from sewa.methods.core.pool import DiskPool, MemoryPool
from sewa.methods.sewa import SeWA

COMMITTED = Path(__file__).parents[2] / "results" / "table2"


def selection(k: int, width: int, iterations: int, on_disk: bool) -> dict[str, float]:
    """The pool is a random walk."""
    torch.manual_seed(0)
    model, batch = nn.Linear(width, width, bias=False), torch.randn(256, width)
    objective = Objective(model, lambda model, x: (model(x) - x).square().mean(), [batch])
    weights, velocity = objective.layout.read(), torch.zeros(width**2)
    if on_disk:
        pool = DiskPool.temporary(Path(tempfile.gettempdir()), k, len(weights), weights.dtype)
    else:
        pool = MemoryPool(torch.empty(k, len(weights)))
    for row in range(k):
        velocity.lerp_(torch.randn_like(weights), 0.1)
        pool.write(row, 0, weights.add_(velocity, alpha=1e-3)[None])
    method = SeWA(max_iteration=iterations)
    return {"seconds": timed(lambda: method.select(pool, objective, np.random.default_rng(0)))}


def command(*arguments: str, cache: str) -> dict[str, float]:
    words, environment = (
        [sys.executable, "-m", "sewa.bench", *arguments],
        os.environ | {"SEWA_CACHE": cache},
    )
    return {
        "seconds": timed(
            lambda: subprocess.run(words, env=environment, capture_output=True, check=True)
        )
    }


def seeds(count: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        run = f"run hopper-medium --scale smoke --workers 1 --seeds {count} --out"
        return command(*run.split(), folder, cache=folder)


def report(count: int) -> dict[str, float]:
    """The committed Table 2's first seed, repeated under other numbers."""
    from sewa.bench.records.folder import RecordFolder

    one = [
        r for r in RecordFolder(COMMITTED).records() if (r["seed"], r["data"]) == (0, "builtin-v2")
    ]
    with tempfile.TemporaryDirectory() as folder:
        copies = [record | {"seed": seed} for seed in range(count // len(one)) for record in one]
        RecordFolder(Path(folder, "table2")).add(copies, [], [])
        del copies
        return command("report", folder, cache=folder)
