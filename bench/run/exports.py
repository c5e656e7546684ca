"""The weights behind a record, with a note of the task that they fit."""

import json
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from ...tasks.base import Task
from ...tasks.storage import replacing
from ..engine.worker import rebuild
from ..records.record import Record
from ..spec.job import Job
from ..spec.lookup import build_task


def note_file(path: Path) -> Path:
    return Path(f"{path}.json")


def export(job: Job, record: Record, path: Path) -> dict[str, float]:
    """Returns the metrics of what it wrote. What the cache lacks is trained again."""
    for prepare in build_task(job.task, job.settings, job.data).preparations().values():
        prepare()
    model, metrics = rebuild(job)
    state = {name: tensor.cpu().contiguous().clone() for name, tensor in model.state_dict().items()}
    with replacing(path) as scratch:
        (safetensors.torch.save_file if path.suffix == ".safetensors" else torch.save)(
            state, scratch
        )
    note = {"task": job.task, "settings": job.settings, "data": job.data, "metrics": metrics}
    with replacing(note_file(path)) as scratch:
        scratch.write_text(json.dumps({"format": 1, **note, "record": record}) + "\n", "utf-8")
    return metrics


def load_export(path: str | Path) -> tuple[Task, nn.Module]:
    """The loaded task, and its model with the exported weights, in eval mode."""
    path = Path(path).expanduser()
    note: dict[str, Any] = json.loads(note_file(path).read_bytes())
    task = build_task(note["task"], note["settings"], note["data"])
    task.load()
    model, is_safe = task.build_model().eval(), path.suffix == ".safetensors"
    model.load_state_dict(safetensors.torch.load_file(path) if is_safe else torch.load(path))
    return task, model.requires_grad_(False)
