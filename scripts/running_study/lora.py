"""A real LoRA fine-tune through the callback: how far its means are from the mean update."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import peft
import torch
import transformers
from torch import Tensor

from sewa.methods.callbacks.transformers import AverageCallback
from sewa.methods.power_ema import PowerEMA
from sewa.methods.training.files import recordings_in
from sewa.methods.training.running import WIDTH

MODEL, STEPS, BATCH, LENGTH, RANK, RATE = "distilbert/distilgpt2", 200, 2, 64, 8, 1e-3
COMMAND = f"compare means --text valid.txt --examples 48 --length {LENGTH} -o best"

Adapter = dict[str, Tensor]


def adapter_of(model: Any) -> Adapter:
    return {name: t.clone() for name, t in peft.get_peft_model_state_dict(model).items()}


def update_of(adapter: Adapter) -> Tensor:
    """B A of every layer, as one vector."""
    downs = sorted(name for name in adapter if "lora_A" in name)
    products = [adapter[name.replace("lora_A", "lora_B")] @ adapter[name] for name in downs]
    return torch.cat([product.flatten() for product in products])


class History(transformers.TrainerCallback):
    """Keeps the adapter of each step that the average looks at, and the average at the end."""

    def __init__(self, callback: AverageCallback) -> None:
        self.running = callback.running
        self.adapters: dict[int, Adapter] = {}
        self.applied: Adapter = {}

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if state.global_step % self.running.every == 0:
            self.adapters[state.global_step] = adapter_of(kwargs["model"])
        if state.global_step == STEPS:
            with self.running.applied(kwargs["model"]):
                self.applied = adapter_of(kwargs["model"])

    def mean_update(self, first: int, last: int) -> Tensor:
        """The exact mean of B A over those steps."""
        within = [one for step, one in self.adapters.items() if first <= step <= last]
        return sum(map(update_of, within), torch.tensor(0.0)) / len(within)

    def distances(self, folder: Path) -> list[dict[str, Any]]:
        """From the mean update, and relative to its size: ours, and the window's last iterate."""

        def row(what: str, ours: Adapter, exact: Tensor, last: int) -> dict[str, Any]:
            far = [update_of(adapter) - exact for adapter in (ours, self.adapters[last])]
            means, iterate = (float(one.norm() / exact.norm()) for one in far)
            return {"what": what, "means": means, "last iterate": iterate}

        means = recordings_in(folder)[:-1]
        ends = np.array([mean.step for mean in means], float)
        rows, total = [], torch.tensor(0.0)
        for mean, share in zip(means, PowerEMA(WIDTH).coefficients_at(ends), strict=True):
            exact = self.mean_update(mean.first_step or 0, mean.step)
            total = total + float(share) * exact
            what = f"steps {mean.first_step} to {mean.step}"
            rows.append(row(what, torch.load(mean.path), exact, mean.step))
        return [*rows, row("`applied()`", self.applied, total, STEPS)]


def measure(data: str | None) -> dict[str, Any]:
    """Fine-tune, compare, and load the output with peft."""
    transformers.set_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    config = peft.LoraConfig(task_type="CAUSAL_LM", r=RANK, lora_alpha=16, fan_in_fan_out=True)
    model = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(MODEL), config)

    def text(split: str, rows: int) -> str:
        news = datasets.load_dataset(data or "fancyzhx/ag_news", split=split)
        return "\n".join(news.shuffle(0)[:rows]["text"])

    def blocks(text: str) -> list[dict[str, Tensor]]:
        tokens = torch.tensor(tokenizer(text)["input_ids"])
        return [{"input_ids": ids, "labels": ids} for ids in tokens.unfold(0, LENGTH, LENGTH)]

    with tempfile.TemporaryDirectory() as scratch:
        folder, valid = Path(scratch), text("test", 500)
        (folder / "valid.txt").write_text(valid + "\n", "utf-8")
        arguments = transformers.TrainingArguments(
            str(folder / "run"),
            max_steps=STEPS,
            per_device_train_batch_size=BATCH,
            learning_rate=RATE,
            lr_scheduler_type="constant",
            eval_strategy="steps",
            eval_steps=STEPS,
            report_to=[],
        )
        callback = AverageCallback(folder / "means")
        history = History(callback)
        trainer = transformers.Trainer(
            model,
            arguments,
            transformers.default_data_collator,
            train_dataset=blocks(text("train", 1000)),
            eval_dataset=blocks(valid)[:32],
            processing_class=tokenizer,
            callbacks=[callback, history],
        )
        trainer.train()
        logged = {k: v for entry in trainer.state.log_history for k, v in entry.items()}

        words = [sys.executable, "-m", "sewa.bench", *COMMAND.split(), "--json", "found.json"]
        subprocess.run(words, cwd=folder, check=True)
        found = json.loads((folder / "found.json").read_text())
        best = peft.AutoPeftModelForCausalLM.from_pretrained(folder / "best")
        collate = transformers.default_data_collator
        judge = transformers.Trainer(best, arguments, collate, eval_dataset=trainer.eval_dataset)
        reloaded = judge.evaluate()
        recommended = next(c for c in found["candidates"] if c["label"] == found["recommended"])
        return {
            "about": f"A LoRA adapter of rank {RANK} on {MODEL}, for {STEPS} steps of {BATCH} x "
            f"{LENGTH} tokens of AG News ({'a local copy' if data else 'from the hub'}) at a "
            f"constant rate of {RATE}, with one seed.",
            "command": f"sewa {COMMAND}",
            "verdict": found["verdict"],
            "recommended": recommended["description"],
            "held_out": {
                "last": found["candidates"][0]["held_out"],
                "best": recommended["held_out"],
            },
            "trainer": {
                "last": logged["eval_loss"],
                "applied": logged["eval_loss_average"],
                "best": reloaded["eval_loss"],
            },
            "distances": history.distances(folder / "means"),
            "versions": {one.__name__: one.__version__ for one in (torch, transformers, peft)},
        }
