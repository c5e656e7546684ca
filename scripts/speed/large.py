"""Checkpoints of GPT-2's size and smaller, with random weights."""

from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp
import transformers
from safetensors.torch import load_file

COUNT = 10
CONFIGS = {
    "tiny": {"n_embd": 4, "n_layer": 1, "n_head": 1, "n_positions": 4, "vocab_size": 4},
    "5M": {"n_embd": 256, "n_layer": 4, "n_head": 4, "vocab_size": 6000},
    "GPT-2": {},
}


def write(folder: str, size: str) -> dict[str, float]:
    """Ten folders of transformers, in `folder/size`."""
    torch.manual_seed(0)
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**CONFIGS[size]))
    for step in range(1, COUNT + 1):
        for parameter in model.parameters():
            parameter.data += 1e-3 * torch.randn(parameter.shape[-1])
        model.save_pretrained(Path(folder, size, f"checkpoint-{step}"))
    sizes = [parameter.nbytes / 1e6 for parameter in model.parameters()]
    return {"largest_mb": max(sizes), "model_mb": sum(sizes)}


def convert(run: str, form: str) -> dict[str, float]:
    """The same checkpoints in another format, in a folder of that name beside `run`."""
    for file in Path(run).glob("*/model.safetensors"):
        target = Path(run).with_name(form) / file.parent.name
        target.mkdir(parents=True)
        if form == "DCP":
            dcp.save({"model": load_file(file)}, checkpoint_id=target, no_dist=True)
        else:
            torch.save(load_file(file), target / "pytorch_model.bin")
    return {}
