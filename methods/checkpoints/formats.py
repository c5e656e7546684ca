"""Checkpoint formats. An average is written in the image of the newest input."""

import copy
import json
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file

from .unpickling import load_torch_file

State = dict[str, Any]

SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".tar", ".safetensors")
FOLDER_WEIGHTS = ("model.safetensors", "pytorch_model.bin", "diffusion_pytorch_model.safetensors")
RAW_KEYS = ("state_dict", "model_state_dict", "model", "model_state", "module", "net")
EMA_KEYS = ("state_dict_ema", "model_ema", "ema_state_dict", "ema")
WRAPPERS = re.compile(r"^((module|_orig_mod)\.)+")  # left by DataParallel and torch.compile
SHARD = re.compile(r"-\d{5}-of-\d{5}\.")


def bare_name(key: str) -> str:
    return WRAPPERS.sub("", key)


def manifest_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.manifest.json")


def weights_file(folder: Path) -> Path | None:
    """The weights of a Hugging Face folder, or the index of their shards."""
    names = [name + ending for name in FOLDER_WEIGHTS for ending in ("", ".index.json")]
    return next((folder / name for name in names if (folder / name).is_file()), None)


def tensor_files(path: Path) -> list[Path]:
    if not path.is_dir():
        if SHARD.search(path.name):
            raise ValueError(f"{path} is one shard of a checkpoint; pass the folder that holds it")
        return [path]
    main = weights_file(path)
    if main is None or main.suffix != ".json":
        return [main] if main else []
    try:
        names = sorted(set(json.loads(main.read_bytes())["weight_map"].values()))
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{main} is not an index of shards") from error
    for name in names:
        if Path(name).name != name or not (path / name).is_file():
            raise ValueError(f"{path} lacks its shard {name}")
    return [path / name for name in names]


def read_state(path: Path, ema: bool = False) -> State:
    first, *others = (unwrap(_read_file(file), str(file), ema) for file in tensor_files(path))
    for shard in others:
        first.update(shard)
    return first


def _read_file(path: Path) -> Any:
    if path.suffix != ".safetensors":
        return load_torch_file(path)
    try:
        return load_file(path)
    except SafetensorError as error:
        raise ValueError(f"{path} is damaged or half-written: {error}") from error


def _is_state(value: Any) -> bool:
    return isinstance(value, Mapping) and any(isinstance(v, torch.Tensor) for v in value.values())


def _slot(saved: Any, name: str, ema: bool) -> str | None:
    """The key under which `saved` holds its weights; None if it is a state dict itself."""
    slots = [key for key, v in saved.items() if _is_state(v)] if isinstance(saved, Mapping) else []
    if known := [key for key in (EMA_KEYS if ema else RAW_KEYS) if key in slots]:
        return known[0]
    if ema:
        raise ValueError(f"{name} holds no EMA weights")
    if len(slots) > 1:
        raise ValueError(f"{name} holds several state dicts ({', '.join(slots)}); save one alone")
    if not slots and not _is_state(saved):
        raise ValueError(f"{name} holds no state dict")
    return slots[0] if slots else None


def unwrap(saved: Any, name: str, ema: bool = False) -> State:
    slot = _slot(saved, name, ema)
    return saved if slot is None else saved[slot]


def write_like(template: Path, state: State, output: Path, ema: bool = False) -> None:
    if not template.is_dir():
        _write_file(template, state, output, ema)
        return
    output.mkdir()
    for file in tensor_files(template):
        _write_file(file, state, output / file.name, ema)
    # Config and tokenizer go along. The optimizer's state belongs to no average.
    for file in template.iterdir():
        left_behind = file.name.endswith(SUFFIXES) or file.name == "trainer_state.json"
        if file.is_file() and not left_behind:
            shutil.copyfile(file, output / file.name)


def _write_file(template: Path, state: State, output: Path, ema: bool) -> None:
    if template.suffix == ".safetensors":
        with safe_open(template, "pt") as stored:
            keys, metadata = stored.keys(), stored.metadata()
        save_file({key: state[key].contiguous() for key in keys}, output, metadata)
        return
    saved, by_name = load_torch_file(template), {bare_name(k): v for k, v in state.items()}

    def refilled(old: State) -> State:
        new = copy.copy(old)  # keeps the class, and the versions that modules note on it
        new.update({key: by_name[bare_name(key)] for key in old})
        return new

    if (slot := _slot(saved, str(template), ema)) is None:
        saved = refilled(saved)
    else:
        # Raw and EMA weights both take the average: timm loads the EMA ones when they are there.
        for key in {slot, *RAW_KEYS, *EMA_KEYS} & saved.keys():
            if _is_state(saved[key]) and set(map(bare_name, saved[key])) == by_name.keys():
                saved[key] = refilled(saved[key])
    with output.open("wb") as file:
        torch.save(saved, file)
