import time
from collections import defaultdict

import pytest

from sewa.bench.engine.heartbeat import STEP, Heartbeat
from sewa.bench.plan.cells import plan
from sewa.bench.plan.options import Options, ad_hoc
from sewa.bench.run.forecast import Forecast


def test_the_time_left_follows_from_the_pace_on_a_made_up_clock(monkeypatch):
    now, jobs = [0.0], defaultdict(list)
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    for cell in plan(Options(scale="smoke", seeds=4, methods="sgd").request(ad_hoc("gpt"))):
        jobs[f"seed{cell.header['seed']}"].append(cell)
    forecast, worker = Forecast(jobs, workers=2), Heartbeat()
    forecast.start(["seed0", "seed1"])
    assert forecast.seconds_left(list(jobs)) is None

    worker.start("seed0")
    for _ in range(10):
        with worker.timing(STEP):
            now[0] += 2
    job = 2 * (60 + 30)  # its steps, and the guess for an evaluation
    assert forecast.seconds_left(list(jobs)) == pytest.approx(2 * job - 20)

    now[0] = 130
    forecast.finish("seed0")
    assert forecast.seconds_left(["seed1", "seed2", "seed3"]) == pytest.approx(130)
