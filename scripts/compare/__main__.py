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


def sewa(folder: Path, command: str) -> list[str]:
    words = [sys.executable, "-m", "sewa.bench", *command.split()]
    return subprocess.check_output(words, cwd=folder, text=True).splitlines()


def measure(name: str, work: Path, data: Path | None, out: Path) -> None:
    study, folder = STUDIES[name], work / name
    if not (folder / "run").exists():
        study.train(folder, data)
    command = f"compare run {study.arguments} --budget {BUDGET} -o {study.output}"
    record = {
        "command": f"sewa {command}",
        "printed": sewa(folder, f"{command} --json comparison.json")[:-1],  # less the plot's place
        "threads": torch.get_num_threads(),
        "data": "partial copies" if data else "the hub's",
        "versions": {one: version(one) for one in ("torch", "transformers", "peft", "timm")},
        "comparison": json.loads((folder / "comparison.json").read_text()),
    }
    record["reloaded"] = reloaded_loss(study, folder, record["comparison"])
    (out / f"{name}.json").write_text(json.dumps(record) + "\n")


def best_average(comparison: dict[str, Any]) -> dict[str, Any]:
    """On the data that chooses."""
    averages = (one for one in comparison["candidates"] if one["held_out"] and one["window"] != 1)
    return min(averages, key=lambda one: one["choosing"])


def reloaded_loss(study: Study, folder: Path, comparison: dict[str, Any]) -> float:
    if comparison["verdict"] == "none":  # it wrote nothing
        best = best_average(comparison)
        settings = " ".join(f"--set {key}={value}" for key, value in best["settings"].items())
        sewa(folder, f"average run --method {best['method']} {settings} -o {study.output}")
    return study.reloaded_loss(folder / study.output, study.objective(folder)["held_out"])


def page(out: Path) -> str:
    """From the records alone, as are the figures, which it draws."""
    summary = [
        "| fine-tune | verdict | best average | last checkpoint | best average, held out "
        "| difference, 95% interval | reloaded in its library | time in the model |",
        "| --- | --- | --- | --: | --: | --- | --: | --: |",
    ]
    sections = []
    for name in (name for name in STUDIES if (out / f"{name}.json").exists()):
        record = json.loads((out / f"{name}.json").read_text())
        found, reloaded = record["comparison"], record["reloaded"]
        draw_comparison(found, out / f"{name}.png")
        last, best = found["candidates"][0], best_average(found)
        change = "{:+.4f} [{:+.4f}, {:+.4f}]".format(best["difference"], *best["interval"])
        cells = [name, found["verdict"], best["label"], f"{last['held_out']:.5f}"]
        cells += [f"{best['held_out']:.5f}", change, f"{reloaded:.5f}"]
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
        "The machine was busy with other work, so the seconds are no benchmark. Where the "
        "verdict is `none`, `compare` writes nothing, and `sewa average` made what was reloaded. "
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
