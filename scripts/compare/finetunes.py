"""Three short fine-tunes of pretrained models, each saved by its own library's usual means."""

import argparse
from pathlib import Path

import datasets
import timm.data
import timm.utils
import torch

CHECKPOINTS = 10
LENGTH, TEXT_STEPS, TEXT_BATCH = 64, 120, 2
IMAGE_SIZE, IMAGE_STEPS, IMAGE_BATCH = 64, 200, 32


def split(data: Path | None, name: str, part: str) -> datasets.Dataset:
    """From a folder of data sets, or from the hub."""
    source = str(data / name.partition("/")[2]) if data else name
    return datasets.load_dataset(source, split=part)


def language_model(folder: Path, data: Path | None, lora: bool) -> None:
    import peft
    import transformers

    transformers.set_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    if lora:
        config = peft.LoraConfig(task_type="CAUSAL_LM", r=8, lora_alpha=16, fan_in_fan_out=True)
        model = peft.get_peft_model(model, config)
    news = split(data, "fancyzhx/ag_news", "train").shuffle(0)[:1000]["text"]
    tokens = torch.tensor(tokenizer("\n".join(news))["input_ids"])
    arguments = transformers.TrainingArguments(
        str(folder / "run"),
        max_steps=TEXT_STEPS,
        per_device_train_batch_size=TEXT_BATCH,
        learning_rate=1e-3 if lora else 5e-5,
        lr_scheduler_type="constant",
        save_steps=TEXT_STEPS // CHECKPOINTS,
        save_only_model=True,
        report_to=[],
    )
    blocks = [{"input_ids": ids, "labels": ids} for ids in tokens.unfold(0, LENGTH, LENGTH)]
    collate = transformers.default_data_collator
    transformers.Trainer(model, arguments, collate, blocks, processing_class=tokenizer).train()
    held_out = split(data, "fancyzhx/ag_news", "test").shuffle(0)[:500]["text"]
    (folder / "valid.txt").write_text("\n".join(held_out) + "\n", "utf-8")


def resnet(folder: Path, data: Path | None) -> None:
    torch.manual_seed(0)
    settings = argparse.Namespace(model="resnet18.a1_in1k", img_size=IMAGE_SIZE, crop_pct=1.0)
    model = timm.create_model(settings.model, pretrained=True, num_classes=10)
    transform = timm.data.create_transform(
        **timm.data.resolve_data_config(vars(settings), model=model)
    )
    train = split(data, "uoft-cs/cifar10", "train")
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    (folder / "run").mkdir(parents=True)
    saver = timm.utils.CheckpointSaver(
        model, optimizer, settings, checkpoint_dir=str(folder / "run"), max_history=CHECKPOINTS
    )
    for step in range(1, IMAGE_STEPS + 1):
        batch = train[torch.randint(len(train), (IMAGE_BATCH,)).tolist()]
        images = torch.stack([transform(image) for image in batch["img"]])
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), torch.tensor(batch["label"])).backward()
        optimizer.step()
        if step % (IMAGE_STEPS // CHECKPOINTS) == 0:
            saver.save_checkpoint(step, metric=step)

    test = split(data, "uoft-cs/cifar10", "test")
    for number, row in enumerate(test.select(range(1000))):
        path = folder / "valid" / test.features["label"].int2str(row["label"]) / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        row["img"].save(path)
