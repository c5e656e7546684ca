"""Which fixed rule `sewa average` should use when it has nothing to measure with.

Small models are trained from scratch under every mix of the conditions below, and each rule is
applied with no data. The choice is the best mean gain in validation loss over the last checkpoint,
among the rules that never lose more than 0.5%; if all do, it is the one that loses least.
"""

import itertools
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from finetunes import split
from torch import Tensor, nn

from sewa.bench.report.sheet import markdown_table
from sewa.bench.report.studies import load, made_at, save
from sewa.methods import average
from sewa.methods.posthoc.average import DEFAULT_RULE

RULES = [
    *[("latest", {"K": K}) for K in (2, 3, 5)],
    *[("power-ema", {"width": width}) for width in (0.05, 0.1)],
    *[("wsm", {"shape": "linear", "window": window}) for window in (0.1, 0.2, 0.3)],
    *[("wsm", {"shape": "1-sqrt", "window": window}) for window in (0.1, 0.2)],
    *[("lawa", {"K": 5}), ("ema", {})],
]
LENGTHS, RATES, SCHEDULES, KEPT = (200, 800), (1e-3, 5e-3), ("constant", "linear"), (5, 10, 40)
MOST_LOSS = 0.005
WIDTHS = ((3, 16), (16, 32), (32, 64))

Problem = tuple[Callable[[], nn.Module], Callable[[nn.Module, Tensor], Tensor], Tensor, Tensor]


def language(data: Path | None) -> Problem:
    """A GPT-2 of two layers on the bytes of AG News."""
    import transformers

    def blocks(part: str, rows: int) -> Tensor:
        text = "\n".join(split(data, "fancyzhx/ag_news", part)[:rows]["text"]).encode()
        return torch.tensor(list(text)).unfold(0, 64, 64)

    train, valid = blocks("train", 5000), blocks("test", 60)
    sizes = {"vocab_size": 256, "n_positions": 64, "n_embd": 64, "n_layer": 2, "n_head": 2}
    dropout = dict.fromkeys(("attn_pdrop", "embd_pdrop", "resid_pdrop"), 0.0)
    config = transformers.GPT2Config(**sizes, **dropout, bos_token_id=0, eos_token_id=0)
    tokens = torch.cat([train, valid])
    return (
        lambda: transformers.GPT2LMHeadModel(config),
        lambda model, rows: model(tokens[rows], labels=tokens[rows]).loss,
        torch.arange(len(train)),
        torch.arange(len(train), len(tokens)),
    )


def images(data: Path | None) -> Problem:
    """Three convolutions with BatchNorm on CIFAR-10."""
    parts = [split(data, "uoft-cs/cifar10", p)[:n] for p, n in (("train", 5000), ("test", 1000))]
    pixels = np.stack([np.asarray(image) for part in parts for image in part["img"]])
    inputs = torch.from_numpy(pixels).permute(0, 3, 1, 2) / 64 - 2
    labels = torch.tensor([label for part in parts for label in part["label"]])

    def network() -> nn.Module:
        stages = [(nn.Conv2d(a, b, 3, 2, 1), nn.BatchNorm2d(b), nn.ReLU()) for a, b in WIDTHS]
        head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(WIDTHS[-1][1], 10)
        return nn.Sequential(*itertools.chain(*stages), *head)

    return (
        network,
        lambda model, rows: nn.functional.cross_entropy(model(inputs[rows]), labels[rows]),
        torch.arange(5000),
        torch.arange(5000, 6000),
    )


def cases(problem: Problem, batch: int) -> Iterator[dict[str, Any]]:
    """Train under each mix of conditions, and give every rule's validation loss for each."""
    build, loss, train, valid = problem
    for seed, (steps, rate, schedule) in enumerate(itertools.product(LENGTHS, RATES, SCHEDULES)):
        torch.manual_seed(seed)
        model, states = build(), []
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        for step in range(steps):
            decay = 1 - step / steps if schedule == "linear" else 1
            optimizer.param_groups[0]["lr"] = rate * decay * min(1, (step + 1) / 20)
            optimizer.zero_grad()
            loss(model, train[torch.randint(len(train), (batch,))]).backward()
            optimizer.step()
            if (step + 1) % (steps // max(KEPT)) == 0:
                states.append({key: value.clone() for key, value in model.state_dict().items()})

        @torch.no_grad()
        def measured(state: dict[str, Tensor], model: nn.Module = model) -> float:
            model.load_state_dict(state)
            return round(float(loss(model.eval(), valid)), 5)

        for count in KEPT:
            kept = states[max(KEPT) // count - 1 :: max(KEPT) // count]
            losses = {label(m, s): measured(average(kept, m, **s).state_dict) for m, s in RULES}
            conditions = {"steps": steps, "rate": rate, "schedule": schedule, "checkpoints": count}
            yield conditions | {"last": measured(states[-1]), "losses": losses}


def label(method: str, settings: dict[str, Any]) -> str:
    """What the table calls a rule."""
    return " ".join([method, *(f"{key}={value}" for key, value in settings.items())])


def measure(data: Path | None, out: Path) -> None:
    """Run every case on a folder of data sets, or on the Hub's, and write the record to `out`."""
    warnings.simplefilter("ignore")  # some rules look far back on purpose
    found = [
        {"task": task.__name__} | case
        for task, batch in ((language, 8), (images, 32))
        for case in cases(task(data), batch)
    ]
    save(out / "default-rule.json", found)


def page(out: Path) -> str:
    """The text of the page, from the record in `out` alone."""
    found = load(out / "default-rule.json")
    changes = {
        rule: np.array([case["losses"][rule] / case["last"] - 1 for case in found])
        for rule in found[0]["losses"]
    }
    safe = [rule for rule, change in changes.items() if change.max() <= MOST_LOSS]
    chosen = min(safe or changes, key=lambda r: changes[r].mean() if safe else changes[r].max())
    decayed = np.array([case["schedule"] == "linear" for case in found])
    used = label(*DEFAULT_RULE)
    departure = (
        f"`sewa average` uses **{used}** instead, which was decided after seeing this table. Its "
        "worst case is nearly the same and its mean is better, and a window of a tenth of the run "
        "holds only the last of ten checkpoints, so that it averages nothing.\n"
    )
    lines = [
        "# The default rule\n",
        "Change in validation loss against the last checkpoint, with no data for the average. "
        "The models are tiny and trained from scratch: a two-layer GPT-2 on the bytes of AG News "
        "(Zhang, Zhao and LeCun), and three convolutions with BatchNorm on 5,000 images of "
        f"CIFAR-10 (Krizhevsky). The {len(found)} cases are both models, at {LENGTHS} steps, "
        f"learning rates {RATES}, constant or with linear decay, and {KEPT} checkpoints. "
        f"Each run has one seed. {made_at([out / 'default-rule.json'])}\n",
        f"The rule is the best on average among those that never lose more than {MOST_LOSS:.1%}, "
        f"or else the one that loses least: **{chosen}**. That criterion was fixed beforehand.\n",
        *([] if chosen == used else [departure]),
    ]
    rows = []
    for rule, change in changes.items():
        cells = change.mean(), change[~decayed].mean(), change[decayed].mean(), change.max()
        rows.append([rule, *(f"{cell:+.2%}" for cell in cells)])
    header = ["rule", "mean", "constant rate", "linear decay", "worst case"]
    return "\n".join([*lines, markdown_table(header, rows)]) + "\n"
