"""How often `compare` recommends a worse model, in runs whose true loss is known.

Each run trains a linear model by SGD and keeps ten checkpoints. The inputs are standard normal, so
a model's true loss is its squared distance from the best weights, plus a constant. `compare` has
its default settings, and sees only a finite sample of data. The runs' seeds are 0, 1, 2 and so on.
"""

import argparse
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sewa.methods import compare

RECORDS = Path(__file__).parents[1] / "results" / "simulation" / "runs.json"
INPUTS, STEPS, CHECKPOINTS, BATCH, CLASSES = 32, 1000, 10, 16, 10


@dataclass(frozen=True)
class Case:
    """A kind of run: its learning rate along the run, and its validation data."""

    rate: Callable[[float], float]
    batches: int = 64
    is_sorted: bool = False


CASES = {
    "converged": Case(lambda done: 0.02 * (1 - done) ** 2),
    "still improving": Case(lambda done: 0.001),
    "noisy": Case(lambda done: 0.1),
    "noisy, with data sorted by class": Case(lambda done: 0.1, batches=1000, is_sorted=True),
    "converged, with data sorted by class": Case(
        lambda done: 0.02 * (1 - done) ** 2, batches=1000, is_sorted=True
    ),
}


def examples(weights: Tensor) -> tuple[Tensor, Tensor]:
    """One example for each row of true weights."""
    inputs = torch.randn(weights.shape)
    return inputs, (inputs * weights).sum(-1) + torch.randn(weights.shape[:-1])


def train(case: Case, classes: Tensor) -> Tensor:
    """The checkpoints of one run, as rows."""
    inputs, targets = examples(classes[torch.randint(CLASSES, (STEPS, BATCH))])
    weights, kept = np.zeros(INPUTS), []
    for step, (x, y) in enumerate(zip(inputs.numpy(), targets.numpy(), strict=True)):
        weights = weights - case.rate(step / STEPS) * 2 * x.T @ (x @ weights - y) / BATCH
        if (step + 1) % (STEPS // CHECKPOINTS) == 0:
            kept.append(weights)
    return torch.tensor(np.array(kept), dtype=torch.float32)


def loss(model: nn.Module, batch: tuple[Tensor, Tensor]) -> Tensor:
    return (model(batch[0])[:, 0] - batch[1]).square().mean()


def simulate(case: Case, seed: int) -> dict[str, Any]:
    """One run, with the true gains over its last checkpoint."""
    torch.manual_seed(seed)
    # Each class has its own best weights, so that a part of sorted data favours another model.
    classes = (torch.randn(INPUTS) + torch.randn(CLASSES, INPUTS)) / INPUTS**0.5
    checkpoints = train(case, classes)
    labels = torch.arange(case.batches * BATCH) * CLASSES // (case.batches * BATCH)
    if not case.is_sorted:
        labels = labels[torch.randperm(len(labels))]
    batches = list(zip(*examples(classes[labels.view(-1, BATCH)]), strict=True))

    def gain(weights: Tensor) -> float:
        excess = [(w - classes.mean(0)).square().sum().item() for w in (checkpoints[-1], weights)]
        return excess[0] - excess[1]

    states = [{"weight": weights[None]} for weights in checkpoints]
    model = nn.Linear(INPUTS, 1, bias=False)
    comparison = compare(states, model=model, batches=batches, loss=loss)
    windows = [checkpoints[-K:].mean(0) for K in range(1, CHECKPOINTS + 1)]
    return {
        "verdict": comparison.verdict,
        "passes": comparison.spent,
        "gain": round(gain(comparison.result.state_dict["weight"][0]), 6),
        "best_window": round(max(map(gain, windows)), 6),
    }


def table(records: dict[str, list[dict[str, Any]]]) -> str:
    """The table in docs/averaging.md."""
    lines = [
        "| run | runs | recommends an average | recommends a worse model | mean true gain "
        "| that of the best window |",
        "| --- | --: | --: | --: | --: | --: |",
    ]
    for name, runs in records.items():
        averaged = np.mean([run["verdict"] == "better" for run in runs])
        worse = np.mean([run["gain"] < 0 for run in runs])
        gain, best = (np.mean([run[key] for run in runs]) for key in ("gain", "best_window"))
        cells = [name, len(runs), f"{averaged:.1%}", f"{worse:.1%}", f"{gain:.4f}", f"{best:.4f}"]
        lines.append(f"| {' | '.join(map(str, cells))} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--out", type=Path, default=RECORDS)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    found = {}
    for name, case in CASES.items():
        found[name] = [simulate(case, seed) for seed in range(arguments.runs)]
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    arguments.out.write_text(json.dumps(found, separators=(",", ":")) + "\n")
    print(table(found), end="")
