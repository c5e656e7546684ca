"""A small result for each method, task and maker of data, which no edit may move unnoticed.

They are losses and weights after a few steps. Returns would differ between CPUs.
"""

import dataclasses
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
from sewa.bench.engine.conformance import PROTOCOL, QUICK, STEPS, Regression
from sewa.bench.engine.evaluation import averagers_of, evaluate
from sewa.bench.engine.trainer import Trainer
from sewa.bench.engine.windows import collect_pool
from sewa.bench.plan.variants import resolve
from sewa.bench.spec.job import Item
from sewa.bench.spec.lookup import build_task
from sewa.methods.core.layout import Layout
from sewa.methods.core.registry import METHODS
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
    """Its length, and its distances from two fixed points, which all its entries move."""
    vector = np.asarray(array, np.float64).ravel()
    points = np.random.default_rng(0).standard_normal((2, len(vector))) * vector.std()
    lengths = np.linalg.norm([vector, *(vector - points)], axis=1)
    return {f"{name} {i}": float(length) for i, length in enumerate(lengths)}


class PortableDropout(TorchDispatchMode):
    """torch draws other masks where it has MKL than where it hasn't."""

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch.ops.aten.bernoulli_.float:
            return args[0].copy_(torch.rand(args[0].shape) < (*args, 0.5)[1])
        return function(*args, **(kwargs or {}))


class Dropout(nn.Module):
    def forward(self, inputs: Tensor) -> Tensor:
        return inputs * (torch.rand(inputs.shape) > 0.1) if self.training else inputs


class ExactRegression(Regression):
    """No bias before BatchNorm: its gradient is rounding error, which Adam would scale up."""

    def build_model(self) -> nn.Module:
        hidden = nn.Linear(4, 8, bias=False), nn.BatchNorm1d(8), nn.Tanh(), Dropout()
        model = nn.Sequential(*hidden, nn.Linear(8, 1)).double()
        start = np.random.default_rng(0).uniform(-1, 1, Layout(list(model.parameters())).size)
        Layout(list(model.parameters())).write(torch.from_numpy(start))
        return model

    def sample(self, split: Split, size: int, rng: np.random.Generator) -> Tensor:
        return super().sample(split, size, rng).double()

    def evaluate(self, model: nn.Module, seed: int) -> Evaluation:
        weights = probes("weights", Layout.of(model).read())
        return Evaluation(super().evaluate(model, seed).metrics | weights)


def method_result(name: str, **settings: Any) -> Values:
    fields = {field.name for field in dataclasses.fields(METHODS[name])}
    quick = {key: value for key, value in QUICK.items() if key in fields}
    method = METHODS[name](**quick | settings)
    task = ExactRegression(
        Settings(steps=STEPS, batch_size=16, lr=0.03, drops=(0.5,), drop_factor=0.5)
    )
    item = Item("", name, {}, "", PROTOCOL, STEPS, "")
    trainer = Trainer(task, 0, "stored", averagers_of(item, method), method.training_rule())
    pool = collect_pool(trainer, PROTOCOL.window(STEPS), np.inf) if method.needs_pool else None
    trainer.seek(method.last_step(STEPS))
    outcome = evaluate(item, method, trainer, pool)
    chances = outcome.get("details", {}).get("probabilities", {})
    return outcome["metrics"] | {f"s {i}": s for i, s in chances.items()}


def smoke_task(name: str, data: str | None = None, **settings: Any) -> Any:
    task = build_task(name, resolve(name, "sgd", "smoke", [settings], {}).task.model_dump(), data)
    task.data = data or task.smoke_data
    return task


def task_result(name: str, **settings: Any) -> Values:
    task: Task = smoke_task(name, **settings)
    task.load()
    if name.endswith(("medium", "expert")):  # rollouts drift apart between CPUs; these don't
        rows = np.random.default_rng(0).uniform(-1, 1, task.source.read().shape).astype("f")
        lengths = np.full(len(rows) // 50, 50)
        with mock.patch.multiple(task.source, read=lambda: rows, episode_lengths=lambda: lengths):
            task.load()
    trainer = Trainer(task, 0, "stored", {})
    start = trainer.layout.read()
    with PortableDropout():
        trainer.seek(TASK_STEPS)
    model, rng = trainer.model.eval(), np.random.default_rng(0)
    with torch.no_grad():
        metrics = task.evaluate(model, 0).metrics
        metrics["sampled loss"] = float(task.loss(model, task.sample("train", 8, rng)))
    steps = np.linspace(1, task.settings.steps, 12).astype(int).tolist()
    return (
        {metric: value for metric, value in metrics.items() if metric not in ("return", "score")}
        | probes("change", trainer.layout.read() - start)
        | probes("rates", [task.learning_rate(step) for step in steps])
    )


def rollouts(robot: str) -> Values:
    """The first steps of each level, before the simulator amplifies the last bits."""
    values = {}
    for level in ("medium", "expert"):
        values |= probes(level, sources.open_source(None, robot, level, 100).read()[:10])
    push = np.full((2, SIZES[robot][1]), 0.3)
    return values | probes("rewards", episode_returns(Robots(robot, 2), lambda _: push, [0, 1], 5))


def decoded(name: str) -> Values:
    import datasets

    rng, arrays = np.random.default_rng(0), {}
    pictures = [Image.fromarray(rng.integers(256, size=(32, 32, 3), dtype="B")) for _ in range(3)]
    columns = {
        "cifar100-resnet": {"img": pictures, "fine_label": [7, 99, 0]},
        "imagenet-vit": {
            "image": [one.crop((0, 0, 32, 24)) for one in pictures],
            "label": [5, 2, 9],
        },
        "agnews": {"text": ['It\'s a "test"; a (b).', "B? A!", ""], "label": [3, 0, 1]},
        "nyuv2": {"image": pictures, "depth": rng.uniform(1, 5, (3, 32, 32)).tolist()},
    }
    rows = datasets.Dataset.from_dict(columns[name])

    def allocate(array: str, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        return arrays.setdefault(array, np.zeros(shape, dtype))

    smoke_task(name).decode_both(rows, rows.select([1, 2]), allocate)
    return {key: value for array in arrays for key, value in probes(array, arrays[array]).items()}


def treebank() -> Values:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "ptb.train.txt").write_text(" b a <unk> b \n\n c b a d \n")
        return probes("words", numbered({"train": read_words(Path(folder), "train")}, 5)["train"])


def text_tokens() -> Values:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "a.txt").write_bytes("\ufeffcafé\r\nb".encode())
        Path(folder, "b.md").write_text("c\n")
        return probes("tokens", smoke_task("gpt", folder).tokens)


CASES: dict[str, Callable[[], Values]] = {
    **{f"method {name}": partial(method_result, name) for name in METHODS},
    "method twa": partial(method_result, "twa", lr=0.05),  # its own rate blows up here
    "method sewa literal": partial(method_result, "sewa", normalise=False, M=2, t=0.5, rank="full"),
    "method sewa-code general": partial(method_result, "sewa-code", variant="general", lr=0.1),
    **{f"task {name}": partial(task_result, name) for name in TASKS},
    "task hopper-medium author": partial(task_result, "hopper-medium", recipe="author"),
    **{
        f"task {n} author": partial(task_result, n, recipe="author")
        for n in ("agnews", "cifar100-resnet", "imagenet-vit")
    },
    "task agnews cosine": partial(task_result, "agnews", schedule="cosine", warmup=0.1, clip=0.5),
    **{f"task gpt {s}": partial(task_result, "gpt", schedule=s) for s in ("linear", "wsd")},
    "task gpt qk-norm": partial(task_result, "gpt", qk_norm=True),
    "data gpt": text_tokens,
    "task cifar10-vgg swa": partial(task_result, "cifar10-vgg", schedule="swa", dropout=0.2),
    **{f"data {robot}-medium": partial(rollouts, robot) for robot in SIZES},
    **{
        f"data {n}": partial(decoded, n)
        for n in ("cifar100-resnet", "imagenet-vit", "agnews", "nyuv2")
    },
    "data ptb": treebank,
}


def compute(case: str) -> Values:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, SEWA_CACHE=cache):
        return {name: float(f"{value:.8g}") for name, value in CASES[case]().items()}


def versions(case: str, pins: dict[str, Any] | None = None) -> dict[str, int]:
    """Of which one has to be raised before the case's result may move."""
    kind, name, *_ = case.split()
    pinned = pins or json.loads(PINS.read_text())
    plugin = METHODS[name] if kind == "method" else TASKS[name].load()
    # Cached data is made again only if its own version says so.
    if kind == "data" and name.endswith("medium"):
        return {"ROLLOUT_VERSION": sources.ROLLOUT_VERSION}
    if kind == "data" and hasattr(plugin, "decoder_version"):
        return {"decoder_version": plugin.decoder_version}
    return {part: pinned[part]["version"] for part in (ENGINE, *parts_of(plugin))}


def moved(case: str, found: Values, stored: Values) -> list[str]:
    tolerance = TOLERANCES[case.split()[0]]
    return [
        f"{name} was {stored.get(name)}, and is {found.get(name)}"
        for name in stored | found
        if not np.isclose(found.get(name, np.nan), stored.get(name, np.nan), tolerance, 1e-7)
    ]


def read() -> dict[str, Any]:
    return json.loads(FILE.read_text())


def updated(stored: dict[str, Any], pins: dict[str, Any]) -> dict[str, Any]:
    """New cases, and those of a raised version, are stored afresh. The others must not move."""
    new, problems = {}, []
    for case in CASES:
        new[case] = {"versions": versions(case, pins), "values": compute(case)}
        if stored.get(case, {}).get("versions") == new[case]["versions"]:
            if changes := moved(case, new[case]["values"], stored[case]["values"]):
                problems.append(f"{case}: {changes[0]}; raise {' or '.join(new[case]['versions'])}")
            new[case] = stored[case]
    if problems:
        raise ValueError("\n".join(["These results moved, at the same version:", *problems]))
    return new


def write(stored: dict[str, Any]) -> None:
    lines = (f"{json.dumps(case)}: {json.dumps(entry)}" for case, entry in stored.items())
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
