import time
from collections import defaultdict

import pytest

from sewa.bench.engine.evaluation import evaluate
from sewa.bench.engine.heartbeat import STEP, Heartbeat
from sewa.bench.engine.trainer import Trainer, initial_model
from sewa.bench.engine.worker import kind_of_work, run_job
from sewa.bench.plan.cells import jobs_for, plan
from sewa.bench.plan.options import Options, ad_hoc
from sewa.bench.run.forecast import Forecast


def test_the_time_left_follows_from_the_pace_on_a_made_up_clock(monkeypatch):
    now, jobs = [0.0], defaultdict(list)
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    for cell in plan(Options(scale="smoke", seeds=4, methods="sgd").requests(ad_hoc("gpt"))[0]):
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


@pytest.mark.parametrize(
    ("steps", "silence", "own_left"),
    [(60, 0, 60), (60, 45, 15), (60, 500, 0), (10, 500, 100)],
)
def test_the_time_left_runs_down_during_a_long_evaluation(monkeypatch, steps, silence, own_left):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    cells = plan(Options(scale="smoke", seeds=2, methods="sgd").requests(ad_hoc("gpt"))[0])
    forecast, worker = Forecast({"busy": cells[:1], "next": cells[1:]}, workers=1), Heartbeat()
    forecast.start(["busy"])
    worker.start("busy")
    for _ in range(steps):  # of 60, with an evaluation that is guessed at 30 more
        with worker.timing(STEP):
            now[0] += 2
        forecast.seconds_left(["busy"])

    now[0] += silence
    assert forecast.seconds_left(["busy"]) == pytest.approx(own_left)
    whole_job = now[0] + own_left
    assert forecast.seconds_left(["busy", "next"]) == pytest.approx(own_left + whole_job)


@pytest.mark.parametrize(("timed", "each_other"), [("sgd", 5), ("lawa", 5), ("sewa", 60)])
def test_a_plain_evaluation_tells_what_those_of_other_methods_take(monkeypatch, timed, each_other):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    options = Options(scale="smoke", seeds=1, methods=f"{timed},random,ema")
    cells = plan(options.requests(ad_hoc("gpt"))[0])
    forecast, worker = Forecast({"job": cells}, workers=1), Heartbeat()
    worker.start("job")
    for _ in range(60):
        with worker.timing(STEP):
            now[0] += 2
    for cell in (own := [cell for cell in cells if cell.item.method == timed]):
        with worker.timing(kind_of_work(cell.item)):
            now[0] += 5  # SeWA's time holds its selection, so the guess of 30 steps stands
    assert forecast.seconds_left(["job"]) == pytest.approx((len(cells) - len(own)) * each_other)


@pytest.mark.parametrize("resumed_at", [0, 20, 40])
def test_a_resumed_job_has_only_its_later_steps_left(monkeypatch, resumed_at):
    now, step = [0.0], Trainer._train_step

    def two_seconds(trainer):
        step(trainer)
        now[0] += 2

    cells = plan(Options(scale="smoke", seeds=2, methods="sgd").requests(ad_hoc("gpt"))[0])
    (task := cells[0].task).load()
    stopped = Trainer(task, 0, "run", {})
    stopped.kept_steps = {resumed_at}
    stopped.seek(resumed_at)

    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(Trainer, "_train_step", two_seconds)
    forecast = Forecast({"resumed": cells[:1], "fresh": cells[1:]}, workers=1)
    forecast.start(["resumed"])
    monkeypatch.setattr("sewa.bench.engine.trainer.HEARTBEAT", worker := Heartbeat())
    worker.start("resumed")
    Trainer(task, 0, "run", {}).seek(50)
    assert forecast.seconds_left(["resumed", "fresh"]) == pytest.approx(2 * (40 + 90))

    now[0] += 2 * 40
    forecast.finish("resumed")
    assert forecast.seconds_left(["fresh"]) == pytest.approx(2 * 90)


@pytest.mark.parametrize("task", ["cifar100-resnet", "agnews"])
def test_an_evaluation_is_priced_by_its_examples_before_one_is_timed(monkeypatch, task):
    """On this clock a step takes 3 seconds, and a forward pass of as many examples takes 1."""
    now, shown = [0.0], []
    options = Options(scale="smoke", seeds=1, methods="sgd", assignments=["batch_size=2"])
    cells = plan(options.requests(ad_hoc(task))[0])
    (job,) = jobs_for(cells)
    forecast = Forecast({job.name: cells}, workers=1)

    def forward(model, inputs):
        now[0] += len(inputs[0]) / 2

    def timed_model(task, seed):
        (model := initial_model(task, seed)).register_forward_pre_hook(forward)
        return model

    def three_seconds(trainer, step=Trainer._train_step):
        step(trainer)
        now[0] += 3

    def evaluate_watched(*stop):
        shown.append((now[0], forecast.seconds_left([job.name])))
        return evaluate(*stop)

    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(Trainer, "_train_step", three_seconds)
    monkeypatch.setattr("sewa.bench.engine.evaluation.initial_model", timed_model)
    monkeypatch.setattr("sewa.bench.engine.worker.evaluate", evaluate_watched)
    run_job(job)
    then, left = shown[0]
    assert left == pytest.approx(now[0] - then, abs=3)
