"""The weights behind a record, with a note of the task that they fit."""

import io
import json
import os
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from ...methods.checkpoints.outputs import atomically, guard
from ...tasks.base import Task
from ..engine.worker import rebuild
from ..records.record import Record
from ..spec.job import Job
from ..spec.lookup import build_task

SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".safetensors")


def note_file(path: Path) -> Path:
    """Where the note of the export at `path` lies."""
    return Path(f"{path}.json")


def check_output(path: Path, force: bool) -> None:
    """Raise ValueError if an export can't go to `path`, or would replace a file without `force`."""
    if path.suffix not in SUFFIXES:
        raise ValueError(f"can't write {path}: its name must end in {', '.join(SUFFIXES)}")
    for file in (path, note_file(path)):
        guard(file, force=force, is_ours=lambda _: False)


def export(job: Job, record: Record, path: Path) -> dict[str, float]:
    """Write the weights behind a record, and return their metrics. It trains what is not cached."""
    for prepare in build_task(job.task, job.settings, job.data).preparations().values():
        prepare()
    model, metrics = rebuild(job)
    state = {name: tensor.cpu().contiguous().clone() for name, tensor in model.state_dict().items()}
    # The libraries report a full disk in errors of their own, so Python does the writing.
    if path.suffix == ".safetensors":
        content = safetensors.torch.save(state)
    else:
        torch.save(state, buffer := io.BytesIO())
        content = buffer.getbuffer()
    note = {
        "format": 1,
        "task": job.task,
        "settings": job.settings,
        "data": job.data,
        "directory": os.path.relpath(Path.cwd(), path.resolve().parent),  # of those references
        "metrics": metrics,
        "record": record,
    }
    with atomically(note_file(path)) as note_scratch, atomically(path) as scratch:
        scratch.write_bytes(content)
        note_scratch.write_text(json.dumps(note) + "\n", "utf-8")
    return metrics


def load_export(path: str | Path) -> tuple[Task, nn.Module]:
    """Load what `sewa export` wrote.

    Args:
        path: The file of weights. Its note must lie beside it.

    Returns:
        The task with its data loaded, and its model with those weights, in eval mode.
    """
    path = Path(path).expanduser()
    note: dict[str, Any] = json.loads(note_file(path).read_bytes())
    directory = path.resolve().parent / note.get("directory", "")
    settings = note["settings"] | {"schedule": _located(note["settings"]["schedule"], directory)}
    data = note["data"]
    if data and (directory / data).exists():
        data = str(directory / data)
    task = build_task(_located(note["task"], directory), settings, data)
    task.precision = note["record"]["precision"]
    task.load()
    model = task.build_model().eval()
    is_safe = path.suffix == ".safetensors"
    model.load_state_dict(safetensors.torch.load_file(path) if is_safe else torch.load(path))
    return task, model.requires_grad_(False)


def _located(reference: str, directory: Path) -> str:
    """`file.py:Class` with the file's place in `directory`, if it is still there."""
    file, _, name = reference.rpartition(":")
    path = directory / (file if file.endswith(".py") else f"{file}.py")
    return f"{path}:{name}" if file and path.is_file() else reference
