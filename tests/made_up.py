"""Records with given numbers, for tests of what is made from records."""

import numpy as np

from sewa.bench.records.views import View
from sewa.bench.spec.experiment import Experiment


def view(returns, tasks=("a",), scale="paper", published=(), data="made-up"):
    """From each method's returns by task and seed."""
    fixed = {"scale": scale, "overrides": {}, "point": {}, "window": 1, "windows": 1, "step": 1}
    fixed |= {"data": data, "dataset": "", "data_note": "", "run": ""}
    fixed |= {"device": "cpu", "precision": "float32", "episodes": []}
    records = [
        fixed | {"task": t, "method": m, "seed": s, "metrics": {"return": v}, "cost": {}}
        for m, table in returns.items()
        for t, row in zip(tasks, np.atleast_2d(table), strict=False)
        for s, v in enumerate(row)
    ]
    return View(Experiment("", "", tasks, tuple(returns), published=published), records)
