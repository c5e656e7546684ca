"""Runs `sewa compare` on each fine-tune, and scores what it wrote on data that it never saw."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import finetunes
import scoring
import torch

from sewa.bench.report.studies import save

LIBRARIES = ("torch", "transformers", "peft", "trl", "timm")


@dataclass(frozen=True)
class Study:
    """One fine-tune, and how it is compared.

    Attributes:
        about: Its recipe and data, in sentences.
        train: Fills a folder with the run and its data, given a folder of data sets or None.
        arguments: What `sewa compare` is given: the input, and what to measure on.
        last: The last checkpoint, within that folder.
        output: What `sewa compare` writes there.
        score: Scores a model with its own library.
        unseen: The data for that, within the folder.
        measure: What that score is, in words.
    """

    about: str
    train: Callable[[Path, Path | None], None]
    arguments: str
    last: str
    output: str
    score: Callable[[Path, Path], scoring.Scores]
    unseen: str
    measure: str


STUDIES = {
    "smollm2-lora": Study(
        f"trl trains a LoRA adapter of rank {finetunes.CHAT_RANK} on SmolLM2-135M-Instruct to name "
        f"the topic of an AG News story, for {finetunes.CHAT_STEPS} steps of "
        f"{finetunes.CHAT_BATCH} chats. The rate decays linearly from {finetunes.CHAT_RATE} to "
        "zero. The valid and the unseen chats are from the test split.",
        finetunes.chat_model,
        "run --text valid.jsonl --examples 128",
        f"run/checkpoint-{finetunes.CHAT_STEPS}",
        "best",
        scoring.answer_loss,
        "unseen.jsonl",
        f"loss on the answers of {finetunes.CHAT_UNSEEN} chats (lower is better)",
    ),
    "t5-small": Study(
        "transformers trains all of t5-small to write the headline of an AG News story, for "
        f"{finetunes.T5_STEPS} steps of {finetunes.T5_BATCH} stories at a constant rate of "
        f"{finetunes.T5_RATE}. The judge is [a script](../../scripts/compare/scoring.py) that "
        "generates headlines and prints their word overlap with the real ones: the F1 of their "
        f"words, from 0 to 100. Each command has {finetunes.T5_VALID} stories of its own. They and "
        "the unseen ones are from the test split.",
        finetunes.headline_model,
        "run --command 'python scoring.py headlines {} valid.jsonl' "
        "--held-out-command 'python scoring.py headlines {} held-out.jsonl' --higher-is-better",
        f"run/checkpoint-{finetunes.T5_STEPS}",
        "best",
        scoring.headline_overlap,
        "unseen.jsonl",
        f"word overlap of {finetunes.T5_UNSEEN} headlines (higher is better)",
    ),
    "resnet18": Study(
        f"timm's {finetunes.IMAGE_MODEL} is trained on {finetunes.IMAGE_TRAIN:,} images of "
        f"CIFAR-10 at {finetunes.IMAGE_SIZE} pixels, for {finetunes.IMAGE_STEPS} steps of "
        f"{finetunes.IMAGE_BATCH} at a constant rate of {finetunes.IMAGE_RATE}. `valid` has "
        f"{finetunes.IMAGE_VALID:,} other images of the training split, and the unseen ones are "
        "from the test split. timm's saver is given each step as its epoch.",
        finetunes.image_model,
        "run --images valid",
        f"run/checkpoint-{finetunes.IMAGE_STEPS}.pth.tar",
        "best.pth.tar",
        scoring.image_loss,
        "unseen",
        f"loss on {finetunes.IMAGE_UNSEEN:,} images (lower is better)",
    ),
    "distilgpt2-callback": Study(
        f"transformers trains all of distilgpt2 on AG News, for {finetunes.STORY_STEPS} steps of "
        f"{finetunes.STORY_BATCH} stories at a constant rate of {finetunes.STORY_RATE}. The "
        "Trainer saves only its last checkpoint, and `AverageCallback` keeps running means with "
        "its default settings. The valid and the unseen stories are from the test split.",
        finetunes.story_model,
        "means --text valid.jsonl",
        f"run/checkpoint-{finetunes.STORY_STEPS}",
        "best",
        scoring.story_loss,
        "unseen.jsonl",
        f"loss on {finetunes.STORY_UNSEEN} stories (lower is better)",
    ),
}


def measure(name: str, work: Path, data: Path | None, out: Path) -> None:
    """Run one study, and write its record. A fine-tune that is there already is used again.

    Args:
        name: One of `STUDIES`.
        work: Where the fine-tunes are kept.
        data: A folder of data sets, or None for the Hub's.
        out: Where the record goes.
    """
    study, folder = STUDIES[name], work / name
    if not (folder / study.last).exists():
        study.train(folder, data)
    shutil.copy(scoring.__file__, folder)

    command = f"sewa compare {study.arguments} -o {study.output} --json comparison.json"
    # `sewa` and `python` are those of this environment.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    options = {"cwd": folder, "env": os.environ | {"PATH": path}, "text": True}
    with ThreadPoolExecutor() as pool:  # the last checkpoint is scored while the command runs
        printed = pool.submit(subprocess.check_output, shlex.split(command), **options)
        last = _on_unseen_data(study, folder, study.last)
    record = {
        "command": command,
        "printed": printed.result().splitlines(),
        "threads": torch.get_num_threads(),
        "data": "partial copies of the Hub's data sets" if data else "the Hub's data sets",
        "versions": {library: version(library) for library in LIBRARIES},
        "comparison": json.loads((folder / "comparison.json").read_text()),
        "unseen": {"last": last, "written": _on_unseen_data(study, folder, study.output)},
    }
    save(out / f"{name}.json", record)


def _on_unseen_data(study: Study, folder: Path, model: str) -> scoring.Scores:
    scores = study.score(folder / model, folder / study.unseen)
    return [(round(value, 6), count) for value, count in scores]
