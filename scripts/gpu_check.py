"""Every task and kind of method on a GPU against the CPU, with a resume, and examples per second.

python scripts/gpu_check.py [TASK..]
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch

from sewa.bench import load_results
from sewa.bench.engine.conformance import unplanned_item
from sewa.bench.engine.evaluation import averagers_of, evaluate
from sewa.bench.engine.memory import fit_to_machine
from sewa.bench.engine.pools import collect_pool
from sewa.bench.engine.trainer import Trainer
from sewa.bench.engine.worker import has_bfloat16
from sewa.bench.plan.variants import resolve
from sewa.bench.spec.lookup import build_task, find_task
from sewa.tasks.catalog import TASKS
from sewa.tasks.supervised import GENERATED

METHODS = (
    "sgd",
    "ema",
    "swa",
    "lookahead",
    "polyak",
    "lawa",
    "sewa",
    "sewa:M=2",
    "newton",
    "twa",
    "swad",
    "settle",
    "schedule-free",
)
SHORT = {
    "steps": 6,
    "k": 4,
    "K": 2,
    "stride": 1,
    "max_iteration": 2,
    "lr": 0.003,
    "polyak.lr": 0.003,
}
CALM = {
    "twa.lr": 0.001,
    "newton.rank": 2,
    "gradient_batches": 1,
    "dropout": 0.0,
    "regularisation": 0.0,
}
TOLERANCE = 0.02  # of the loss. Dropout is off, since a GPU draws other masks
WORKER_TOLERANCE = 0.05  # bfloat16 has three digits
TIMED_SECONDS = 1.0
MOST_TIMED_STEPS = 1000  # gpt generates all the text that its steps will read


def loaded(name: str, settings: Any, device: str, precision: str | None) -> Any:
    """The task with its smoke data loaded, on that device."""
    task = build_task(name, settings.model_dump(), find_task(name).smoke_data)
    task.device, task.precision = torch.device(device), precision
    task.load()
    return task


def loss_of(name: str, method: str, device: str, stop: int | None = None) -> float:
    """A method's final loss. With `stop`, training is stopped there and resumed."""
    variant = resolve(name, method, "smoke", [SHORT, CALM], {})
    task = loaded(name, variant.task, device, "float32")
    chosen = variant.method
    steps = SHORT["steps"]
    item = unplanned_item(variant.protocol, steps)
    averagers = averagers_of(item, chosen)
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, SEWA_CACHE=cache):
        if stop:
            stopped = Trainer(task, 0, "check", averagers, chosen.training_rule())
            stopped.kept_steps = {stop}
            stopped.seek(stop)
        trainer = Trainer(task, 0, "check", averagers, chosen.training_rule())
        trainer.room = fit_to_machine(task, trainer.model, task.settings.batch_size, 1, 1)
        pool = None
        if chosen.needs_pool:
            pool = collect_pool(trainer, item.protocol.window(steps), 2**30)
        trainer.seek(chosen.last_step(steps))
        return evaluate(item, chosen, trainer, pool)["metrics"]["loss"]


def examples_per_second(name: str, device: str, scale: str) -> float:
    """The speed of the scale's network and batch, on generated data at the default precision."""
    settings = resolve(name, "sgd", scale, [{"pretrained": False}], {}).task
    settings = settings.model_copy(update={"steps": min(settings.steps, MOST_TIMED_STEPS)})
    with mock.patch.dict(GENERATED, train=2 * settings.batch_size):  # enough for a whole batch
        task = loaded(name, settings, device, None)
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, SEWA_CACHE=cache):
        trainer = Trainer(task, 0, "speed", {})
        task.precision = task.precision_on(device, None, has_bfloat16())
        fit_to_machine(task, trainer.model, settings.batch_size // settings.accumulate, 1, 1)
        trainer.seek(3)
        steps = 2
        seconds = 0.0
        while seconds < TIMED_SECONDS and trainer.step + 2 * steps <= settings.steps:
            steps *= 2
            started = time.perf_counter()
            trainer.seek(trainer.step + steps)  # it waits for the GPU
            seconds = time.perf_counter() - started
    return steps * settings.batch_size / seconds


def worker_problems(name: str, device: str) -> Iterator[str]:
    """What goes wrong in the real command and its worker, at the device's default precision."""
    losses = []
    for place in ("cpu", device):
        settings = SHORT | CALM | {"device": place}
        known = find_task(name).settings_class.model_fields.keys() | {"device"}
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-m", "sewa.bench", "run", name, "--methods", "sgd"]
            command += ["--scale", "smoke", "--seeds", "1", "--out", folder]
            command += [f"--set={key}={settings[key]}" for key in settings.keys() & known]
            environment = os.environ | {"SEWA_CACHE": f"{folder}/cache", "WANDB_MODE": "disabled"}
            done = subprocess.run(command, env=environment, capture_output=True, text=True)
            if done.returncode:
                yield f"{name}, a worker on {place}: {done.stderr.strip().splitlines()[-1]}"
                return
            losses.append(load_results(folder)["loss"].item())
    if not abs(losses[1] / losses[0] - 1) < WORKER_TOLERANCE:
        yield f"{name}, a worker: a loss of {losses[1]}, but {losses[0]} on the CPU"


def problems(name: str, device: str) -> Iterator[str]:
    """All that goes wrong with a task on the device."""
    yield from worker_problems(name, device)
    yield from method_problems(name, device)


def method_problems(name: str, device: str) -> Iterator[str]:
    """A line for each method that fails on the device, or whose loss isn't the CPU's."""
    for method in METHODS:
        try:
            expected = loss_of(name, method, "cpu")
            for what, stop in {"unbroken": None, "resumed": 3}.items():
                found = loss_of(name, method, device, stop)
                if not abs(found / expected - 1) < TOLERANCE:
                    yield f"{name}, {method}, {what}: a loss of {found}, but {expected} on the CPU"
        except Exception as error:
            yield f"{name}, {method}: {type(error).__name__}: {error}"


def main(names: list[str], device: str = "cuda", scale: str = "paper") -> None:
    """Check and time the named tasks, or all that use a GPU. Problems are printed as they come."""
    if device == "cuda" and not torch.cuda.is_available():
        sys.exit("torch finds no GPU, so nothing was checked")
    count = 0
    for name in names or gpu_tasks():
        before = count
        for problem in problems(name, device):
            print(problem, flush=True)
            count += 1
        try:
            speed = f"{examples_per_second(name, device, scale):,.0f} examples per second"
        except Exception as error:  # such as too little memory, which mustn't end the check
            speed = f"its speed failed: {type(error).__name__}: {error}"
            count += 1
        print(f"{name}: {count - before} problems; {speed}", flush=True)
    if count:
        sys.exit(f"{count} problems")


def gpu_tasks() -> list[str]:
    """Those that use a GPU, without CIFAR-10's, which have the code of CIFAR-100's."""
    return [name for name in TASKS if find_task(name).uses_gpu and "cifar10-" not in name]


if __name__ == "__main__":
    main(sys.argv[1:])
