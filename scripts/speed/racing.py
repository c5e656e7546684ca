"""What the race keeps of the gain that there is, and what it costs on a tiny run."""

import contextlib
import runpy
import sys
import tempfile
from pathlib import Path

from commands import quickest
from probe import timed

RUNS = 50
OBJECTIVE = """
import torch
objective = {
    "model": torch.nn.Linear(8, 1),
    "batches": list(torch.randn(64, 16, 8)),
    "loss": lambda model, batch: model(batch).square().mean(),
}
"""


def kept() -> dict[str, float]:
    simulation = runpy.run_path(str(Path(__file__).parents[1] / "simulate_compare.py"))
    case = simulation["CASES"]["regression, constant rate"]
    runs = [simulation["simulate"](case, seed) for seed in range(RUNS)]
    gain, best = (sum(run[key] for run in runs) for key in ("gain", "best_window"))
    return {"passes": max(run["passes"] for run in runs), "kept": gain / best}


def tiny() -> dict[str, float]:
    import torch

    from sewa.methods import compare

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("mine.py").write_text(OBJECTIVE)
        Path("run").mkdir()
        for step in range(1, 11):
            torch.save(torch.nn.Linear(8, 1).state_dict(), f"run/step-{step}.pt")
        objective = runpy.run_path("mine.py")["objective"]
        comparisons = [compare("run", **objective) for _ in range(3)]
        sewa = [Path(sys.executable).with_name("sewa"), "compare", "run"]
        sewa += ["--objective", "mine:objective"]
        return {
            "python": timed(lambda: compare("run", **objective), 3),
            "model": comparisons[-1].seconds["model"],
            "start": quickest([sys.executable, "-c", "import torch"], None, {}).seconds,
            "bare": quickest(sewa, None, {}).seconds,
            "whole": quickest([*sewa, "-o", "best.pt"], None, {}).seconds,
        }
