"""A small result for each method, task and maker of data, which no edit may move unnoticed.

They are losses and weights after a few steps, and in behaviour cloning returns too.
"""

import json
import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from sewa.bench.engine.code_versions import ENGINE, PINS, parts_of
from sewa.bench.engine.conformance import PROTOCOL, STEPS, Regression, quick_method, unplanned_item
from sewa.bench.engine.evaluation import averagers_of, evaluate
from sewa.bench.engine.pools import collect_pool
from sewa.bench.engine.trainer import Trainer
from sewa.bench.plan.variants import resolve
from sewa.bench.spec.lookup import build_task, find_task
from sewa.methods.core.layout import Layout
from sewa.methods.core.registry import METHODS, find_method
from sewa.tasks.base import Evaluation, Settings, Split, Task
from sewa.tasks.catalog import TASKS
from sewa.tasks.d4rl import sources
from sewa.tasks.d4rl.physics import SIZES
from sewa.tasks.d4rl.simulator import Robots, episode_returns
from sewa.tasks.ptb.text import numbered, read_words

FILE = Path(__file__).parents[1] / "tests" / "stored_results.json"
TOLERANCES = {"method": 1e-5, "task": 2e-3, "data": 1e-4}  # relative; methods run in float64
TASK_STEPS = 3
Values = dict[str, float]


def probes(name: str, array: Any) -> Values:
    """An array's length, and its distances from two fixed points, which all its entries move."""
    vector = np.asarray(array, np.float64).ravel()
    points = np.random.default_rng(0).standard_normal((2, len(vector))) * vector.std()
    lengths = np.linalg.norm([vector, *(vector - points)], axis=1)
    return {f"{name} {i}": float(length) for i, length in enumerate(lengths)}


class PortableDropout(TorchDispatchMode):
    """Draws the same dropout masks on every CPU. torch's differ where it has MKL."""

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch.ops.aten.bernoulli_.float:
            mask = args[0]
            probability = args[1] if len(args) > 1 else 0.5
            return mask.copy_(torch.rand(mask.shape) < probability)
        return function(*args, **(kwargs or {}))


class Dropout(nn.Module):
    """Dropout from `torch.rand`, which is the same on every CPU."""

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs * (torch.rand(inputs.shape) > 0.1) if self.training else inputs


class ExactRegression(Regression):
    """In float64, and with no bias before BatchNorm: Adam would scale up its rounding error."""

    def build_model(self) -> nn.Module:
        hidden = nn.Linear(4, 8, bias=False), nn.BatchNorm1d(8), nn.Tanh(), Dropout()
        model = nn.Sequential(*hidden, nn.Linear(8, 1)).double()
        layout = Layout(list(model.parameters()))
        layout.write(torch.from_numpy(np.random.default_rng(0).uniform(-1, 1, layout.size)))
        return model

    def sample(self, split: Split, size: int, rng: np.random.Generator) -> Tensor:
        return super().sample(split, size, rng).double()

    def evaluate(self, model: nn.Module, seed: int) -> Evaluation:
        weights = probes("weights", Layout.of(model).read())
        return Evaluation(super().evaluate(model, seed).metrics | weights)


def method_result(name: str, **settings: Any) -> Values:
    """A method's loss and weights on a tiny regression, and any probabilities that it learned."""
    method = quick_method(find_method(name), **settings)
    task = ExactRegression(
        Settings(steps=STEPS, batch_size=16, lr=0.03, drops=(0.5,), drop_factor=0.5)
    )
    item = unplanned_item(PROTOCOL, STEPS)
    trainer = Trainer(task, 0, "stored", averagers_of(item, method), method.training_rule())
    pool = collect_pool(trainer, PROTOCOL.window(STEPS), np.inf) if method.needs_pool else None
    trainer.seek(method.last_step(STEPS))
    outcome = evaluate(item, method, trainer, pool)
    chances = outcome.get("details", {}).get("probabilities", {})
    return outcome["metrics"] | {f"s {step}": chance for step, chance in chances.items()}


def smoke_task(name: str, data: str | None = None, **settings: Any) -> Any:
    """A task at smoke scale, with these settings on top."""
    task = build_task(name, resolve(name, "sgd", "smoke", [settings], {}).task.model_dump(), data)
    task.data = data or task.smoke_data
    return task


def task_result(name: str, **settings: Any) -> Values:
    """A task's losses, its change of weights and its rates, after a few steps."""
    task: Task = smoke_task(name, **settings)
    task.load()
    trainer = Trainer(task, 0, "stored", {})
    start = trainer.layout.read()
    with PortableDropout():
        trainer.seek(TASK_STEPS)
    model = trainer.model.eval()
    rng = np.random.default_rng(0)
    with torch.no_grad():
        metrics = task.evaluate(model, 0).metrics
        metrics["sampled loss"] = float(task.loss(model, task.sample("train", 8, rng)))
    steps = np.linspace(1, task.settings.steps, 12).astype(int).tolist()
    return (
        metrics
        | probes("change", trainer.layout.read() - start)
        | probes("rates", [task.learning_rate(step) for step in steps])
    )


def rollouts(robot: str) -> Values:
    """The first rows of each level, and the rewards of a steady push."""
    values = {}
    for level in ("medium", "expert"):
        values |= probes(level, sources.open_source(None, robot, level, 100).read())
    push = np.full((2, SIZES[robot][1]), 0.3)
    return values | probes("rewards", episode_returns(Robots(robot, 2), lambda _: push, [0, 1], 5))


def decoded(name: str) -> Values:
    """The arrays that a task decodes from three made-up rows."""
    import datasets

    rng = np.random.default_rng(0)
    arrays = {}
    pictures = [Image.fromarray(rng.integers(256, size=(32, 32, 3), dtype="B")) for _ in range(3)]
    columns = {
        "cifar100-resnet": {"img": pictures, "fine_label": [7, 99, 0]},
        "imagenet-vit": {
            "image": [picture.crop((0, 0, 32, 24)) for picture in pictures],
            "label": [5, 2, 9],
        },
        "agnews": {"text": ['It\'s a "test"; a (b).', "B? A!", ""], "label": [3, 0, 1]},
        "nyuv2": {"image": pictures, "depth": rng.uniform(1, 5, (3, 32, 32)).tolist()},
    }
    rows = datasets.Dataset.from_dict(columns[name])

    def allocate(array: str, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        return arrays.setdefault(array, np.zeros(shape, dtype))

    smoke_task(name).decode_both(rows, rows.select([1, 2]), allocate)
    values = {}
    for array_name, array in arrays.items():
        values |= probes(array_name, array)
    return values


def treebank() -> Values:
    """The word numbers of a tiny Penn Treebank file."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "ptb.train.txt").write_text(" b a <unk> b \n\n c b a d \n")
        return probes("words", numbered({"train": read_words(Path(folder), "train")}, 5)["train"])


def text_tokens() -> Values:
    """The tokens of a tiny folder of text."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "a.txt").write_bytes("\ufeffcafé\r\nb".encode())
        Path(folder, "b.md").write_text("c\n")
        return probes("tokens", smoke_task("gpt", folder).tokens)


def all_cases() -> dict[str, Callable[[], Values]]:
    """What computes each case. Its name is its kind, its method or task, and any variation."""
    cases: dict[str, Callable[[], Values]] = {}
    for name in METHODS:
        cases[f"method {name}"] = partial(method_result, name)
    cases["method twa"] = partial(method_result, "twa", lr=0.05)  # its own rate blows up here
    cases["method sewa literal"] = partial(
        method_result, "sewa", normalise=False, M=2, t=0.5, rank="full"
    )
    cases["method sewa-code general"] = partial(
        method_result, "sewa-code", variant="general", lr=0.1
    )

    for name in TASKS:
        cases[f"task {name}"] = partial(task_result, name)
    for name in ("hopper-medium", "agnews", "cifar100-resnet", "imagenet-vit"):
        cases[f"task {name} author"] = partial(task_result, name, recipe="author")
    cases["task agnews cosine"] = partial(
        task_result, "agnews", schedule="cosine", warmup=0.1, clip=0.5
    )
    for schedule in ("linear", "wsd"):
        cases[f"task gpt {schedule}"] = partial(task_result, "gpt", schedule=schedule)
    cases["task gpt qk-norm"] = partial(task_result, "gpt", qk_norm=True)
    cases["data gpt"] = text_tokens
    cases["task cifar10-vgg swa"] = partial(task_result, "cifar10-vgg", schedule="swa", dropout=0.2)

    for robot in SIZES:
        cases[f"data {robot}-medium"] = partial(rollouts, robot)
    for name in ("cifar100-resnet", "imagenet-vit", "agnews", "nyuv2"):
        cases[f"data {name}"] = partial(decoded, name)
    cases["data ptb"] = treebank
    return cases


CASES = all_cases()


def compute(case: str) -> Values:
    """A case's values as today's code gives them, from an empty cache."""
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, SEWA_CACHE=cache):
        return {name: float(f"{value:.8g}") for name, value in CASES[case]().items()}


def versions(case: str, pins: dict[str, Any] | None = None) -> dict[str, int]:
    """The versions behind a case. Its result may move only when one of them is raised."""
    kind, name, *_ = case.split()
    pinned = pins or json.loads(PINS.read_text())
    plugin = find_method(name) if kind == "method" else find_task(name)
    # Cached data is made again only if its own version says so.
    if kind == "data" and name.endswith("medium"):
        return {"ROLLOUT_VERSION": sources.ROLLOUT_VERSION}
    if kind == "data" and hasattr(plugin, "decoder_version"):
        return {"decoder_version": plugin.decoder_version}
    return {part: pinned[part]["version"] for part in (ENGINE, *parts_of(plugin))}


def moved(case: str, found: Values, stored: Values) -> list[str]:
    """A line for each value that differs from the stored one by more than the tolerance."""
    tolerance = TOLERANCES[case.split()[0]]
    return [
        f"{name} was {stored.get(name)}, and is {found.get(name)}"
        for name in stored | found
        if not np.isclose(found.get(name, np.nan), stored.get(name, np.nan), tolerance, 1e-7)
    ]


def read() -> dict[str, Any]:
    """The stored cases, each with its versions and its values."""
    return json.loads(FILE.read_text())


def updated(stored: dict[str, Any], pins: dict[str, Any]) -> dict[str, Any]:
    """The cases to store: afresh if they are new or a version was raised. No other may move."""
    new = {}
    problems = []
    for case in CASES:
        new[case] = {"versions": versions(case, pins), "values": compute(case)}
        if stored.get(case, {}).get("versions") == new[case]["versions"]:
            changes = moved(case, new[case]["values"], stored[case]["values"])
            if changes:
                problems.append(f"{case}: {changes[0]}; raise {' or '.join(new[case]['versions'])}")
            new[case] = stored[case]
    if problems:
        raise ValueError("\n".join(["These results moved, at the same version:", *problems]))
    return new


def write(stored: dict[str, Any]) -> None:
    """Store the cases, one on each line."""
    lines = (f"{json.dumps(case)}: {json.dumps(entry)}" for case, entry in stored.items())
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
