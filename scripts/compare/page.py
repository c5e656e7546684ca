"""The page and the figures about the fine-tunes, from their records alone."""

from pathlib import Path
from typing import Any

import numpy as np
from scoring import Scores, mean
from studies import STUDIES

from sewa.bench.report.comparison_figure import draw_comparison
from sewa.bench.report.sheet import markdown_table
from sewa.bench.report.studies import load, made_at
from sewa.bench.spec.intervals import critical_value

INTRODUCTION = """\
# `sewa compare` on real fine-tunes

Four pretrained models were fine-tuned briefly, and `sewa compare` was run with its default budget.
It was given ten checkpoints of the first three, and the
[running means](../../docs/training.md) of the fourth. The model that it wrote and the last
checkpoint were then loaded by their own library and scored on *unseen* data, which neither the
training nor `sewa compare` had read. Each recipe and its seed were fixed before it ran. One more
fine-tune through the callback, with LoRA,
[showed no clear gain](../running/README.md#a-lora-fine-tune-through-the-callback).

With the verdict `none`, the model that the user had is written. With any other, the winner is, and
`better` means that the test confirms its gain. The ResNet18's difference includes
the gain from recomputing BatchNorm, whose part the last line of its output gives.

These are small runs on a CPU, with one seed each. An interval is Student's, paired, and covers the
choice of the unseen examples, not that of the seed. The data is AG News (Zhang, Zhao and LeCun) and
CIFAR-10 (Krizhevsky). The machine was busy with other work, so the seconds are no benchmark.

`python scripts/compare` writes this page. [The default rule](default-rule.md) and
[a depth model](depth.md) have studies of their own.
"""
HEADER = [
    "fine-tune",
    "verdict",
    "what was written",
    "unseen data",
    "last checkpoint",
    "written model",
    "written minus last, 95% interval",
]


def difference(written: Scores, last: Scores) -> str:
    """The paired difference of two weighted means, with its 95% interval, in words."""
    values = np.array([a - b for (a, _), (b, _) in zip(written, last, strict=True)])
    if not values.any():
        return "0: the same score on every example"
    weights = np.array([count for _, count in last]) / sum(count for _, count in last)
    centre, count = float(weights @ values), len(values)
    error = np.sqrt(np.sum((weights * (values - centre)) ** 2) * count / (count - 1))
    margin = critical_value(count - 1) * error
    return f"{centre:+.3g} [{centre - margin:+.3g}, {centre + margin:+.3g}]"


def _row(name: str, record: dict[str, Any]) -> list[str]:
    found, unseen = record["comparison"], record["unseen"]
    written = next(one for one in found["candidates"] if one["label"] == found["recommended"])
    cells = [f"[{name}](#{name})", found["verdict"], written["description"], STUDIES[name].measure]
    cells += [f"{mean(unseen[role]):.4g}" for role in ("last", "written")]
    cells.append(difference(unseen["written"], unseen["last"]))
    return cells


def _section(name: str, record: dict[str, Any], path: Path) -> str:
    transcript = "\n".join([f"$ {record['command']}", *record["printed"]])
    origin = f"It ran on {record['data']}, with {record['threads']} CPU thread. {made_at([path])}"
    return (
        f"\n## {name}\n\n{STUDIES[name].about} {origin}\n\n```\n{transcript}\n```\n\n"
        f"![The checkpoints and their averages along the training steps]({name}.png)"
    )


def write_page(out: Path) -> None:
    """Write README.md and the figures for the records that are in a folder."""
    rows, sections = [], []
    for name in STUDIES:
        path = out / f"{name}.json"
        if path.exists():
            record = load(path)
            draw_comparison(record["comparison"], out / f"{name}.png", ".png")
            rows.append(_row(name, record))
            sections.append(_section(name, record, path))
    table = markdown_table(HEADER, rows, text_columns=4)
    (out / "README.md").write_text("\n".join([INTRODUCTION, table, *sections]) + "\n", "utf-8")
