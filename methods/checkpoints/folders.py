"""Which files hold a checkpoint's weights, by their names."""

import json
import re
from pathlib import Path
from typing import Any

SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".tar", ".safetensors")
FOLDER_WEIGHTS = (
    *("model.safetensors", "pytorch_model.bin"),
    *("diffusion_pytorch_model.safetensors", "diffusion_pytorch_model.bin"),
    *("adapter_model.safetensors", "adapter_model.bin"),
)
EXPORTS = (".onnx", ".onnx_data", ".h5", ".msgpack", ".gguf", ".ot", ".tflite")
SHARD = re.compile(r"-\d{5}-of-\d{5}\.")
TRAINING_STATE = re.compile(
    r"(^|[._-])(opt|optim|optimi[sz]ers?|sched|schedulers?|scaler|sampler|rng|random_states?"
    r"|trainer_state|training_args)(?![a-z])",
    re.IGNORECASE,
)
MODEL_FILES = "model-files"  # beside a Recorder's checkpoints: their config and tokenizer


def manifest_path(output: Path) -> Path:
    output = output if output.name not in ("", "..") else output.resolve()
    return output.with_name(f"{output.name}.manifest.json")


def has_weights_suffix(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES)


def is_training_state(path: Path) -> bool:
    """The optimizer's and the like. `opt-125m` is a model, so that short form must lead no size."""
    name = re.sub(r"opt[_-]?[\d.]+[mb](?![a-z])", "", path.name, flags=re.IGNORECASE)
    return bool(TRAINING_STATE.search(name))


def is_distributed(path: Path) -> bool:
    return (path / ".metadata").is_file()


def weights_file(folder: Path) -> Path | None:
    """The weights of a Hugging Face folder, or the index of their shards."""
    names = [name + ending for name in FOLDER_WEIGHTS for ending in ("", ".index.json")]
    return next((folder / name for name in names if (folder / name).is_file()), None)


def own_weights(folder: Path) -> list[Path]:
    """The files that a library would load from this folder. A DCP folder counts as one file."""
    if is_distributed(folder):
        return [folder]
    main = weights_file(folder)
    if main is None or main.suffix != ".json":
        return [main] if main else []
    try:
        names = sorted(set(json.loads(main.read_bytes())["weight_map"].values()))
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{main} is not an index of shards") from error
    for name in names:
        if Path(name).name != name or not (folder / name).is_file():
            raise ValueError(f"{folder} lacks its shard {name}")
    return [folder / name for name in names]


def contents(folder: Path) -> tuple[list[Path], list[Path], list[Path]]:
    """A checkpoint's files, at any depth: weights, those to copy, and those to leave out."""
    weights, copied, left_out = own_weights(folder), [], []
    main = weights_file(folder)
    for child in sorted(folder.iterdir()):
        if child in weights or (is_distributed(folder) and _is_distributed_file(child)):
            continue
        if child != main and _belongs_to_no_average(child, bool(main)):
            left_out.append(child)
        elif child.is_dir():
            for ours, theirs in zip((weights, copied, left_out), contents(child), strict=True):
                ours += theirs
        else:
            (weights if has_weights_suffix(child) else copied).append(child)
    return weights, copied, left_out


def _is_distributed_file(path: Path) -> bool:
    return path.name == ".metadata" or path.suffix == ".distcp"


def _belongs_to_no_average(path: Path, beside_weights: bool) -> bool:
    """Training state, and the same weights in another form, which would be stale."""
    if path.is_dir():
        states = is_training_state(path) and not any(path.glob("*config.json"))
        return states or bool(re.match(r"\.|global_step\d|checkpoint-\d", path.name))
    if beside_weights and re.match(r"(diffusion_|adapter_|pytorch_)*model[.-]", path.name):
        return has_weights_suffix(path) or ".index." in path.name or path.name.endswith(EXPORTS)
    return path.name.endswith(EXPORTS) or (is_training_state(path) and "config" not in path.name)


def tensor_files(path: Path) -> list[Path]:
    """Every file of weights in a checkpoint."""
    if not path.is_dir():
        if SHARD.search(path.name):
            raise ValueError(f"{path} is one shard of a checkpoint; pass the folder that holds it")
        return [path]
    return [
        file
        for one in contents(path)[0]
        for file in (sorted(filter(_is_distributed_file, one.iterdir())) if one.is_dir() else [one])
    ]


def model_folder(checkpoint: Path) -> Path | None:
    """Where a checkpoint's config and tokenizer are, if it has any."""
    if checkpoint.is_dir():
        return checkpoint
    beside = checkpoint.parent / MODEL_FILES
    return beside if beside.is_dir() and checkpoint.name.startswith("step-") else None


def adapter_config_in(folder: Path) -> dict[str, Any]:
    """Empty unless the folder's weights are an adapter's."""
    weights = weights_file(folder)
    is_whole_model = weights and not weights.name.startswith("adapter")
    return {} if is_whole_model else read_json(folder / "adapter_config.json")


def read_json(path: Path) -> dict[str, Any]:
    """Empty if there is no such file."""
    try:
        content = json.loads(path.read_bytes()) if path.is_file() else {}
    except ValueError as error:
        raise ValueError(f"{path} is not JSON: {error}") from error
    return content if isinstance(content, dict) else {}
