"""Checkpoints with known values, for tests of the checkpoint tool."""

import hashlib
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn


def state(value):
    return {"weight": torch.full((1, 1), float(value))}


def save(content, path):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content)
    else:
        (save_file if path.suffix == ".safetensors" else torch.save)(content, path)


def write(pattern, content=state, values=(1, 2, 6)):
    """One file for each value, from step 9 on. The default values have the mean 3."""
    for step, value in enumerate(values, 9):
        save(content(value), pattern.format(step))


def walk(steps):
    """Weights that look like those of one run."""
    weights = torch.randn(20, 20) + 0.02 * torch.randn(steps, 20, 20).cumsum(0)
    return [{"weight": weight.clone()} for weight in weights]


def squared_error(model, batch):
    return (model(batch[0]) - batch[1]).square().mean()


def problem(weights, target=0.0, batches=16):
    """Checkpoints of a linear model whose best weights are all `target`, and its objective."""
    inputs = torch.randn(batches, 8, len(weights[0]))
    data = [(x, target * x.sum(1, keepdim=True)) for x in inputs]
    model = nn.Linear(len(weights[0]), 1, bias=False)
    states = [{"weight": weight[None].clone()} for weight in weights]
    return states, {"model": model, "batches": data, "loss": squared_error}


def contents(folder="."):
    """The digest of every file in a folder."""
    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    return {str(path): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}
