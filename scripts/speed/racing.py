"""What the race keeps of the gain that there is."""

import runpy
from pathlib import Path

RUNS = 50


def kept() -> dict[str, float]:
    simulation = runpy.run_path(str(Path(__file__).parents[1] / "simulate_compare.py"))
    case = simulation["CASES"]["regression, constant rate"]
    runs = [simulation["simulate"](case, seed) for seed in range(RUNS)]
    gain, best = (sum(run[key] for run in runs) for key in ("gain", "best_window"))
    return {"passes": max(run["passes"] for run in runs), "kept": gain / best}
