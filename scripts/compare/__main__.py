"""`sewa compare` on three real fine-tunes, and the study behind the default rule."""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import default_rule
import finetunes
import reloading
import torch

from sewa.bench.report.comparison_figure import draw_comparison
from sewa.methods.objectives import image_objective, text_objective

BUDGET, WINDOWS = 48, 64


@dataclass(frozen=True)
class Study:
    about: str
    train: Callable[[Path, Path | None], None]
    arguments: str
    output: str
    objective: Callable[[Path], dict[str, Any]]
    reloaded_loss: Callable[[Path, list[Any]], float]


def on_text(about: str, lora: bool) -> Study:
    sample = {"examples": WINDOWS, "length": finetunes.LENGTH}
    return Study(
        f"{about}, for {finetunes.TEXT_STEPS} steps of {finetunes.TEXT_BATCH} x {finetunes.LENGTH} "
        "tokens of AG News (Zhang, Zhao and LeCun), saved by the transformers Trainer. "
        "`valid.txt` is from the test split.",
        partial(finetunes.language_model, lora=lora),
        f"--text valid.txt --examples {WINDOWS} --length {finetunes.LENGTH}",
        "best",
        lambda folder: text_objective(folder / "run", folder / "valid.txt", **sample),
        reloading.language_loss,
    )


STUDIES = {
    "distilgpt2": on_text("All of distilgpt2", lora=False),
    "distilgpt2-lora": on_text("A LoRA adapter of rank 8 on distilgpt2", lora=True),
    "resnet18": Study(
        f"timm's resnet18.a1_in1k, for {finetunes.IMAGE_STEPS} steps of {finetunes.IMAGE_BATCH} "
        f"images of CIFAR-10 (Krizhevsky) at {finetunes.IMAGE_SIZE} pixels, saved by timm's "
        "CheckpointSaver. `valid` has 1,000 test images.",
        finetunes.resnet,
        "--images valid",
        "best.pth.tar",
        lambda folder: image_objective(folder / "run", folder / "valid"),
        reloading.resnet_loss,
    ),
}


def measure(name: str, work: Path, data: Path | None, out: Path) -> None:
    study, folder = STUDIES[name], work / name
    if not (folder / "run").exists():
        study.train(folder, data)
    command = f"compare run {study.arguments} --budget {BUDGET} -o {study.output}"
    words = [sys.executable, "-m", "sewa.bench", *command.split(), "--json", "comparison.json"]
    printed = subprocess.run(
        words, cwd=folder, check=True, stdout=subprocess.PIPE, text=True
    ).stdout
    record = {
        "command": f"sewa {command}",
        "printed": printed.splitlines()[:-1],  # the last line is where the plot went
        "threads": torch.get_num_threads(),
        "data": "partial copies" if data else "the hub's",
        "versions": {one: version(one) for one in ("torch", "transformers", "peft", "timm")},
        "comparison": json.loads((folder / "comparison.json").read_text()),
        "reloaded": None,
    }
    (out / f"{name}.json").write_text(json.dumps(record) + "\n")
    if record["comparison"]["verdict"] != "none":
        batches = study.objective(folder)["held_out"]
        record["reloaded"] = study.reloaded_loss(folder / study.output, batches)
        (out / f"{name}.json").write_text(json.dumps(record) + "\n")


def page(out: Path) -> str:
    """From the records alone, as are the figures, which it draws."""
    summary = [
        "| fine-tune | chosen | last checkpoint | chosen, held out | difference, 95% interval "
        "| reloaded in its library | time in the model |",
        "| --- | --- | --: | --: | --- | --: | --: |",
    ]
    sections = []
    for name in (name for name in STUDIES if (out / f"{name}.json").exists()):
        record = json.loads((out / f"{name}.json").read_text())
        found, reloaded = record["comparison"], record["reloaded"]
        draw_comparison(found, out / f"{name}.png")
        last = found["candidates"][0]
        best = next(one for one in found["candidates"] if one["label"] == found["chosen"])
        change = (
            "{:+.4f} [{:+.4f}, {:+.4f}]".format(best["difference"], *best["interval"])
            if best["interval"]
            else ""
        )
        cells = [name, best["label"], f"{last['held_out']:.5f}", f"{best['held_out']:.5f}", change]
        cells.append("nothing was written" if reloaded is None else f"{reloaded:.5f}")
        cells.append(f"{found['seconds']['model'] / found['seconds']['all']:.0%}")
        summary.append(f"| {' | '.join(cells)} |")
        transcript = "\n".join([f"$ {record['command']}", *record["printed"]])
        origin = f"Data: {record['data']}. CPU threads: {record['threads']}."
        sections.append(
            f"\n## {name}\n\n{STUDIES[name].about} {origin}\n\n```\n{transcript}\n```\n\n"
            f"![Loss against window, and the held-out intervals]({name}.png)"
        )
    heading = (
        "# `sewa compare` on real fine-tunes\n\nWritten by `python scripts/compare`. Each is one "
        "short run at a constant learning rate, with ten checkpoints. The numbers are losses, and "
        "an interval covers the choice of held-out batches, not that of the training seed. "
        "[The default rule](default-rule.md) has a study of its own.\n"
    )
    return "\n".join([heading, *summary, *sections]) + "\n"


if __name__ == "__main__":
    parts = [*STUDIES, "default-rule"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results/local"))
    parser.add_argument("--work", type=Path, default=Path("results/local/fine-tunes"), help="5 GB")
    parser.add_argument("--data", type=Path, help="has ag_news and cifar10; by default, the hub")
    parser.add_argument("--only", nargs="*", choices=parts, default=parts, help="none: pages only")
    arguments = parser.parse_args()
    out = arguments.out / "compare"
    out.mkdir(parents=True, exist_ok=True)
    for part in arguments.only:
        if part in STUDIES:
            measure(part, arguments.work, arguments.data, out)
        else:
            default_rule.measure(arguments.data, out)
    (out / "README.md").write_text(page(out), "utf-8")
    if (out / "default-rule.json").exists():
        (out / "default-rule.md").write_text(default_rule.page(out), "utf-8")
