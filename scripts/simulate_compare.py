"""What `compare` gains and what it costs, in runs whose true loss is known.

Each run trains a linear model by SGD and keeps ten checkpoints. `compare` has its default settings,
and sees only a sample of data. A regression's true loss has a closed form, and a classifier's is
taken on 20,000 further inputs with their true class probabilities. The seeds are 0, 1, 2 and so on.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sewa.bench.report.sheet import markdown_table
from sewa.bench.report.studies import save
from sewa.methods import compare

RECORDS = Path(__file__).parents[1] / "results" / "simulation" / "runs.json"
INPUTS, STEPS, CHECKPOINTS, BATCH, CLASSES = 32, 1000, 10, 16, 10
DOCUMENTS, OWN_NOISE = 16, 0.3  # a row is its document's input and noise, plus this much of its own


class Regression:
    """Ten groups have their own best weights, so a part of sorted data favours another model."""

    outputs = 1

    def __init__(self) -> None:
        self.groups = (torch.randn(INPUTS) + torch.randn(CLASSES, INPUTS)) / INPUTS**0.5

    def examples(self, count: int, order: str = "shuffled") -> tuple[Tensor, Tensor]:
        groups = torch.arange(count) * CLASSES // count
        if order != "sorted":
            groups = groups[torch.randperm(count)]
        draws = torch.randn(count, INPUTS + 1)
        if order == "documents":  # they start anywhere, and not at the borders of compare's blocks
            length = count // DOCUMENTS
            document = (torch.arange(count) + torch.randint(length, ())) // length
            shared = torch.randn(DOCUMENTS + 1, INPUTS + 1)[document]
            draws = (shared + OWN_NOISE * draws) / (1 + OWN_NOISE**2) ** 0.5
        inputs, noise = draws[:, :-1], draws[:, -1]
        return inputs, ((inputs * self.groups[groups]).sum(-1) + noise)[:, None]

    def slope(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return 2 * (outputs - targets)

    def loss(self, model: nn.Module, batch: tuple[Tensor, Tensor]) -> Tensor:
        return (model(batch[0]) - batch[1]).square().mean()

    def true_loss(self, weights: Tensor) -> float:
        return 1 + (weights - self.groups).square().sum(1).mean().item()


class Classifier:
    """The classes are drawn from a linear teacher's probabilities."""

    outputs = CLASSES

    def __init__(self) -> None:
        self.teacher = 2 * torch.randn(CLASSES, INPUTS) / INPUTS**0.5
        self.inputs = torch.randn(20_000, INPUTS)
        self.truth = (self.inputs @ self.teacher.T).softmax(1)

    def examples(self, count: int, order: str = "shuffled") -> tuple[Tensor, Tensor]:
        inputs = torch.randn(count, INPUTS)
        labels = (inputs @ self.teacher.T).softmax(1).multinomial(1)[:, 0]
        rows = labels.argsort(stable=True) if order == "sorted" else torch.arange(count)
        return inputs[rows], nn.functional.one_hot(labels[rows], CLASSES).float()

    def slope(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        odds = np.exp(outputs)
        return odds / odds.sum(1, keepdims=True) - targets

    def loss(self, model: nn.Module, batch: tuple[Tensor, Tensor]) -> Tensor:
        return nn.functional.cross_entropy(model(batch[0]), batch[1])

    def true_loss(self, weights: Tensor) -> float:
        return nn.functional.cross_entropy(self.inputs @ weights.T, self.truth).item()


@dataclass(frozen=True)
class Case:
    """A kind of run: its problem, its learning rate along the run, and its validation data."""

    problem: type[Regression | Classifier]
    rate: Callable[[float], float]
    examples: int = 1024
    order: str = "shuffled"


def decaying(peak: float) -> Callable[[float], float]:
    return lambda done: peak * (1 - done) ** 2


CASES = {
    "classifier, constant rate": Case(Classifier, lambda done: 0.2),
    "classifier, constant rate, 256 examples": Case(Classifier, lambda done: 0.2, 256),
    "classifier, converged": Case(Classifier, decaying(0.2)),
    "classifier, converged, 256 examples": Case(Classifier, decaying(0.2), 256),
    "classifier, still improving": Case(Classifier, lambda done: 0.005),
    "classifier, converged, sorted by class": Case(Classifier, decaying(0.2), order="sorted"),
    "regression, constant rate": Case(Regression, lambda done: 0.1),
    "regression, constant rate, sorted": Case(Regression, lambda done: 0.1, order="sorted"),
    "regression, converged": Case(Regression, decaying(0.02)),
    "regression, still improving": Case(Regression, lambda done: 0.001),
    "regression, converged, sorted": Case(Regression, decaying(0.02), order="sorted"),
    "regression, converged, 16 documents": Case(Regression, decaying(0.02), order="documents"),
}


def train(problem: Regression | Classifier, rate: Callable[[float], float]) -> Tensor:
    """The checkpoints of one run."""
    inputs, targets = (
        part.view(STEPS, BATCH, -1).numpy() for part in problem.examples(STEPS * BATCH)
    )
    weights = np.zeros((problem.outputs, INPUTS))
    kept = []
    for step, (x, y) in enumerate(zip(inputs, targets, strict=True)):
        weights = weights - rate(step / STEPS) * problem.slope(x @ weights.T, y).T @ x / BATCH
        if (step + 1) % (STEPS // CHECKPOINTS) == 0:
            kept.append(weights)
    return torch.tensor(np.array(kept), dtype=torch.float32)


def simulate(case: Case, seed: int) -> dict[str, Any]:
    """One run, with the true gains over its last checkpoint as shares of that one's loss."""
    torch.manual_seed(seed)
    problem = case.problem()
    checkpoints = train(problem, case.rate)
    inputs, targets = problem.examples(case.examples, case.order)
    comparison = compare(
        [{"weight": weights} for weights in checkpoints],
        model=nn.Linear(INPUTS, problem.outputs, bias=False),
        batches=list(zip(inputs.split(BATCH), targets.split(BATCH), strict=True)),
        loss=problem.loss,
    )
    last = problem.true_loss(checkpoints[-1])
    windows = [checkpoints[-K:].mean(0) for K in range(1, CHECKPOINTS + 1)]
    return {
        "verdict": comparison.verdict,
        "passes": comparison.spent,
        "gain": round(1 - problem.true_loss(comparison.result.state_dict["weight"]) / last, 6),
        "best_window": round(1 - min(map(problem.true_loss, windows)) / last, 6),
    }


def table(records: dict[str, list[dict[str, Any]]]) -> str:
    """The table in docs/averaging.md."""
    header = ["run", "best window's gain", "gain", "with the veto", "cost", "wrongly confirmed"]
    rows = []
    for name, runs in records.items():
        gains = np.array([run["gain"] for run in runs])
        is_confirmed = np.array([run["verdict"] == "better" for run in runs])
        best = np.mean([run["best_window"] for run in runs])
        shares = [best, gains.mean(), (gains * is_confirmed).mean(), (-gains).clip(0).mean()]
        cells = [f"{round(share, 4) + 0:.2%}" for share in shares]
        rows.append([name, *cells, f"{(is_confirmed & (gains < 0)).mean():.1%}"])
    return markdown_table(header, rows) + "\n"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--out", type=Path, default=RECORDS)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    found = {}
    for name, case in CASES.items():
        found[name] = [simulate(case, seed) for seed in range(arguments.runs)]
    save(arguments.out, found)
    print(table(found), end="")
