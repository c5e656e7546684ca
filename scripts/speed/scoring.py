"""One objective for `sewa compare`, and the plain script that scores each checkpoint on it.

RUN names the folder of checkpoints. The data is 64 batches of TOKENS random tokens.
"""

import os
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file

RUN, TOKENS = Path(os.environ["RUN"]), int(os.environ["TOKENS"])


def objective() -> dict[str, Any]:
    model = transformers.GPT2LMHeadModel.from_pretrained(RUN / "checkpoint-1")
    torch.manual_seed(0)
    batches = list(torch.randint(model.config.vocab_size, (64, 1, TOKENS)))
    return {"model": model, "batches": batches, "loss": lambda m, b: m(b, labels=b).loss}


if __name__ == "__main__":
    model, batches, loss = objective().values()
    for file in RUN.glob("*/model.safetensors"):
        model.load_state_dict(load_file(file), strict=False)  # the tied head isn't in the file
        with torch.no_grad():
            print(file, sum(loss(model, batch).item() for batch in batches) / len(batches))
