"""Which files of a folder hold a checkpoint's weights, going by their names."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .formats import SUFFIXES, format_of
from .formats.distributed import Distributed

FOLDER_WEIGHTS = (
    "model.safetensors",
    "pytorch_model.bin",
    "diffusion_pytorch_model.safetensors",
    "diffusion_pytorch_model.bin",
    "adapter_model.safetensors",
    "adapter_model.bin",
)
EXPORTS = (".onnx", ".onnx_data", ".h5", ".msgpack", ".gguf", ".ot", ".tflite")
SHARD = re.compile(r"-\d{5}-of-\d{5}\.")
TRAINING_STATE = re.compile(
    r"(^|[._-])(opt|optim|optimi[sz]ers?|sched|schedulers?|scaler|sampler|rng|random_states?"
    r"|trainer_state|training_args)(?![a-z])|-state$",  # the last is a folder of kohya's
    re.IGNORECASE,
)
# Hidden folders, other checkpoints, and logs.
NO_PART = re.compile(r"\.|global_step\d|checkpoint-\d|(runs|wandb|logs)$")
MODEL_FILES = "model-files"  # beside recorded checkpoints: their config and tokenizer


@dataclass
class FolderFiles:
    """What becomes of each file of a checkpoint's folder, at any depth.

    Attributes:
        weights: Those that are averaged. A distributed checkpoint's folder counts as one file.
        copied: Those that the output gets as they are.
        left_out: Those that it does without.
    """

    weights: list[Path] = field(default_factory=list)
    copied: list[Path] = field(default_factory=list)
    left_out: list[Path] = field(default_factory=list)


def has_weights_suffix(path: Path) -> bool:
    """Whether its name is that of a file of tensors."""
    return path.name.lower().endswith(SUFFIXES)


def is_training_state(path: Path) -> bool:
    """Whether its name is that of an optimizer's state or the like."""
    # `opt-125m` is a model, so that short form must lead no size.
    name = re.sub(r"opt[_-]?[\d.]+[mb](?![a-z])", "", path.name, flags=re.IGNORECASE)
    return bool(TRAINING_STATE.search(name))


def is_distributed(path: Path) -> bool:
    """Whether it is a folder in torch's distributed format."""
    return Distributed().recognises(path)


def weights_file(folder: Path) -> Path | None:
    """The weights of a Hugging Face folder, or the index of their shards."""
    names = [name + ending for name in FOLDER_WEIGHTS for ending in ("", ".index.json")]
    return next((folder / name for name in names if (folder / name).is_file()), None)


def main_weights(folder: Path) -> list[Path]:
    """The files that a library would load from this folder, without its sub-folders."""
    if is_distributed(folder):
        return [folder]
    main = weights_file(folder)
    if main is None:
        return []
    if main.suffix != ".json":
        return [main]
    try:
        names = sorted(set(json.loads(main.read_bytes())["weight_map"].values()))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"{main} is not an index of shards") from error
    for name in names:
        if Path(str(name)).name != name or not (folder / name).is_file():
            raise ValueError(f"{folder} lacks its shard {name}")
    return [folder / name for name in names]


def usual_files(folder: Path) -> FolderFiles:
    """Sort the files of a folder that no trainer has a rule of its own for."""
    files = FolderFiles(main_weights(folder))
    index = weights_file(folder)
    taken = {file for path in files.weights for file in format_of(path).files(path)}
    for child in sorted(set(folder.iterdir()) - taken):
        if child != index and _belongs_to_no_average(child, beside_weights=bool(index)):
            files.left_out.append(child)
        elif child.is_dir():
            inner = usual_files(child)
            files.weights += inner.weights
            files.copied += inner.copied
            files.left_out += inner.left_out
        elif has_weights_suffix(child) and not is_distributed(folder):
            files.weights.append(child)
        else:
            files.copied.append(child)
    return files


def _belongs_to_no_average(path: Path, beside_weights: bool) -> bool:
    """Training state, and the same weights in another form, which would be stale."""
    if path.is_dir():
        is_state = is_training_state(path) and not any(path.glob("*config.json"))
        return is_state or bool(NO_PART.match(path.name))
    if beside_weights and re.match(r"(diffusion_|adapter_|pytorch_)*model([.-]|_fsdp)", path.name):
        return has_weights_suffix(path) or ".index." in path.name or path.name.endswith(EXPORTS)
    return path.name.endswith(EXPORTS) or (is_training_state(path) and "config" not in path.name)


def model_folder(checkpoint: Path) -> Path | None:
    """Where a checkpoint's config and tokenizer are, if it has any."""
    beside = checkpoint.parent / MODEL_FILES
    if beside.is_dir() and checkpoint.name.startswith(("step-", "mean-")):
        return beside
    return checkpoint if checkpoint.is_dir() else None


def adapter_config_in(folder: Path) -> dict[str, Any]:
    """The folder's `adapter_config.json`. It is empty unless the weights are an adapter's."""
    weights = weights_file(folder)
    is_whole_model = weights and not weights.name.startswith("adapter")
    return {} if is_whole_model else read_json(folder / "adapter_config.json")


def read_json(path: Path) -> dict[str, Any]:
    """The object in a file, or an empty one if there is no such file."""
    try:
        content = json.loads(path.read_bytes()) if path.is_file() else {}
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not JSON: {error}") from error
    return content if isinstance(content, dict) else {}
