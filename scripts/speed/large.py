"""Checkpoints of GPT-2's size, with random weights."""

import re
from pathlib import Path

import torch
import transformers

from sewa.methods import compare

COUNT = 10


def write(folder: str) -> dict[str, float]:
    tiny = transformers.GPT2Config(n_embd=4, n_layer=1, n_head=1, n_positions=4, vocab_size=4)
    for name, config in (("tiny", tiny), ("run", transformers.GPT2Config())):
        model = transformers.GPT2LMHeadModel(config)
        for step in range(1, COUNT + 1):
            for parameter in model.parameters():
                parameter.data += 1e-3 * torch.randn(parameter.shape[-1])
            model.save_pretrained(Path(folder, name, f"checkpoint-{step}"))
    return {"largest_mb": max(parameter.nbytes for parameter in model.parameters()) / 1e6}


def bytes_read() -> float:
    """By this process, from the page cache too. Only Linux tells."""
    counters = Path("/proc/self/io")
    found = counters.exists() and re.search(r"rchar: (\d+)", counters.read_text())
    return float(found[1]) if found else float("nan")


def comparison(folder: str) -> dict[str, float]:
    run = Path(folder, "run")
    model = transformers.GPT2LMHeadModel.from_pretrained(run / "checkpoint-1")
    batches = torch.randint(model.config.vocab_size, (16, 2, 128))
    before = bytes_read()
    found = compare(
        run, ["latest", "ema"], model=model, batches=batches, loss=lambda m, b: m(b, labels=b).loss
    )
    size = sum(file.stat().st_size for file in run.glob("*/*.safetensors"))
    return {
        "candidates": len(found.candidates),
        "reads": (bytes_read() - before) / size,
        "seconds": found.seconds["all"],
        "model": found.seconds["model"],
    }
