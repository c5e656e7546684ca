"""Each output in its own library, with that library's loss."""

from pathlib import Path
from typing import Any

import torch


@torch.no_grad()
def language_loss(output: Path, batches: list[Any]) -> float:
    import peft
    import transformers

    is_adapter = (output / "adapter_config.json").exists()
    auto = peft.AutoPeftModelForCausalLM if is_adapter else transformers.AutoModelForCausalLM
    model, total, tokens = auto.from_pretrained(output).eval(), 0.0, 0
    for batch in batches:
        ids, mask = batch["input_ids"], batch["attention_mask"]
        predicted = int(mask[:, 1:].sum())
        loss = model(
            input_ids=ids, attention_mask=mask, labels=ids.masked_fill(mask == 0, -100)
        ).loss
        total, tokens = total + predicted * float(loss), tokens + predicted
    return total / tokens


@torch.no_grad()
def resnet_loss(output: Path, batches: list[Any]) -> float:
    import timm

    model = timm.create_model("resnet18", num_classes=10, checkpoint_path=output).eval()
    logits = torch.cat([model(images) for images, _ in batches])
    return float(torch.nn.functional.cross_entropy(logits, torch.cat([y for _, y in batches])))
