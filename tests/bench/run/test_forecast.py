import time
from collections import defaultdict
from types import SimpleNamespace

import pytest

from sewa.bench.engine.evaluation import evaluate
from sewa.bench.engine.heartbeat import STEP, Heartbeat
from sewa.bench.engine.trainer import Trainer
from sewa.bench.engine.worker import kind_of_work, run_job
from sewa.bench.plan.cells import jobs_for, plan
from sewa.bench.plan.options import Options, ad_hoc
from sewa.bench.run.forecast import Forecast


@pytest.fixture
def clock(monkeypatch):
    """A made-up time.monotonic, which moves only when a test adds to its `now`."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(time, "monotonic", lambda: clock.now)
    return clock


def smoke_cells(task, **options):
    (request,) = Options(scale="smoke", **options).requests(ad_hoc(task))
    return plan(request)


def test_the_time_left_follows_from_the_pace(clock):
    jobs = defaultdict(list)
    for cell in smoke_cells("gpt", seeds=4, methods="sgd"):
        jobs[f"seed{cell.header['seed']}"].append(cell)
    forecast = Forecast(jobs, workers=2)
    worker = Heartbeat()
    forecast.start(["seed0", "seed1"])
    assert forecast.seconds_left(list(jobs)) is None

    worker.start("seed0")
    for _ in range(10):
        with worker.timing(STEP):
            clock.now += 2
    job = 2 * (60 + 30)  # its steps, and the guess for an evaluation
    assert forecast.seconds_left(list(jobs)) == pytest.approx(2 * job - 20)

    clock.now = 130
    forecast.finish("seed0")
    assert forecast.seconds_left(["seed1", "seed2", "seed3"]) == pytest.approx(130)


@pytest.mark.parametrize(
    ("steps", "silence", "busy_left"),
    [(60, 0, 60), (60, 45, 15), (60, 500, 0), (10, 500, 100)],
)
def test_the_time_left_runs_down_during_a_long_evaluation(clock, steps, silence, busy_left):
    cells = smoke_cells("gpt", seeds=2, methods="sgd")
    forecast = Forecast({"busy": cells[:1], "next": cells[1:]}, workers=1)
    worker = Heartbeat()
    forecast.start(["busy"])
    worker.start("busy")
    for _ in range(steps):  # of 60, with an evaluation that is guessed at 30 more
        with worker.timing(STEP):
            clock.now += 2
        forecast.seconds_left(["busy"])

    clock.now += silence
    assert forecast.seconds_left(["busy"]) == pytest.approx(busy_left)
    whole_job = clock.now + busy_left
    assert forecast.seconds_left(["busy", "next"]) == pytest.approx(busy_left + whole_job)


@pytest.mark.parametrize(("timed", "each_other"), [("sgd", 5), ("lawa", 5), ("sewa", 60)])
def test_a_plain_evaluation_tells_what_those_of_other_methods_take(clock, timed, each_other):
    cells = smoke_cells("gpt", seeds=1, methods=f"{timed},random,ema")
    forecast = Forecast({"job": cells}, workers=1)
    worker = Heartbeat()
    worker.start("job")
    for _ in range(60):
        with worker.timing(STEP):
            clock.now += 2
    evaluated = [cell for cell in cells if cell.item.method == timed]
    for cell in evaluated:
        with worker.timing(kind_of_work(cell.item)):
            clock.now += 5  # SeWA's time holds its selection, so the guess of 30 steps stands
    assert forecast.seconds_left(["job"]) == pytest.approx(
        (len(cells) - len(evaluated)) * each_other
    )


@pytest.mark.parametrize("resumed_at", [0, 20, 40])
def test_a_resumed_job_has_only_its_later_steps_left(clock, monkeypatch, resumed_at):
    step = Trainer._train_step

    def two_seconds(trainer):
        step(trainer)
        clock.now += 2

    cells = smoke_cells("gpt", seeds=2, methods="sgd")
    task = cells[0].task
    task.load()
    stopped = Trainer(task, 0, "run", {})
    stopped.kept_steps = {resumed_at}
    stopped.seek(resumed_at)

    monkeypatch.setattr(Trainer, "_train_step", two_seconds)
    forecast = Forecast({"resumed": cells[:1], "fresh": cells[1:]}, workers=1)
    forecast.start(["resumed"])
    worker = Heartbeat()
    monkeypatch.setattr("sewa.bench.engine.trainer.HEARTBEAT", worker)
    worker.start("resumed")
    Trainer(task, 0, "run", {}).seek(50)
    assert forecast.seconds_left(["resumed", "fresh"]) == pytest.approx(2 * (40 + 90))

    clock.now += 2 * 40
    forecast.finish("resumed")
    assert forecast.seconds_left(["fresh"]) == pytest.approx(2 * 90)


@pytest.mark.parametrize("task", ["cifar100-resnet", "agnews"])
def test_an_evaluation_is_priced_by_its_examples_before_one_is_timed(clock, monkeypatch, task):
    """On this clock a step takes 3 seconds, and a forward pass of as many examples takes 1."""
    shown = []
    cells = smoke_cells(task, seeds=1, methods="sgd", assignments=["batch_size=2"])
    (job,) = jobs_for(cells)
    forecast = Forecast({job.name: cells}, workers=1)

    def forward(model, inputs):
        clock.now += len(inputs[0]) / 2

    def timed_model(trainer, build=Trainer.model_to_evaluate):
        model = build(trainer)
        model.register_forward_pre_hook(forward)
        return model

    def three_seconds(trainer, step=Trainer._train_step):
        step(trainer)
        clock.now += 3

    def evaluate_watched(*stop):
        shown.append((clock.now, forecast.seconds_left([job.name])))
        return evaluate(*stop)

    monkeypatch.setattr(Trainer, "_train_step", three_seconds)
    monkeypatch.setattr(Trainer, "model_to_evaluate", timed_model)
    monkeypatch.setattr("sewa.bench.engine.worker.evaluate", evaluate_watched)
    run_job(job)
    then, left = shown[0]
    assert left == pytest.approx(clock.now - then, abs=3)
